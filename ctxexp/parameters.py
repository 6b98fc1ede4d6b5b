"""Parameters, declared once in a function's signature and checked against it.

An annotation gives the type, the choices (`Literal`) and the range (`Annotated[..., Range]`). The command
line and Python share the check.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from ctxexp.errors import InputError, format_parameter, make_parameter_error, make_unknown_choice_error

MAX_ITERATIONS = 10_000


@dataclass(frozen=True)
class Range:
    """The valid values of a number. `open` excludes `low`, and `open_high` excludes `high`."""

    low: float
    high: float = math.inf
    open: bool = False
    open_high: bool = False

    def __contains__(self, value: float) -> bool:
        is_above_low = self.low < value if self.open else self.low <= value
        return is_above_low and (value < self.high if self.open_high else value <= self.high)

    def __str__(self) -> str:
        lower_bound = f"above {self.low:.10g}" if self.open else f"at least {self.low:.10g}"
        upper_bound = f"below {self.high:.10g}" if self.open_high else f"at most {self.high:.10g}"
        return lower_bound if self.high == math.inf else f"{lower_bound} and {upper_bound}"


@dataclass(frozen=True)
class WithinDepth:
    """Marks a number of ranks that may not exceed the depth of the lists minus `spare`."""

    spare: int = 0


class NamesFiles:
    """Marks a parameter that contains paths, which the command line does not parse."""


File = Annotated[str, NamesFiles()]
Files = Annotated[str | list[str], NamesFiles()]
Count = Annotated[int, Range(1)]
Iterations = Annotated[int, Range(1, MAX_ITERATIONS)]
Positive = Annotated[float, Range(0, open=True)]
Share = Annotated[float, Range(0, 1, open=True)]
Decay = Annotated[float, Range(0, 1, open=True, open_high=True)]
Fraction = Annotated[float, Range(0, 1)]
Exponent = Annotated[float, Range(0)]
Neighbours = Annotated[int, Range(2), WithinDepth()]
"""A number of ranks that includes the query and at least one other item."""
Top = Annotated[int, Range(1), WithinDepth()]
"""A number of ranks that includes the query, and possibly nothing else."""
Others = Annotated[int, Range(1), WithinDepth(1)]
"""A number of ranks after the query."""

_TYPES: dict[Any, tuple[type, str]] = {
    int: (Integral, "an integer"),
    float: (Real, "a number"),
    bool: (bool, "true or false"),
    str: (str, "a string"),
}


def get_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the keyword-only parameters of `function` by name."""
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    return {parameter.name: parameter for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}


def find_markers(annotation: Any, marker_type: type) -> list[Any]:
    """Return the instances of `marker_type` at any depth of `annotation`."""
    markers = [annotation] if isinstance(annotation, marker_type) else []
    return markers + [marker for part in get_args(annotation) for marker in find_markers(part, marker_type)]


def describe_annotation(annotation: Any) -> str:
    """Return the values that `annotation` accepts, such as `an integer, at least 2`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return " or ".join(describe_annotation(option) for option in arguments if option is not NoneType)
    if origin is Annotated:
        limits = [str(limit) for limit in find_markers(annotation, Range)]
        for marker in find_markers(annotation, WithinDepth):
            limits.append(f"at most L - {marker.spare}" if marker.spare else "at most L")
        return ", ".join([describe_annotation(arguments[0]), *limits])
    if origin is Literal:
        return f"one of {', '.join(map(str, arguments))}"
    return _TYPES[annotation][1] if annotation in _TYPES else "any value"


def check_parameters(function: Callable[..., Any], values: Mapping[str, Any], group: str) -> dict[str, Any]:
    """Return every keyword-only parameter of `function`: its checked value, or its default for None.

    Args:
        function: Declares the parameters.
        values: The user's values by name.
        group: The config group that prefixes the names in errors, such as `rerank`. It may be empty.
    """
    parameters, prefix = get_parameters(function), f"{group}." if group else ""
    for name in values.keys() - parameters.keys():
        raise make_unknown_choice_error("key", format_parameter(prefix + name), parameters)
    checked = {}
    for name, parameter in parameters.items():
        key = prefix + name
        if values.get(name) is not None:
            checked[name] = check_value(values[name], parameter.annotation, key)
        elif parameter.default is parameter.empty:
            spelled = format_parameter(key)
            raise InputError(f"{spelled} has no default; set it, as in {spelled}=...")
        else:
            checked[name] = parameter.default
    return checked


def check_value(value: Any, annotation: Any, key: str) -> Any:
    """Return `value` as the plain type that `annotation` declares, or raise a ParameterError for `key`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        options = [option for option in arguments if option is not NoneType]
        for option in options[:-1]:
            with suppress(InputError):
                return check_value(value, option, key)
        return check_value(value, options[-1], key)
    if origin is list:
        elements = value if isinstance(value, list | tuple) else [value]
        return [check_value(element, arguments[0], key) for element in elements]
    if origin is Annotated:
        value = check_value(value, arguments[0], key)
        for valid_range in find_markers(annotation, Range):
            if value not in valid_range:
                raise make_parameter_error(key, value, "is out of range", str(valid_range))
    elif origin is Literal:
        if value not in arguments:
            raise make_unknown_choice_error(key, value, arguments)
    elif annotation in _TYPES:
        accepted_type, expected = _TYPES[annotation]
        has_type = isinstance(value, accepted_type) and isinstance(value, bool) == (annotation is bool)
        if not has_type or (annotation is float and not math.isfinite(value)):
            raise make_parameter_error(key, value, "is of the wrong type", expected)
        return annotation(value)
    return value
