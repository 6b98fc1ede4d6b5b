"""The signature and the docstring of a method's Python interface, for `help`."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from ctxexp.parameters import describe_annotation, get_parameters
from ctxexp.pipeline.arrays import DATA_ARGUMENTS

_DATA_DEFAULTS = {"index": "auto", "device": "cpu", "return_scores": False}


def build_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature with `lists`, the function's parameters and the other data arguments."""
    defaults = {name: parameter.default for name, parameter in get_parameters(function).items()}
    defaults |= {name: _DATA_DEFAULTS.get(name) for name in DATA_ARGUMENTS}
    lists = Parameter("lists", Parameter.POSITIONAL_OR_KEYWORD, default=defaults.pop("lists"))
    keywords = (Parameter(name, Parameter.KEYWORD_ONLY, default=value) for name, value in defaults.items())
    return inspect.Signature([lists, *keywords])


def build_docstring(function: Callable[..., Any], needs_vectors: bool) -> str:
    """Return the function's docstring with the signature, valid values, data arguments and result."""
    ranges = [
        f"    {name}: {describe_annotation(parameter.annotation)}."
        for name, parameter in get_parameters(function).items()
    ]
    names = [name for name in DATA_ARGUMENTS if not (needs_vectors and name in ("distances", "similarities"))]
    sections = [
        f"{function.__name__}{build_signature(function)}",
        inspect.getdoc(function),
        ranges and "\n".join(["Valid values:", *ranges]),
        "\n".join(["Data arguments:", *(f"    {name}: {DATA_ARGUMENTS[name]}" for name in names)]),
        "Returns:\n    int32 [n, L], each item first in its own list; with `queries`, [m, L] of gallery ids.",
    ]
    return "\n\n".join(section for section in sections if isinstance(section, str))
