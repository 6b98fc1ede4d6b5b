"""Translation between ctxexp's method parameters and UDLF's, named by the NAME of PARAM_<METHOD>_<NAME>."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ctxexp import rerank
from ctxexp.errors import InputError
from ctxexp.parameters import get_parameters
from ctxexp.rerank.method import Method, Step

FULL_LIST_METHODS = ("CONTEXTRR", "RLSIM")
"""The methods that read and write lists of all items. ContextRR's L is the side of its images."""


def get_method(method_name: str) -> Method:
    """Return the method for a value of UDL_METHOD."""
    return getattr(rerank, method_name.lower())


def format_value(value: object) -> str:
    """Return `value` in the syntax of a config file."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    if isinstance(value, float):
        return np.format_float_positional(value, trim="-")
    return str(value).upper() if isinstance(value, bool) else str(value)


def to_udlf(step: Step, depth: int) -> dict[str, Any]:
    """Return UDLF's parameters for `step` on lists of `depth`, or raise `InputError` if it has none."""
    method, parameters = step.method, step.parameters
    if method.udlf is None:
        raise InputError(f"backend=udlf: UDLF has no method {method.name}; use backend=native")
    method_name = method.udlf.name
    udlf_parameters = {udlf_name: parameters[name] for name, udlf_name in method.udlf.keys.items()}
    translated = set(method.udlf.keys)
    if method_name == "RDPAC":
        udlf_parameters |= _translate_rdpac_parameters(parameters, depth)
        translated.add("iterations")
    elif method_name not in FULL_LIST_METHODS:
        udlf_parameters["L"] = depth
    if parameters.get("fusion") == "udlf":
        translated.add("fusion")
    for name, declaration in get_parameters(method.function).items():
        if name not in translated and parameters[name] != declaration.default:
            raise InputError(
                f"backend=udlf: UDLF's {method_name} has no equivalent of {name}={parameters[name]}; "
                f"set {name}={declaration.default}, or use backend=native"
            )
    return {
        name: value.upper() if isinstance(value, str) else value for name, value in udlf_parameters.items()
    }


def from_udlf(method: Method, udlf_parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters of `method` for `udlf_parameters`, without validating them."""
    assert method.udlf
    parameters = {name: udlf_parameters[udlf_name] for name, udlf_name in method.udlf.keys.items()}
    if method.udlf.name == "RDPAC":
        start, end, step = (udlf_parameters[name] for name in ("K_START", "K_END", "K_INC"))
        parameters["iterations"] = len(range(start, end + 1, step))
    return {name: value.lower() if isinstance(value, str) else value for name, value in parameters.items()}


def compute_depth(method_name: str, udlf_parameters: Mapping[str, Any], item_count: int) -> int:
    """Return the length of the lists that UDLF reads and writes."""
    if method_name == "RDPAC":
        multiplier = udlf_parameters["L_MULT"]
        return min(udlf_parameters["L"], item_count // multiplier) * multiplier
    return item_count if method_name in FULL_LIST_METHODS else udlf_parameters["L"]


def _translate_rdpac_parameters(parameters: Mapping[str, Any], depth: int) -> dict[str, int]:
    """UDLF iterates once for each of K_START, …, K_END, always on neighborhoods of size K_END."""
    k, multiplier = parameters["k"], parameters["multiplier"]
    iterations = parameters["iterations"] or k
    if iterations > k:
        raise InputError(
            f"backend=udlf: UDLF's RDPAC iterates at most k={k} times, not {iterations}; "
            "lower iterations, or use backend=native"
        )
    if k > depth // multiplier:
        raise InputError(
            f"backend=udlf: UDLF's RDPAC needs lists of k × multiplier = {k * multiplier}, but the depth is "
            f"{depth}; lower k or multiplier, or use backend=native"
        )
    return {"L": depth // multiplier, "K_START": k - iterations + 1, "K_INC": 1}
