"""Feature extraction from Python, without Hydra or the cache."""

import json
import os
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from PIL import Image

from ctxexp import features
from ctxexp.errors import (
    InputError,
    format_python_parameter,
    make_unknown_choice_error,
    use_parameter_formatter,
)
from ctxexp.features.extractor import Extractor
from ctxexp.features.identity import EXECUTION_KEYS, get_local_model_directory, read_model_signatures
from ctxexp.io.images import DecodableImage, ImageSource, InMemoryImage, UnreadableImageError
from ctxexp.utils.paths import CONFIG_DIRECTORY
from ctxexp.utils.progress import track_progress

MAX_LOADED_MODELS = 4

type ImageInput = str | os.PathLike[str] | Image.Image

_loading_lock = Lock()


@use_parameter_formatter(format_python_parameter)
def extract_features(
    images: ImageInput | Iterable[ImageInput], feature: str | Mapping[str, Any] = "dinov2", **keys: Any
) -> np.ndarray:
    """Return a feature vector for each image, as `ctxexp feature=...` computes it.

    The last four models used stay loaded, so a call for each photo is cheap. The function is thread-safe, and
    does not use the feature cache.

    Args:
        images: File paths or PIL images, or one of them.
        feature: The name of a feature config, such as "dinov2" or "bic"; a timm model name with its tag,
            such as "resnet18.a1_in1k"; or the settings that an index stored.
        **keys: The config's keys, such as `model`, `checkpoint`, `size` and `precision`, and `device`.

    Returns:
        float32 [image_count, dimension_count], not normalized.

    Raises:
        InputError: A parameter is invalid, an image is unreadable, or the weights cannot be loaded.
    """
    config = dict(feature) if isinstance(feature, Mapping) else _load_feature_config(feature)
    expected_weights = config.pop("weights", None)
    config |= {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in keys.items()
    }
    settings = features.check_feature_settings(config, config.pop("device", None) or "auto")
    if callable(features.get_descriptor_metric(settings["kind"])):
        raise InputError(
            f"feature={settings['kind']!r} is compared by a matching algorithm and has no vectors; "
            "choose another feature, or use the command line"
        )
    sources = _as_decodable_images(images)
    with _loading_lock:
        extractor = _load_extractor(json.dumps([settings, read_model_signatures(settings)]))
    if expected_weights not in (None, extractor.info.get("weights")):
        raise InputError(
            f"the weights of {extractor.info['model']} have changed since its settings were stored; "
            "restore them, or extract all the features again"
        )
    try:
        with track_progress(extractor.info["model"], len(sources), "images") as report_progress:
            return np.concatenate(list(extractor.iter_batches(sources, report_progress)))
    except UnreadableImageError as error:
        raise InputError(f"{error.problem}; replace it or leave it out") from error


def export_feature_settings(settings: Mapping[str, Any], info: Mapping[str, Any]) -> dict[str, Any]:
    """Return JSON-serializable settings from which `extract_features` reproduces an extraction anywhere.

    `settings` and `info` are an `Extraction`'s settings and metadata. The result has absolute paths, no
    device, and the hash of any custom weights, which `extract_features` verifies.
    """
    exported = {key: value for key, value in settings.items() if key not in EXECUTION_KEYS}
    for key in ("checkpoint", "repo"):
        if exported.get(key) and Path(exported[key]).exists():
            exported[key] = str(Path(exported[key]).absolute())
    if directory := get_local_model_directory(exported.get("model", "")):
        exported["model"] = f"local-dir:{directory.absolute()}"
    return exported | ({"weights": info["weights"]} if "weights" in info else {})


@lru_cache(MAX_LOADED_MODELS)
def _load_extractor(key: str) -> Extractor:
    """`key` is the JSON of the settings and the model files' signatures, so new weights are loaded."""
    return features.build_extractor(json.loads(key)[0])


def _load_feature_config(name: object) -> dict[str, Any]:
    configs = _load_feature_configs()
    if isinstance(name, str) and name in configs:
        return dict(configs[name])
    if isinstance(name, str) and ("." in name or ":" in name):
        return configs["timm"] | {"model": name}
    raise make_unknown_choice_error("feature", name, configs)


@cache
def _load_feature_configs() -> dict[str, Any]:
    from omegaconf import OmegaConf

    configs: dict[str, Any] = {
        path.stem: OmegaConf.to_container(OmegaConf.load(path), resolve=True)
        for path in (CONFIG_DIRECTORY / "feature").glob("*.yaml")
    }
    for name, config in configs.items():
        if defaults := config.pop("defaults", None):
            configs[name] = configs[defaults[0]] | config
    return configs


def _as_decodable_images(images: Any) -> list[DecodableImage]:
    is_single = isinstance(images, str | bytes | os.PathLike | Image.Image) or not isinstance(
        images, Iterable
    )
    sources: list[DecodableImage] = []
    for index, image in enumerate([images] if is_single else images):
        name = "images" if is_single else f"images[{index}]"
        if isinstance(image, Image.Image):
            sources.append(InMemoryImage(image, name))
        elif isinstance(image, ImageSource):
            sources.append(image)
        elif isinstance(image, str | os.PathLike):
            sources.append(ImageSource(os.fspath(image)))
        else:
            raise InputError(f"{name} has type {type(image).__name__}; it must be a file path or a PIL image")
    if not sources:
        raise InputError("images is empty; pass at least one file path or PIL image")
    return sources
