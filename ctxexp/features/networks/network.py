"""A loaded network, and what identifies it."""

import hashlib
from dataclasses import dataclass
from typing import Any

import torch

from ctxexp.errors import InputError, format_parameter
from ctxexp.utils.filesystem import hash_json
from ctxexp.utils.parallel import map_parallel


@dataclass(frozen=True)
class Network:
    """A module on the CPU, without its classifier.

    Attributes:
        module: Maps normalized [batch_size, 3, height, width] images to features.
        name: The model's name in tables.
        preprocessing: The keyword arguments of timm's `create_transform`.
        weights_hash: The hash of the weights, or None if timm's registry determines them from the name.
    """

    module: Any
    name: str
    preprocessing: dict[str, Any]
    weights_hash: str | None


def hash_weights(module: Any) -> str:
    """Return a hash of the names and values of the tensors in the state dict of `module`."""

    def hash_tensor(tensor: Any) -> str:
        return hashlib.sha256(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy()).hexdigest()

    tensors = {name: value for name, value in module.state_dict().items() if torch.is_tensor(value)}
    return hash_json(dict(zip(tensors, map_parallel(hash_tensor, tensors.values()), strict=True)))


def average_positions(output: Any, model_name: str) -> Any:
    """Return [batch_size, channel_count]: `output` averaged over its tokens or its spatial positions."""
    if getattr(output, "ndim", 0) not in (2, 3, 4):
        raise InputError(
            f"{format_parameter('feature.model')}: {model_name} does not return one tensor of features; "
            "choose another model"
        )
    if output.ndim == 4:
        is_channels_last = output.shape[1] == output.shape[2] != output.shape[3]  # the input is square
        return output.mean((1, 2) if is_channels_last else (2, 3))
    return output.mean(1) if output.ndim == 3 else output
