"""The feature cache."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from ctxexp import features
from ctxexp.errors import InputError
from ctxexp.features import digests, shards
from ctxexp.features.extraction import Extraction
from ctxexp.features.readability import find_decodable_images
from ctxexp.io import images
from ctxexp.io.images import ImageSource

SETTINGS = {"kind": "pixels", "size": 4}


def extract_uncached(sources):
    return features.build_extractor(SETTINGS).extract_batch(sources)


def load_rows(cache, sources):
    return Extraction(cache, sources, SETTINGS).load_features()[0]


def replace_keeping_size_and_mtime(target, source):
    status = Path(target.path).stat()
    Path(target.path).write_bytes(Path(source.path).read_bytes())
    os.utime(target.path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert Path(target.path).stat().st_size == status.st_size


@pytest.fixture
def stable_signatures(monkeypatch):
    """Treat files as if they had been written long ago."""
    monkeypatch.setattr(digests, "_is_stable", lambda *_: True)


def test_run_decodes_only_new_images(run_cli, write_images, tmp_path, decoded_paths):
    def count_decoded_images(*overrides):
        decoded_paths.clear()
        run_cli("extract", "dataset=folder", "feature=pixels", "feature.size=4", *overrides)
        return len(decoded_paths)

    sources = write_images(range(0, 2000, 2), size=(4, 4))
    assert count_decoded_images("dataset.path=photos") == 1000
    write_images(range(1, 2000, 40), size=(4, 4))
    for source in sources[::200]:
        Path(source.path).unlink()
    assert count_decoded_images("dataset.path=photos") == 50
    (tmp_path / "photos").rename(tmp_path / "renamed")
    assert count_decoded_images("dataset.path=renamed") == 0
    (query,) = write_images([5000], "queries")
    assert count_decoded_images("dataset.path=renamed", f"dataset.queries={query.path}") == 1


def test_rows_follow_order_duplicates_and_crops(cache, sources, tmp_path, monkeypatch, decoded_paths):
    monkeypatch.setattr(shards, "SHARD_SIZE", 3)
    copy = ImageSource(shutil.copy(sources[9].path, str(tmp_path / "copy.png")))
    load_rows(cache, [*sources, copy])
    assert len(decoded_paths) == 10
    mixed = [
        copy,
        *sources[::-2],
        *(ImageSource(copy.path, (0, 0, side, side)) for side in (8, 20)),
        sources[1],
    ]
    for _ in range(2):
        assert np.array_equal(load_rows(cache, mixed), extract_uncached(mixed))


def test_key_depends_on_content_order_and_settings(cache, sources, tmp_path):
    key = Extraction(cache, sources, SETTINGS).key
    load_rows(cache, sources)
    shutil.copytree(tmp_path / "photos", tmp_path / "copies")
    copies = [ImageSource(str(path)) for path in sorted((tmp_path / "copies").iterdir())]
    assert Extraction(cache, copies, SETTINGS).key == key
    assert Extraction(cache, sources[::-1], SETTINGS).key != key
    assert Extraction(cache, sources, SETTINGS | {"size": 5}).key != key


def test_replacement_with_equal_size_and_mtime_is_detected(cache, write_images):
    *sources, replacement = write_images(range(4), suffix=".bmp")
    time.sleep(0.06)  # longer than the timestamp resolution, so that the digests are cached
    load_rows(cache, sources)
    replace_keeping_size_and_mtime(sources[1], replacement)
    assert np.array_equal(load_rows(cache, sources), extract_uncached(sources))


def test_replacement_after_hashing_is_not_cached(cache, write_images, tmp_path):
    *sources, replacement = write_images(range(4), suffix=".bmp")
    original = ImageSource(shutil.copy(sources[1].path, str(tmp_path / "original.bmp")))
    extraction = Extraction(cache, sources, SETTINGS)
    assert extraction.count_missing_images() == 3
    replace_keeping_size_and_mtime(sources[1], replacement)
    with pytest.raises(InputError, match=r"0001\.bmp: the file changed during the run"):
        extraction.load_features()
    assert np.array_equal(load_rows(cache, [*sources, original]), extract_uncached([*sources, original]))


def test_digest_of_recently_written_file_is_not_cached(cache, sources, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: images.read_signature(sources[0].path).change_time)
    digests.load_digests(cache, [sources[0].path])
    assert not cache.list_entries("digests")


def test_repeated_run_reads_no_image(cache, sources, stable_signatures, monkeypatch, decoded_paths):
    expected = load_rows(cache, sources)
    monkeypatch.setattr(digests, "compute_digest", None)
    assert np.array_equal(load_rows(cache, sources), expected) and len(decoded_paths) == 10


def test_repeated_run_does_not_import_torch(cache, sources, save_checkpoint):
    config = {"kind": "timm", "model": "test_resnet", "checkpoint": save_checkpoint("test_resnet")[1]}
    settings = features.check_feature_settings(config)
    extraction = Extraction(cache, sources[:2], settings)
    extraction.load_features()
    program = (
        "import sys; from pathlib import Path\n"
        "from ctxexp.features.extraction import Cache, Extraction, ImageSource\n"
        f"extraction = Extraction(Cache(Path({str(cache.root)!r})), {sources[:2]!r}, {settings!r})\n"
        "print(len(extraction.load_features()[0]), extraction.key, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [
        "2",
        extraction.key,
        "False",
    ]


@pytest.mark.parametrize("stage", ["shards", "digests"])
@pytest.mark.parametrize("suffix", [".npy", ".json"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    ],
    ids=["truncated", "zeroed", "flipped"],
)
def test_damaged_entry_is_recomputed(
    cache, sources, stable_signatures, monkeypatch, decoded_paths, stage, suffix, damage
):
    monkeypatch.setattr(shards, "SHARD_SIZE", 5)
    expected = load_rows(cache, sources)
    path = min((cache.root / stage).glob(f"*{suffix}"))
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        assert np.array_equal(load_rows(cache, sources), expected)
    assert len(decoded_paths) == (15 if stage == "shards" else 10)


def test_interrupted_extraction_resumes_and_shard_jobs_combine(cache, sources, monkeypatch, decoded_paths):
    expected, decode_file = extract_uncached(sources), images._decode_file
    decoded_paths.clear()

    def decode_until_interrupt(path, *arguments):
        if path == sources[4].path:
            raise KeyboardInterrupt
        return decode_file(path, *arguments)

    monkeypatch.setenv("CTXEXP_THREADS", "1")
    monkeypatch.setattr(shards, "SHARD_SIZE", 2)
    extraction = Extraction(cache, sources, SETTINGS)
    extraction.extractor = features.Extractor(extract_uncached, 2, {"model": "pixels"})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(images, "_decode_file", decode_until_interrupt)
        extraction.load_features()
    Extraction(cache, sources, SETTINGS).run_shard(1, 2)
    assert decoded_paths == [source.path for source in sources[:4] + sources[6:8]]
    assert Extraction(cache, sources, SETTINGS).count_missing_images() == 4
    assert np.array_equal(load_rows(cache, sources), expected) and len(decoded_paths) == 10


def test_concurrent_jobs_extract_once(cache, sources, decoded_paths):
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda _: load_rows(cache, sources), range(4)))
    assert len(decoded_paths) == 10 and all(np.array_equal(rows, results[0]) for rows in results)


def test_single_images_are_merged_into_few_entries(cache, write_images, stable_signatures, decoded_paths):
    sources = write_images(range(60), size=(4, 4))
    for source in sources:
        load_rows(cache, [source])
    assert len(cache.list_entries("shards")) <= shards.MAX_PARTIAL_SHARD_COUNT
    assert len(cache.list_entries("digests")) <= digests.MAX_ENTRY_COUNT + 1
    assert len(list(cache.root.glob("*/*.lock"))) <= 1
    rows = load_rows(cache, sources)
    assert len(decoded_paths) == 60 and np.array_equal(rows, extract_uncached(sources))


def test_lookup_reads_each_record_once(cache, write_images, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_SIZE", 1)
    sources = write_images(range(30), size=(4, 4))
    load_rows(cache, sources)
    Extraction(cache, sources, SETTINGS | {"size": 2}).load_features()
    requests, make_entry = [], shards.ShardStore._make_entry
    monkeypatch.setattr(
        shards.ShardStore,
        "_make_entry",
        lambda *arguments: requests.append(arguments) or make_entry(*arguments),
    )
    load_rows(cache, sources)
    assert len(requests) == 30


def test_readability_check_decodes_only_new_images(cache, sources, decoded_paths):
    Path(sources[1].path).write_bytes(b"damaged")
    for image_count in (4, 10, 10):
        mask = find_decodable_images(cache, sources[:image_count])
        assert mask.tolist() == [index != 1 for index in range(image_count)]
        assert len(decoded_paths) == image_count
