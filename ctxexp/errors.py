"""User-facing errors and warnings, and the functions that format their messages."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from pathlib import Path

type ParameterFormatter = Callable[[str, object], str]
"""Maps a config key and a value, or None for the name alone, to the text that a front end's user types."""


class InputError(ValueError):
    """Invalid input or configuration. The message is one line: the file or key, the cause and the remedy."""


class ParameterError(InputError):
    """An invalid value of one parameter.

    Attributes:
        parameter: The name of the parameter in the front end that was called.
        value: The rejected value.
        expected: A description of the valid values.
    """

    def __init__(self, message: str, parameter: str = "", value: object = None, expected: str = "") -> None:
        super().__init__(message)
        self.parameter, self.value, self.expected = parameter, value, expected


def format_config_key(key: str, value: object) -> str:
    """Format a parameter as a command-line override, such as `ranking.depth=100`."""
    if value is None:
        return key
    return f"{key}={str(value).lower() if isinstance(value, bool) else value}"


_PYTHON_SPELLINGS: dict[tuple[str, object], str] = {
    ("dataset", "embeddings"): "features=",
    ("dataset", "distances"): "distances=",
    ("dataset", "rankings"): "lists=",
    ("dataset.similarities", True): "similarities=",
    ("dataset.similarities", False): "distances=",
}


def format_python_parameter(key: str, value: object) -> str:
    """Format a parameter as a keyword argument, such as `depth=100`."""
    if isinstance(value, str | bool) and (key, value) in _PYTHON_SPELLINGS:
        return _PYTHON_SPELLINGS[key, value]
    if key.rstrip("0123456789") in ("rerank", "then") and value is not None:
        return str(value)  # a method is a function
    name = key.rpartition(".")[2]
    if value is None:
        return name
    return f"{name}={value!r}" if isinstance(value, str) else f"{name}={value}"


_formatter: ContextVar[ParameterFormatter] = ContextVar("parameter_formatter", default=format_config_key)


def format_parameter(key: str, value: object = None) -> str:
    """Return the config `key`, with `value` if it is not None, as the active front end spells it."""
    return _formatter.get()(key, value)


@contextmanager
def use_parameter_formatter(formatter: ParameterFormatter) -> Iterator[None]:
    """Make `format_parameter` call `formatter` within a block or a decorated function."""
    token = _formatter.set(formatter)
    try:
        yield
    finally:
        _formatter.reset(token)


_INTERNAL_FILE_PREFIXES = (f"{Path(__file__).parent}{os.sep}", contextlib.__file__.removesuffix(".py"))
"""A warning is attributed to the first caller outside these."""
_warning_messages: ContextVar[list[str] | None] = ContextVar("warning_messages", default=None)


def emit_warning(message: str) -> None:
    """Report a fact that affects a result: to the enclosing `collect_warnings`, or else as a UserWarning."""
    if (messages := _warning_messages.get()) is not None:
        messages.append(message)
    else:
        warnings.warn(message, skip_file_prefixes=_INTERNAL_FILE_PREFIXES)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield the list to which `emit_warning` appends within the block."""
    messages: list[str] = []
    token = _warning_messages.set(messages)
    try:
        yield messages
    finally:
        _warning_messages.reset(token)


def make_parameter_error(key: str, value: object, cause: str, expected: str) -> ParameterError:
    """Return the error `<key>=<value> <cause>; it must be <expected>`."""
    message = f"{format_parameter(key, value)} {cause}; it must be {expected}"
    return ParameterError(message, format_parameter(key), value, expected)


def make_unknown_choice_error(kind: str, value: object, choices: Iterable[str]) -> ParameterError:
    """Return the error for a `value` that is not in `choices`, which suggests the closest choice."""
    options = sorted(choices)
    matches = get_close_matches(str(value).lower().rpartition(".")[2], options, n=1, cutoff=0.5)
    hint = f"; did you mean '{matches[0]}'?" if matches else "."
    name, expected = format_parameter(kind), ", ".join(options) or "none"
    return ParameterError(f"unknown {name} '{value}'{hint} Choices: {expected}", name, value, expected)


def format_truncated_list(items: Sequence[object], max_count: int = 5) -> str:
    """Join the first `max_count` items, followed by the number of the others."""
    text = ", ".join(str(item) for item in items[:max_count])
    return text if len(items) <= max_count else f"{text} and {len(items) - max_count:,} more"


def format_exception(error: BaseException) -> str:
    """Return the message of a library's exception, shortened to fit within one line."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return " ".join(text.split())[:200].rstrip(".") or type(error).__name__


def format_user_error(error: Exception) -> str | None:
    """Return one line for an error caused by the input or the machine, or None for a bug."""
    if isinstance(error, InputError):
        return " ".join(str(error).splitlines())
    cause = format_exception(error)
    if isinstance(error, MemoryError):
        return f"out of memory ({cause}); lower ranking.depth or rerank.k, or use fewer items"
    if isinstance(error, OSError) and error.errno:
        return f"{error.filename or 'a file'}: {cause}; check the path, its permissions and the disk"
    return None
