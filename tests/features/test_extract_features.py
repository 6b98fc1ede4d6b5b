import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ctxexp import features
from ctxexp.errors import InputError
from ctxexp.features.api import export_feature_settings, extract_features
from ctxexp.features.extraction import Extraction


def test_extract_features_accepts_paths_and_pil_images(cache, sources, capfd):
    expected = Extraction(cache, sources[:3], {"kind": "pixels", "size": 32}).load_features()[0]
    rows = extract_features(
        iter([sources[0].path, Path(sources[1].path), Image.open(sources[2].path)]), "pixels"
    )
    assert rows.dtype == np.float32 and np.array_equal(rows, expected)
    assert np.array_equal(extract_features(sources[0].path, "pixels"), expected[:1])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("mode", "name"), [("RGB", "a.jpg"), ("RGBA", "a.png"), ("RGB", "a.tif"), ("I;16", "a.pgm")]
)
def test_pil_image_matches_its_file_and_is_not_modified(tmp_path, sources, mode, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(sources[0].path).convert("L").convert(mode).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as image:
        size = image.size
        rows = extract_features([image, tmp_path / name, image], "pixels")
        assert (rows == rows[0]).all() and image.size == size


def test_model_stays_loaded_until_weights_change(sources, save_checkpoint, monkeypatch):
    built, build_extractor = [], features.build_extractor
    monkeypatch.setattr(
        features, "build_extractor", lambda settings: built.append(settings) or build_extractor(settings)
    )
    path = Path(save_checkpoint("test_resnet")[1])

    def extract_photo(source):
        return extract_features(source.path, "timm", model="test_resnet", checkpoint=path, device="cpu")

    with ThreadPoolExecutor(3) as executor:
        rows = list(executor.map(extract_photo, sources))
    assert len(built) == 1 and np.array_equal(rows[4], extract_photo(sources[4]))
    save_checkpoint("test_resnet", seed=1)
    assert not np.allclose(rows[4], extract_photo(sources[4]))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, {"model": "vit_base_patch14_dinov2.lvd142m", "size": 224, "crop": 0.875, "device": "auto"}),
        (
            {"feature": "resnet18.a1_in1k", "size": 64},
            {"kind": "timm", "model": "resnet18.a1_in1k", "size": 64},
        ),
    ],
)
def test_feature_name_resolves_to_config(monkeypatch, arguments, expected):
    def raise_settings(settings):
        raise LookupError(settings)

    monkeypatch.setattr(features, "build_extractor", raise_settings)
    with pytest.raises(LookupError) as error:
        extract_features("a.jpg", **arguments)
    assert expected.items() <= error.value.args[0].items()


def test_exported_settings_reproduce_features_and_detect_new_weights(
    cache, sources, save_checkpoint, tmp_path, monkeypatch
):
    save_checkpoint("test_resnet")
    monkeypatch.chdir(tmp_path)
    settings = features.check_feature_settings(
        {"kind": "timm", "model": "test_resnet", "checkpoint": "weights.pt"}
    )
    rows, info = Extraction(cache, sources[:2], settings).load_features()
    stored = json.loads(json.dumps(export_feature_settings(settings, info)))
    monkeypatch.chdir(tmp_path / "photos")
    assert np.array_equal(extract_features(sources[:2], stored), rows)
    save_checkpoint("test_resnet", seed=1)
    with pytest.raises(InputError, match=r"weights of test_resnet .* have changed"):
        extract_features(sources[:2], stored)


@pytest.mark.parametrize(
    ("images", "arguments", "message"),
    [
        ([], {}, "^images is empty"),
        (["a.jpg", np.zeros(3)], {}, r"^images\[1\] has type ndarray"),
        (None, {}, "^images has type NoneType"),
        ([Image.new("RGB", (0, 3))], {}, r"^images\[0\]: not a readable image"),
        ("absent.jpg", {}, r"^absent\.jpg: not a readable image \(No such file"),
        ("a.jpg", {"size": 0}, "^size=0 "),
        ("a.jpg", {"sise": 3}, "did you mean 'size'"),
        ("a.jpg", {"feature": "dinov"}, "did you mean 'dinov2'"),
        ("a.jpg", {"feature": "timm"}, "^model "),
        ("a.jpg", {"feature": "ccom"}, "has no vectors"),
        ("a.jpg", {"feature": "resnet50", "device": "abacus"}, "^device='abacus'"),
    ],
)
def test_errors_name_python_parameters(images, arguments, message):
    with pytest.raises(InputError, match=message) as error:
        extract_features(images, **{"feature": "pixels"} | arguments)
    assert "feature." not in str(error.value) and "dataset." not in str(error.value)


@pytest.mark.parametrize(
    ("max_value", "value", "expected"), [(65535, 200, 1), (65535, 1, 0), (4095, 15, 1), (4095, 4095, 255)]
)
def test_16_bit_pgm_is_scaled_by_format_maximum(tmp_path, max_value, value, expected):
    (tmp_path / "a.pgm").write_bytes(f"P5 1 1 {max_value}\n".encode() + value.to_bytes(2))
    assert extract_features(tmp_path / "a.pgm", "pixels", size=1).tolist() == [[expected] * 3]
