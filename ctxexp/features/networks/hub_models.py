"""Loading of torch hub models, with trained weights and without their classifiers."""

import inspect
import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from ctxexp.errors import InputError, format_exception, format_parameter
from ctxexp.features.networks.network import Network, average_positions, hash_weights
from ctxexp.features.networks.timm_models import has_clip_projection

HEAD_NAMES = ("fc", "head", "heads", "classifier", "last_linear")
MAX_POOLED_SIZE = 8192
"""A longer input to a head is a flattened feature map, as in VGG, and not a pooled vector."""


def load_hub_network(repo: str, model: str, size: int, crop: float) -> Network:
    """Return the network for the parameters of `load_hub_extractor`."""
    is_local = Path(repo).is_dir()
    name = f"{Path(repo).resolve().name if is_local else repo}:{model}"
    probe = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    try:
        directory = repo if is_local else torch.hub._get_cache_or_reload(repo, False, True, verbose=False)
        module = _load_trained_module(directory, model, probe, name)
    except InputError, MemoryError:
        raise
    except Exception as error:  # the repository's code can raise anything
        raise InputError(
            f"{format_parameter('feature.repo')}: cannot load '{model}' from {repo} "
            f"({format_exception(error)}); give owner/name on GitHub or a directory with hubconf.py, "
            "and one of its entry points"
        ) from error
    preprocessing = {
        "input_size": (3, size, size),
        "crop_pct": crop,
        "interpolation": "bicubic",
        "mean": IMAGENET_DEFAULT_MEAN,
        "std": IMAGENET_DEFAULT_STD,
    }
    return Network(module, name, preprocessing, hash_weights(module))


def _load_trained_module(directory: str, model: str, probe: Any, name: str) -> Any:
    def load_module(options: Mapping[str, Any], seed: int = 0) -> Any:
        with torch.random.fork_rng(devices=[]):  # tensors that are not loaded get reproducible values
            torch.default_generator.manual_seed(seed)
            module = torch.hub.load(directory, model, source="local", verbose=False, **options)
        _remove_classifier(module.cpu().eval(), probe)
        return module

    parameters = _read_entry_point_parameters(directory, model)
    if "weights" in parameters and parameters["weights"].default is None:
        return load_module({"weights": "DEFAULT"})
    if "pretrained" in parameters:
        return load_module({"pretrained": True})
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return load_module({})

    # **kwargs may ignore an option silently. Trained weights give the same features under any seed.
    candidates: list[dict[str, Any]] = [{"pretrained": True}, {"weights": "DEFAULT"}, {}]
    for options in candidates:
        try:
            modules = [load_module(options, seed) for seed in (0, 1)]
        except TypeError:
            if not options:
                raise
            continue
        with torch.no_grad():
            if torch.equal(*(average_positions(module(probe), name) for module in modules)):
                return modules[0]
    raise InputError(
        f"{format_parameter('feature.model')}: {name} has random weights, also with pretrained=True; "
        "choose an entry point that loads trained weights"
    )


def _read_entry_point_parameters(directory: str, model: str) -> Mapping[str, inspect.Parameter]:
    sys.path.insert(0, directory)
    try:
        return inspect.signature(runpy.run_path(str(Path(directory, "hubconf.py")))[model]).parameters
    finally:
        sys.path.remove(directory)


def _remove_classifier(module: Any, probe: Any) -> None:
    """Remove the classifier of `module` in place, and keep any pooling that is part of its head."""
    if hasattr(module, "reset_classifier") and hasattr(module, "pretrained_cfg"):  # a timm model
        if not has_clip_projection(module):
            module.reset_classifier(0)
        return
    heads = {
        name: head for name in HEAD_NAMES if isinstance(head := getattr(module, name, None), torch.nn.Module)
    }
    if not heads:
        return
    for name in heads:
        setattr(module, name, torch.nn.Identity())
    input_sizes = {}
    for name in heads:
        getattr(module, name).register_forward_pre_hook(
            lambda _, inputs, name=name: input_sizes.update({name: inputs[0].shape[1:]})
        )
    with torch.no_grad():
        module(probe)
    for name, head in heads.items():
        shape = input_sizes.get(name)
        is_pooled = shape is None or shape.numel() == max(shape) <= MAX_POOLED_SIZE
        setattr(module, name, torch.nn.Identity() if is_pooled else _remove_last_layer(head))


def _remove_last_layer(head: Any) -> Any:
    """Return `head` without its last linear or convolutional layer."""
    layer_names = [
        name for name, layer in head.named_modules() if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)
    ]
    if layer_names == [""]:
        return torch.nn.Identity()
    if layer_names:
        head.set_submodule(layer_names[-1], torch.nn.Identity())
    return head
