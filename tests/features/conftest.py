import numpy as np
import pytest
from PIL import Image

from ctxexp.io import images
from ctxexp.io.images import ImageSource
from ctxexp.utils.cache import Cache


@pytest.fixture
def write_images(tmp_path):
    """Return a function that writes a noise image for each seed, and returns the `ImageSource`s."""

    def write_noise_images(seeds, directory_name="photos", size=(40, 50), suffix=".png"):
        (tmp_path / directory_name).mkdir(exist_ok=True)
        sources = [ImageSource(str(tmp_path / directory_name / f"{seed:04d}{suffix}")) for seed in seeds]
        for seed, source in zip(seeds, sources, strict=True):
            pixels = np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)
            Image.fromarray(pixels).save(source.path)
        return sources

    return write_noise_images


@pytest.fixture
def sources(write_images):
    return write_images(range(10))


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def decoded_paths(monkeypatch):
    """The paths of the files that this process has decoded."""
    paths, decode_file = [], images._decode_file

    def record_path(path, *arguments):
        paths.append(path)
        return decode_file(path, *arguments)

    monkeypatch.setattr(images, "_decode_file", record_path)
    return paths


@pytest.fixture
def save_checkpoint(tmp_path):
    """Return a function that saves a timm model with random weights, and returns the module and the path."""

    def save_random_weights(model, seed=0, **options):
        import timm
        import torch

        torch.manual_seed(seed)
        module = timm.create_model(model, **options).eval()
        torch.save(module.state_dict(), tmp_path / "weights.pt")
        return module, str(tmp_path / "weights.pt")

    return save_random_weights
