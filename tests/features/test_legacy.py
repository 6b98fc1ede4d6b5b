"""Caches that version 0.1 wrote. Their rows are marked, so that a test can tell them from extracted rows."""

import hashlib
import json
import os
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ctxexp import features
from ctxexp.errors import InputError
from ctxexp.features.extraction import Extraction
from ctxexp.io.images import ImageSource

PIXELS = {"kind": "pixels", "size": 1}
MARKER = -7


def hash_value(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def get_signature(path):
    return [str(path), Path(path).stat().st_size, Path(path).stat().st_mtime_ns]


def make_request(sources, settings):
    made_by = [f"timm {version('timm')}"] if settings["kind"] == "timm" else []
    made_by += [get_signature(settings["checkpoint"])] if settings.get("checkpoint") else []
    images = hash_value([[get_signature(source.path), source.box] for source in sources])
    request = {key: value for key, value in settings.items() if key not in ("device", "batch_size")}
    return request | {"version": 1, "images": images, "made_by": made_by}


def write_entry(cache, request, rows, stage="features", **info):
    path = cache.root / stage / f"{hash_value(request)}.npy"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".json").write_text(
        json.dumps({"request": request, "resolved": {"model": "old"} | info})
    )
    np.save(path, np.asarray(rows, np.float32))
    time.sleep(0.02)  # so that later changes get a later timestamp


def write_marked_entry(cache, sources, settings=PIXELS, **info):
    write_entry(cache, make_request(sources, settings), np.full((len(sources), 3), MARKER), **info)


def find_marked_rows(cache, sources, settings=PIXELS):
    return (Extraction(cache, sources, settings).load_features()[0][:, 0] == MARKER).tolist()


def test_legacy_rows_are_used_and_survive_a_rename(cache, sources, tmp_path, decoded_paths):
    write_marked_entry(cache, sources)
    assert Extraction(cache, sources, PIXELS).count_missing_images() == 0
    (tmp_path / "photos").rename(tmp_path / "moved")
    assert all(find_marked_rows(cache, [ImageSource(str(path)) for path in (tmp_path / "moved").iterdir()]))
    assert not decoded_paths


def test_legacy_rows_are_used_with_queries(cache, sources):
    write_marked_entry(cache, sources[2:])
    assert find_marked_rows(cache, sources[2:] + sources[:2]) == [True] * 8 + [False] * 2


def test_legacy_rows_are_used_with_added_images(cache, sources, write_images):
    write_marked_entry(cache, sources)
    assert find_marked_rows(cache, write_images([20]) + sources) == [False] + [True] * 10


def test_legacy_parts_are_used(cache, write_images):
    sources = write_images(range(260), size=(4, 4))
    request = {"of": hash_value(make_request(sources, PIXELS)), "start": 256}
    write_entry(cache, request, np.full((4, 3), MARKER), "parts")
    assert find_marked_rows(cache, sources) == [False] * 256 + [True] * 4


def test_legacy_rows_of_replaced_and_16_bit_pgm_images_are_ignored(cache, write_images, tmp_path):
    *sources, replacement = write_images(range(3), suffix=".bmp")
    for dtype in (np.uint8, np.uint16):
        sources.append(ImageSource(str(tmp_path / f"{dtype.__name__}.pgm")))
        Image.fromarray(np.full((2, 2), 200, dtype)).save(sources[-1].path)
    write_marked_entry(cache, sources)
    status = Path(sources[0].path).stat()
    Path(sources[0].path).write_bytes(Path(replacement.path).read_bytes())
    os.utime(sources[0].path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert find_marked_rows(cache, sources) == [False, True, True, False]


@pytest.mark.parametrize(
    ("requested", "precision", "device", "is_used"),
    [
        ("bfloat16", "bfloat16", "cuda", True),
        ("float32", "float32", "cpu", True),
        ("float32", "bfloat16", "cpu", False),
        ("float32", "float32", "cuda", False),
        ("float32", "bfloat16 and float32", "cpu", False),
    ],
)
def test_legacy_rows_need_matching_precision(
    cache, sources, monkeypatch, requested, precision, device, is_used
):
    settings = features.check_feature_settings({"kind": "timm", "model": "resnet50.a1_in1k"})
    write_marked_entry(cache, sources, settings, precision=precision, device=device)
    monkeypatch.setattr(features, "build_extractor", None)
    extraction = Extraction(cache, sources, settings | {"precision": requested})
    assert extraction.count_missing_images() == (0 if is_used else 10)


@pytest.mark.parametrize(
    ("corrupt", "missing_count"),
    [(lambda rows: rows, 0), (lambda rows: rows[:, :7], 3), (lambda rows: rows[:, ::-1], 3)],
)
def test_legacy_rows_of_custom_weights_are_verified(cache, sources, save_checkpoint, corrupt, missing_count):
    config = {"kind": "timm", "model": "test_resnet", "checkpoint": save_checkpoint("test_resnet")[1]}
    settings = features.check_feature_settings(config | {"precision": "float32"})
    rows = corrupt(features.build_extractor(settings).extract_batch(sources[:3]))
    write_entry(cache, make_request(sources[:3], settings), rows, precision="float32", device="cpu")
    assert Extraction(cache, sources[:3], settings).count_missing_images() == missing_count


def test_legacy_rows_do_not_hide_mismatched_checkpoint(cache, sources, save_checkpoint):
    config = {"kind": "timm", "model": "test_vit", "checkpoint": save_checkpoint("test_vit", depth=7)[1]}
    settings = features.check_feature_settings(config | {"precision": "float32"})
    write_marked_entry(cache, sources, settings, precision="float32", device="cpu")
    with pytest.raises(InputError, match="not a checkpoint"):
        find_marked_rows(cache, sources, settings)
