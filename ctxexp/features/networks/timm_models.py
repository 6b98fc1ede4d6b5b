"""Strict loading of timm models."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import huggingface_hub.utils
import timm

from ctxexp.errors import InputError, format_exception, format_parameter, make_unknown_choice_error
from ctxexp.features.identity import get_local_model_directory, is_clip_name, is_registry_model
from ctxexp.features.networks.network import Network, hash_weights
from ctxexp.utils.progress import logger

CLIP_EMBEDDING_SIZES = (384, 512, 640, 768, 1024, 1152, 1280)
"""A CLIP model's head of one of these sizes is its projection; any other is a fine-tuned classifier."""
MAX_HUB_TIMEOUT = 86_400
"""Seconds. The hub's HTTP client overflows on timeouts above 24 days, which some sites set for no limit."""


def load_timm_network(model: str, checkpoint: str | None, size: int | None, crop: float | None) -> Network:
    """Return the network for the parameters of `load_timm_extractor`."""
    if ":" not in model and not timm.is_model(model):
        message = str(make_unknown_choice_error("feature.model", model, timm.list_models()))
        raise InputError(f"{message.partition(' Choices')[0]} timm.list_models() has the names")
    try:
        with _configure_hub_client():
            module = _create_module(_select_activation_variant(model), not checkpoint, size)
    except MemoryError:
        raise
    except Exception as error:  # the hub's client, the HTTP library and timm raise unrelated types
        raise InputError(
            f"{format_parameter('feature.model')}: no weights for {model} ({format_exception(error)}); "
            "check the name and the connection, "
            f"or give a local file as {format_parameter('feature.checkpoint')}"
        ) from error
    if checkpoint:
        _load_checkpoint(module, checkpoint, model)
    elif module.num_classes and not has_clip_projection(module):
        module.reset_classifier(0)

    preprocessing = timm.data.resolve_model_data_config(module)
    if size:
        preprocessing["input_size"] = (3, size, size)
    if crop:
        preprocessing["crop_pct"] = crop
    weights_hash = None if is_registry_model(model, checkpoint) else hash_weights(module)
    return Network(module, _format_model_name(module, model, checkpoint), preprocessing, weights_hash)


def has_clip_projection(module: Any) -> bool:
    """Return whether the head of the timm model `module` projects to CLIP's embedding."""
    return is_clip_name(_get_registry_name(module)) and module.num_classes in CLIP_EMBEDDING_SIZES


def _get_registry_name(module: Any) -> str:
    return ".".join(filter(None, (module.pretrained_cfg.get(key) for key in ("architecture", "tag"))))


def _format_model_name(module: Any, model: str, checkpoint: str | None) -> str:
    directory = get_local_model_directory(model)
    if checkpoint:
        return f"{directory.resolve().name if directory else model} ({Path(checkpoint).name})"
    if directory:
        return f"{module.pretrained_cfg['architecture']} ({directory.resolve().name})"
    return model.partition(":")[2] or _get_registry_name(module)


def _select_activation_variant(model: str) -> str:
    """Return the QuickGELU variant of `model` if its CLIP weights were trained with that activation."""
    variant = model.replace("_clip_", "_clip_quickgelu_")
    return variant if variant != model and "." in model and variant in timm.list_pretrained() else model


@contextmanager
def _configure_hub_client() -> Iterator[None]:
    """Cap the hub client's timeouts, and hide its progress bars unless progress is being logged."""
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        if getattr(huggingface_hub.constants, name) > MAX_HUB_TIMEOUT:
            setattr(huggingface_hub.constants, name, MAX_HUB_TIMEOUT)
    if (
        logger.isEnabledFor(logging.INFO)
        or huggingface_hub.constants.HF_HUB_DISABLE_PROGRESS_BARS is not None
    ):
        yield
        return
    were_disabled = huggingface_hub.utils.are_progress_bars_disabled()
    huggingface_hub.utils.disable_progress_bars()
    try:
        yield
    finally:
        if not were_disabled:
            huggingface_hub.utils.enable_progress_bars()


def _create_module(model: str, pretrained: bool, size: int | None) -> Any:
    # With num_classes=0 timm ignores missing and unexpected tensors, so that is only for its own weights.
    keeps_head = is_clip_name(model) or (":" in model and pretrained)
    options: dict[str, Any] = {"pretrained": pretrained} | ({} if keeps_head else {"num_classes": 0})
    if size:
        try:
            return timm.create_model(model, img_size=size, **options)
        except TypeError:  # only models with a fixed input size accept img_size
            pass
    return timm.create_model(model, **options)


def _load_checkpoint(module: Any, path: str, model: str) -> None:
    """Load the state dict at `path`, which must match `module` in everything but the classifier."""
    try:
        state = _convert_state(timm.models.load_state_dict(path, weights_only=True), module)
        classifiers = module.pretrained_cfg.get("classifier") or ()
        classifiers = (classifiers,) if isinstance(classifiers, str) else classifiers
        if module.num_classes:
            head_weights = [state[key] for name in classifiers if (key := f"{name}.weight") in state]
            head_size = len(head_weights[0]) if head_weights else 0
            head_size = head_size if head_size in CLIP_EMBEDDING_SIZES else 0
            if head_size != module.num_classes:
                module.reset_classifier(head_size)
        head_prefixes = (*(f"{name.partition('.')[0]}." for name in classifiers), "AuxLogits.")
        missing_keys, unexpected_keys = module.load_state_dict(state, strict=False)
        if missing_keys:
            raise ValueError(f"it lacks {len(missing_keys)} tensors, such as {missing_keys[0]}")
        if extra_keys := [key for key in unexpected_keys if not key.startswith(head_prefixes)]:
            raise ValueError(
                f"it has {len(extra_keys)} tensors that the model lacks, such as {extra_keys[0]}"
            )
    except MemoryError:
        raise
    except Exception as error:  # torch, safetensors and pickle raise unrelated types
        raise InputError(
            f"{path}: not a checkpoint of {model} ({format_exception(error)}); "
            f"give its state dict, or set {format_parameter('feature.model')} to its architecture"
        ) from error


def _convert_state(state: Mapping[str, Any], module: Any) -> Mapping[str, Any]:
    """Apply timm's conversion from the original authors' layout, which also resizes position embeddings."""
    convert = getattr(sys.modules[type(module).__module__], "checkpoint_filter_fn", None)
    if not convert:
        return state
    converted = convert(dict(state), module)
    key = "patch_embed.proj.weight"  # the conversion would resample it to another patch size
    if key in state and key in converted and state[key].numel() != converted[key].numel():
        raise ValueError(f"{key} has shape {tuple(state[key].shape)}, not {tuple(converted[key].shape)}")
    return converted
