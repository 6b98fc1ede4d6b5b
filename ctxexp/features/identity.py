"""The identity of a feature: everything but the image that determines its values."""

import os
import platform
import re
import sys
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ctxexp.features.extractor import Extractor
from ctxexp.io.images import FileSignature, read_signature
from ctxexp.utils.devices import resolve_device, resolve_precision

NETWORK_KINDS = ("timm", "hub")
EXECUTION_KEYS = ("device", "batch_size")
"""The settings that affect how features are computed, but not their values beyond rounding."""


def is_registry_model(model: str, checkpoint: str | None) -> bool:
    """Return whether timm's registry, and so its version, determines the weights of `model`."""
    return ":" not in model and not checkpoint


def has_custom_weights(settings: Mapping[str, Any]) -> bool:
    """Return whether the weights of a network can change while `settings` stay the same."""
    return settings["kind"] == "hub" or not is_registry_model(settings["model"], settings.get("checkpoint"))


def is_clip_name(model: str) -> bool:
    """Return whether the timm name `model` is that of a CLIP image encoder, or of one fine-tuned from it."""
    return bool(re.search("clip|pe_core", model.lower()))


def get_local_model_directory(model: str) -> Path | None:
    """Return the directory of a `local-dir:` model, or None for any other name."""
    source, _, location = model.partition(":")
    return Path(location) if source.lower().replace("_", "-") == "local-dir" else None


def read_model_signatures(settings: Mapping[str, Any]) -> list[FileSignature]:
    """Return the signatures of the local files that `settings` refer to: a checkpoint, then a directory's."""
    paths = [Path(settings["checkpoint"])] if settings.get("checkpoint") else []
    is_hub = settings["kind"] == "hub"
    directory = Path(settings["repo"]) if is_hub else get_local_model_directory(settings.get("model", ""))
    if directory and directory.is_dir():
        contents = sorted(directory.rglob("*"))
        paths += [path for path in contents if not {".git", "__pycache__"} & {*path.parts}]
    return [read_signature(str(path)) for path in paths if path.is_file()]


def resolve_identity(settings: Mapping[str, Any], get_extractor: Callable[[], Extractor]) -> dict[str, Any]:
    """Return `settings` without `EXECUTION_KEYS`, with a network's actual precision and weights.

    `get_extractor` is called only for custom weights. `precision=auto` imports torch.
    """
    identity = {key: value for key, value in settings.items() if key not in EXECUTION_KEYS}
    if settings["kind"] not in NETWORK_KINDS:
        return identity
    identity |= {"precision": _resolve_precision(settings), "timm": version("timm")}
    if has_custom_weights(settings):
        info = get_extractor().info
        identity |= {"weights": info["weights"], "preprocessing": info["preprocessing"]}
    return identity


def describe_environment(settings: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return what the result of `resolve_identity` depends on, or None if it is not to be reused.

    A local hub's code can read weights from anywhere, so its identity is resolved on every run.
    """
    if settings["kind"] not in NETWORK_KINDS or (
        settings["kind"] == "hub" and Path(settings["repo"]).is_dir()
    ):
        return None
    environment: dict[str, Any] = {
        "settings": dict(settings),
        "timm": version("timm"),
        "files": read_model_signatures(settings),
    }
    if settings.get("precision", "auto") == "auto":
        environment["machine"] = [platform.node(), version("torch"), os.environ.get("CUDA_VISIBLE_DEVICES")]
    return environment


def matches_device(identity: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    """Return False if torch is already imported and selects another precision than that of `identity`."""
    return "torch" not in sys.modules or identity["precision"] == _resolve_precision(settings)


def _resolve_precision(settings: Mapping[str, Any]) -> str:
    precision = settings.get("precision", "auto")
    return (
        resolve_precision(precision, resolve_device(settings.get("device", "auto")))
        if precision == "auto"
        else precision
    )
