"""Feature extraction. The `kind` in a feature's config selects the factory of its extractor."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from ctxexp.errors import make_unknown_choice_error
from ctxexp.features.extractor import Extractor
from ctxexp.parameters import check_parameters, get_parameters

if TYPE_CHECKING:
    from ctxexp.space import Metric

Matcher = Callable[[np.ndarray, Callable[[int], object]], np.ndarray]
"""Maps feature rows and a progress callback, which receives pair counts, to float32 [n, n] distances."""

KINDS = {
    "timm": "deep:load_timm_extractor",
    "hub": "deep:load_hub_extractor",
    "pixels": "pixels:make_pixels_extractor",
    "gch": "color:make_gch_extractor",
    "acc": "color:make_acc_extractor",
    "bic": "color:make_bic_extractor",
    "lbp": "texture:make_lbp_extractor",
    "ccom": "ccom:make_ccom_extractor",
    "las": "texture:make_las_extractor",
    "ss": "ss:make_ss_extractor",
    "bas": "bas:make_bas_extractor",
    "idsc": "idsc:make_idsc_extractor",
}
"""The `module:function` of each kind's factory, which is imported on first use."""

_METRICS: dict[str, Metric] = dict.fromkeys(("gch", "acc", "bic", "lbp", "las"), "cityblock")
_MATCHERS = {kind: f"{kind}:compute_distances" for kind in ("ccom", "ss", "bas", "idsc")}


def _import_function(reference: str) -> Any:
    module_name, _, function_name = reference.partition(":")
    return getattr(import_module(f"{__name__}.{module_name}"), function_name)


def get_extractor_factory(kind: str) -> Callable[..., Extractor]:
    """Return the function whose keyword parameters are the config keys of `kind`."""
    return _import_function(KINDS[kind])


def get_descriptor_metric(kind: str) -> Metric | Matcher | None:
    """Return the distance that the descriptor `kind` defines, or None if any metric applies.

    The rows of a kind that has a `Matcher` are not vectors: only the matcher can compare them.
    """
    return _import_function(_MATCHERS[kind]) if kind in _MATCHERS else _METRICS.get(kind)


def check_feature_settings(config: Mapping[str, Any], device: str = "auto") -> dict[str, Any]:
    """Return `kind` and every parameter of a feature config, validated and with defaults filled in.

    `device` is included only for the kinds that run on one.
    """
    if (kind := config.get("kind")) not in KINDS:
        raise make_unknown_choice_error("feature.kind", kind, KINDS)
    factory = get_extractor_factory(kind)
    parameters = {key: value for key, value in config.items() if key != "kind"}
    if "device" in get_parameters(factory):
        parameters["device"] = device
    return {"kind": kind, **check_parameters(factory, parameters, "feature")}


def build_extractor(settings: Mapping[str, Any]) -> Extractor:
    """Return the extractor for `settings`: `kind`, and the keyword arguments of its factory."""
    parameters = {key: value for key, value in settings.items() if key != "kind"}
    return get_extractor_factory(settings["kind"])(**parameters)
