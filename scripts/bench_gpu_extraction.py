"""Check and time feature extraction from JPEG files, beside a float32 DataLoader loop.

    python scripts/bench_gpu_extraction.py FLOWERS_DIRECTORY

The images are copied, with distinct bytes, to make --image-count files. Both sides start with the model
loaded and warmed up. Their times include starting the workers, reading the files, and all transfers. "With
cache" adds hashing the files and writing the shards. Timing uses random weights, so nothing is downloaded.

MAP needs trained weights: --map-model NAME or NAME=CHECKPOINT. An image's class comes from a Flowers
file name such as image_0001.jpg, or else from its parent directory.
"""

import argparse
import re
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from time import perf_counter
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image

from ctxexp.features import check_feature_settings
from ctxexp.features.api import extract_features
from ctxexp.features.extraction import Extraction
from ctxexp.io.images import ImageSource
from ctxexp.utils.cache import Cache
from ctxexp.utils.parallel import get_thread_count

TIMED_MODELS: dict[str, dict[str, Any]] = {
    "resnet50.a1_in1k": {},
    "vit_base_patch14_dinov2.lvd142m": {"size": 224, "crop": 0.875},
}
LOADER_BATCH_SIZE = 64


class ImageFiles(torch.utils.data.Dataset):
    def __init__(self, paths: Sequence[Path], transform: Callable[[Image.Image], Any]) -> None:
        self.paths, self.transform = paths, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Any:
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def create_module(model: str, checkpoint: str | None, pretrained: bool) -> Any:
    size = TIMED_MODELS.get(model, {}).get("size")
    return timm.create_model(model, pretrained, num_classes=0, img_size=size, checkpoint_path=checkpoint)


def make_loader_loop(module: Any, model: str, device: str) -> Callable[[Sequence[Path]], np.ndarray]:
    """Return the usual PyTorch extraction loop, with torch's default float32 settings."""
    preprocessing = timm.data.resolve_model_data_config(module)
    if options := TIMED_MODELS.get(model):
        preprocessing |= {"input_size": (3, options["size"], options["size"]), "crop_pct": options["crop"]}
    transform = timm.data.create_transform(**preprocessing)
    module = module.eval().to(device, memory_format=torch.channels_last)

    def run_loop(paths: Sequence[Path]) -> np.ndarray:
        loader = torch.utils.data.DataLoader(
            ImageFiles(paths, transform),
            LOADER_BATCH_SIZE,
            num_workers=get_thread_count(),
            pin_memory=device.startswith("cuda"),
            multiprocessing_context="fork",  # the fastest to start
        )
        with torch.inference_mode():
            return torch.cat([module(batch.to(device, non_blocking=True)) for batch in loader]).cpu().numpy()

    return run_loop


def copy_images(paths: Sequence[Path], image_count: int, output_directory: Path) -> list[Path]:
    """Decoders ignore the bytes after a JPEG's end marker, which make each copy's content distinct."""
    copies = [output_directory / f"{index}.jpg" for index in range(image_count)]
    for copy, content in zip(copies, islice(cycle(map(Path.read_bytes, paths)), image_count), strict=True):
        copy.write_bytes(content + copy.stem.encode())
    return copies


def time_model(model: str, paths: Sequence[Path], directory: Path, device: str, repeat_count: int) -> None:
    module, checkpoint = create_module(model, None, False), str(directory / f"{model}.pt")
    torch.save(module.state_dict(), checkpoint)
    keys = {"checkpoint": checkpoint, **TIMED_MODELS[model]}
    settings = check_feature_settings({"kind": "timm", "model": model, **keys}, device)
    sources = [ImageSource(str(path)) for path in paths]
    extractor = Extraction(Cache(directory), sources, settings).extractor

    def extract_with_cache(image_count: int) -> np.ndarray:
        extraction = Extraction(Cache(Path(mkdtemp(dir=directory))), sources[:image_count], settings)
        extraction.extractor = extractor
        return extraction.load_features()[0]

    run_loop = make_loader_loop(module, model, device)
    jobs: dict[str, Callable[[int], np.ndarray]] = {
        "DataLoader": lambda image_count: run_loop(paths[:image_count]),
        "ctxexp": lambda image_count: extract_features(paths[:image_count], model, device=device, **keys),
        "ctxexp with cache": extract_with_cache,
    }
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    results = {name: job(1024) for name, job in jobs.items()}
    for name, job in [*jobs.items()] * repeat_count:
        start = perf_counter()
        results[name] = job(len(paths))
        seconds[name].append(perf_counter() - start)

    expected = results["DataLoader"]
    for name, times in seconds.items():
        error = (np.linalg.norm(results[name] - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()
        print(
            f"{model}, {name}: {len(paths) / median(times):,.0f} images/s, "
            f"{median(seconds['DataLoader']) / median(times):.2f}x, "
            f"seconds {[round(time, 2) for time in times]}, max relative error {error:.4f}",
            flush=True,
        )
        assert error < 0.05, f"{name} differs from the DataLoader loop"


def compute_map(rows: np.ndarray, labels: np.ndarray) -> float:
    """Return MAP in percent on full Euclidean lists, with each query counted."""
    points = torch.from_numpy(rows).double()
    is_relevant = labels[torch.cdist(points, points).argsort().numpy()] == labels[:, None]
    precisions = is_relevant.cumsum(axis=1) / np.arange(1, len(rows) + 1)
    return 100 * float(np.mean((precisions * is_relevant).sum(axis=1) / is_relevant.sum(axis=1)))


def get_label(path: Path) -> str:
    match = re.fullmatch(r"image_(\d{4})", path.stem)
    return str((int(match[1]) - 1) // 80) if match else str(path.parent)


def measure_map_shift(specification: str, paths: Sequence[Path], device: str) -> None:
    model, _, checkpoint = specification.partition("=")
    labels = np.array([get_label(path) for path in paths])
    run_loop = make_loader_loop(create_module(model, checkpoint or None, not checkpoint), model, device)
    expected = compute_map(run_loop(paths), labels)
    keys = {"checkpoint": checkpoint or None, "device": device, **TIMED_MODELS.get(model, {})}
    for precision in ("auto", "float16", "float32"):
        actual = compute_map(extract_features(paths, model, precision=precision, **keys), labels)
        print(
            f"{model}, {len(paths):,} images, precision={precision}: MAP {actual:.3f}, "
            f"DataLoader {expected:.3f}, shift {actual - expected:+.3f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("image_directory", type=Path)
    parser.add_argument("--image-count", type=int, default=20_480)
    parser.add_argument("--repeat-count", type=int, default=1)
    parser.add_argument("--models", nargs="*", choices=TIMED_MODELS, default=list(TIMED_MODELS))
    parser.add_argument("--map-model", action="append", default=[])
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    paths = sorted(arguments.image_directory.rglob("*.jpg"))
    if not paths:
        parser.error(f"{arguments.image_directory} has no .jpg files")
    device_name = torch.cuda.get_device_name() if arguments.device.startswith("cuda") else arguments.device
    print(f"{device_name}, {get_thread_count()} cores, torch {torch.__version__}", flush=True)
    if arguments.models:
        with TemporaryDirectory() as directory:
            copies = copy_images(paths, arguments.image_count, Path(directory))
            for model in arguments.models:
                time_model(model, copies, Path(directory), arguments.device, arguments.repeat_count)
    for specification in arguments.map_model:
        measure_map_shift(specification, paths, arguments.device)


if __name__ == "__main__":
    main()
