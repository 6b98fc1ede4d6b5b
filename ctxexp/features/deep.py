"""The factories of neural network extractors. Torch is imported only when one of them is called."""

from typing import Literal

from ctxexp.features.extractor import Extractor
from ctxexp.parameters import Count, File, Share
from ctxexp.utils.devices import resolve_device

Precision = Literal["auto", "float32", "bfloat16", "float16"]


def load_timm_extractor(
    *,
    model: str,
    checkpoint: File | None = None,
    size: Count | None = None,
    crop: Share | None = None,
    precision: Precision = "auto",
    batch_size: Count | None = None,
    device: str = "auto",
) -> Extractor:
    """Return the extractor of a timm model's pooled features, or of a CLIP model's embedding.

    Args:
        model: A timm model name, `hf-hub:OWNER/NAME` or `local-dir:DIRECTORY`.
        checkpoint: A state dict file that replaces the model's pretrained weights.
        size: The side of the input in pixels; by default that of the weights.
        crop: The fraction of the resized image that is kept; by default that of the weights.
        precision: The floating-point type of the network; `auto` depends on the device.
        batch_size: The number of images in a forward pass.
        device: A torch device, or `auto`.
    """
    from ctxexp.features.networks.inference import make_network_extractor
    from ctxexp.features.networks.timm_models import load_timm_network

    resolve_device(device)  # fails before the weights are downloaded
    network = load_timm_network(model, checkpoint, size, crop)
    return make_network_extractor(network, precision, batch_size, device)


def load_hub_extractor(
    *,
    repo: str,
    model: str,
    size: Count = 224,
    crop: Share = 0.875,
    precision: Precision = "auto",
    batch_size: Count | None = None,
    device: str = "auto",
) -> Extractor:
    """Return the extractor of a torch hub model's pooled features. This runs the repository's code.

    `repo` is `owner/name` on GitHub or a directory with `hubconf.py`, and `model` is one of its entry points.
    The other parameters are those of `load_timm_extractor`.
    """
    from ctxexp.features.networks.hub_models import load_hub_network
    from ctxexp.features.networks.inference import make_network_extractor

    resolve_device(device)
    return make_network_extractor(load_hub_network(repo, model, size, crop), precision, batch_size, device)
