"""Running networks: precision, resizing, worker processes and device memory."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import timm
import torch
from gpu import DEVICES, limit_gpu_memory, needs_cuda
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from ctxexp.errors import InputError
from ctxexp.features.deep import load_timm_extractor
from ctxexp.features.networks import decoding, inference
from ctxexp.features.networks.resizing import CenterCrop
from ctxexp.io.images import DIGITS, ImageSource
from ctxexp.utils.devices import retry_on_out_of_memory

needs_workers = pytest.mark.skipif(not decoding.supports_worker_processes(), reason="workers need POSIX")


@pytest.fixture
def load_extractor(save_checkpoint):
    path = save_checkpoint("test_resnet")[1]
    return lambda **options: load_timm_extractor(model="test_resnet", checkpoint=path, size=32, **options)


@pytest.mark.parametrize("device", ["cpu", *DEVICES])
def test_extractor_matches_plain_timm_loop(save_checkpoint, sources, device):
    module, path = save_checkpoint("resnet18", num_classes=7)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module) | {"input_size": 64})
    with torch.no_grad():
        batch = torch.stack([transform(Image.open(source.path)) for source in sources[:2]])
        expected = module.forward_head(module.forward_features(batch), pre_logits=True).numpy()
    for precision, tolerance in (("float32", 2e-5), ("bfloat16", 0.05), ("float16", 0.01)):
        extractor = load_timm_extractor(
            model="resnet18", checkpoint=path, size=64, precision=precision, device=device
        )
        rows = extractor.extract_batch(sources[:2])
        assert np.linalg.norm(rows - expected) < tolerance * np.linalg.norm(expected)
        assert extractor.info["precision"] == precision


@pytest.mark.parametrize("device", ["cpu", *DEVICES])
def test_float32_ignores_and_restores_host_settings(load_extractor, sources, device):
    extractor = load_extractor(precision="float32", device=device)
    expected, thread_count = extractor.extract_batch(sources), torch.get_num_threads()
    torch.set_num_threads(3)
    torch.set_float32_matmul_precision("medium")
    torch.backends.mkldnn.conv.fp32_precision = "bf16"
    try:
        with torch.autocast(torch.device(device).type), ThreadPoolExecutor(3) as executor:
            results = [
                extractor.extract_batch(sources),
                *executor.map(extractor.extract_batch, [sources] * 6),
            ]
        assert torch.backends.mkldnn.conv.fp32_precision == "bf16" and torch.backends.cudnn.allow_tf32
        assert torch.get_float32_matmul_precision() == "medium" and torch.get_num_threads() == 3
    finally:
        torch.backends.mkldnn.conv.fp32_precision = "none"
        torch.set_float32_matmul_precision("highest")
        torch.set_num_threads(thread_count)
    assert all(np.array_equal(rows, expected) for rows in results)


@settings(max_examples=150)
@given(
    size=st.tuples(st.integers(1, 300), st.integers(1, 300)),
    side=st.integers(1, 48),
    crop=st.sampled_from([0.5, 0.875, 0.95, 1.0]),
    interpolation=st.sampled_from(["bilinear", "bicubic"]),
    crop_mode=st.sampled_from(["center", "squash"]),
)
@example((500, 689), 224, 0.95, "bicubic", "center")
@example((2100, 300), 32, 0.875, "bicubic", "center")
def test_center_crop_equals_timm_transform(size, side, crop, interpolation, crop_mode):
    image = Image.fromarray(np.random.default_rng(0).choice(np.uint8([0, 1, 99, 255]), (*size, 3)))
    preprocessing = {
        "input_size": (3, side, side),
        "crop_pct": crop,
        "interpolation": interpolation,
        "crop_mode": crop_mode,
    }
    pixels = np.empty((side, side, 3), np.uint8)
    CenterCrop.from_preprocessing(preprocessing).crop_image(image, pixels)
    expected = timm.data.create_transform(**preprocessing, normalize=False)(image).permute(1, 2, 0)
    np.testing.assert_array_equal(pixels, expected)


@pytest.mark.parametrize(
    "change",
    [{"crop_mode": "border"}, {"crop_pct": 1.15}, {"interpolation": "lanczos"}, {"input_size": (3, 8, 4)}],
)
def test_center_crop_declines_other_transforms(change):
    preprocessing = {"input_size": (3, 32, 32), "crop_pct": 1.0, "interpolation": "bicubic"}
    assert CenterCrop.from_preprocessing(preprocessing | change) is None


@needs_workers
@pytest.mark.parametrize("device", DEVICES)
def test_workers_match_in_process_decoding(
    load_extractor, write_images, tmp_path, monkeypatch, decoded_paths, device
):
    sources = write_images(range(40), size=(170, 230), suffix=".jpg")
    image, exif = Image.open(sources[0].path), Image.Exif()
    exif[0x0112] = 6
    image.save(tmp_path / "rotated.jpg", exif=exif)
    for mode, name in {
        "CMYK": "cmyk.jpg",
        "L": "gray.jpg",
        "P": "palette.gif",
        "LA": "alpha.png",
        "F": "float.tif",
    }.items():
        image.convert(mode).save(tmp_path / name)
        sources.append(ImageSource(str(tmp_path / name)))
    sources += [ImageSource(str(tmp_path / "rotated.jpg")), ImageSource(sources[0].path, (5, 9, 60, 70))]
    extractor = load_extractor(device=device, precision="float32", batch_size=20)
    expected = extractor.extract_batch(sources)
    np.testing.assert_allclose(
        expected, load_extractor(device="cpu", precision="float32").extract_batch(sources), atol=1e-5
    )

    monkeypatch.setenv("CTXEXP_THREADS", "2")
    monkeypatch.setattr(inference, "MIN_IMAGES_FOR_WORKERS", 1)
    children = set(psutil.Process().children())
    decoded_paths.clear()
    assert np.array_equal(extractor.extract_batch(sources), expected) and not decoded_paths

    Path(sources[30].path).write_bytes(Path(sources[30].path).read_bytes()[:2000])
    with pytest.raises(InputError, match=r"0030\.jpg: not a readable image \(image file is truncated"):
        extractor.extract_batch(sources)
    assert set(psutil.Process().children()) <= children


@needs_workers
def test_failed_workers_do_not_change_features(load_extractor, sources, monkeypatch):
    extractor = load_extractor(device="cpu:0", batch_size=2)
    expected = extractor.extract_batch(sources)
    monkeypatch.setenv("CTXEXP_THREADS", "2")
    monkeypatch.setattr(inference, "MIN_IMAGES_FOR_WORKERS", 1)
    monkeypatch.setattr(decoding, "WORKER_COMMAND", "import os; os.read(0, 1); os.write(0, b'partial')")
    assert np.array_equal(extractor.extract_batch(sources), expected)


@needs_workers
def test_workers_need_no_main_guard(tmp_path, sources):
    (tmp_path / "script.py").write_text(
        "from ctxexp.features.networks import decoding, resizing\n"
        "from ctxexp.io.images import ImageSource\n"
        f"open({str(tmp_path / 'starts')!r}, 'a').write('x')\n"
        "crop = resizing.CenterCrop(8, 9, 'bicubic', False)\n"
        "with decoding.start_decoder_pool(1, crop, 18, None) as decode:\n"
        f"    print(decode([ImageSource({sources[0].path!r})]).shape)\n"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True, env=environment)
    assert output == "(1, 8, 8, 3)\n" and (tmp_path / "starts").read_text() == "x"


def test_retry_on_out_of_memory_halves_batch_size():
    def make_forward(capacity):
        def forward(batch):
            if len(batch) > capacity:
                raise torch.OutOfMemoryError
            return batch + 1

        return retry_on_out_of_memory(forward)

    assert make_forward(3)(torch.arange(20)).tolist() == list(range(1, 21))
    with pytest.raises(InputError, match="does not fit"):
        make_forward(0)(torch.arange(20))


@needs_cuda
def test_extraction_adapts_to_full_gpu(save_checkpoint):
    options = {"model": "resnet18", "checkpoint": save_checkpoint("resnet18")[1], "device": "cuda"}
    digits = [ImageSource(DIGITS, (0, 8 * index, 8, 8 * index + 8)) for index in range(600)]
    with limit_gpu_memory(1), pytest.raises(InputError, match=r"the weights of resnet18.* do not fit"):
        load_timm_extractor(**options)
    with limit_gpu_memory(250):
        rows = load_timm_extractor(**options).extract_batch(digits)
    expected = load_timm_extractor(**options).extract_batch(digits)
    assert np.linalg.norm(rows - expected) < 0.02 * np.linalg.norm(expected)
