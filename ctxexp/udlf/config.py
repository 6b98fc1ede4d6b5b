"""The parser of UDLF's config.ini. An absent key has UDLF's default, and an error names its line."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ctxexp.errors import InputError, format_exception
from ctxexp.udlf.defaults import GENERAL, METHODS
from ctxexp.udlf.files import read_text
from ctxexp.udlf.translate import format_value

CHOICES: dict[str, Collection[str]] = {
    "UDL_TASK": ("UDL", "FUSION"),
    "UDL_METHOD": METHODS,
    "INPUT_FILE_FORMAT": ("AUTO", "MATRIX", "RK"),
    "INPUT_MATRIX_TYPE": ("DIST", "SIM"),
    "INPUT_RK_FORMAT": ("NUM", "STR"),
    "MATRIX_TO_RK_SORTING": ("HEAP", "INSERTION"),
    "OUTPUT_FILE_FORMAT": ("RK", "MATRIX"),
    "OUTPUT_MATRIX_TYPE": ("DIST", "SIM"),
    "OUTPUT_RK_FORMAT": ("NUM", "STR", "HTML", "ALL"),
    "PARAM_BFSTREE_CORRELATION_METRIC": ("RBO",),
    "PARAM_CORGRAPH_CORRELATION": ("PEARSON", "RBO"),
    "PARAM_RLSIM_METRIC": (
        *("INTERSECTION", "RBO", "JACCARD", "JACCARD_K"),
        *("KENDALL_TAU", "KENDALL_TAU_W", "SPEARMAN", "GOODMAN"),
    ),
}

DEFAULTS = GENERAL | {
    f"PARAM_{name}_{key}": value for name in METHODS for key, value in METHODS[name].items()
}

_FUSION_FILE_KEY = re.compile(r"INPUT_FILES_FUSION_\d+")
_INTEGER_PATTERN = r"\+?[0-9]{1,18}"
_VALUE_SYNTAX: dict[type, tuple[str, str, Any]] = {
    bool: (r"(?i)TRUE|FALSE", "TRUE or FALSE", lambda text: text.upper() == "TRUE"),
    int: (_INTEGER_PATTERN, "a non-negative integer", int),
    float: (r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", "a number", float),
    tuple: (
        f"{_INTEGER_PATTERN}(,{_INTEGER_PATTERN})*,?",
        "integers separated by commas",
        lambda text: tuple(sorted({int(part) for part in text.split(",") if part})),
    ),
    str: (r"[^\x00]*", "a string without null characters", str),
}
"""For each value type: its pattern, its description in errors and its parser."""


class Config:
    """A parsed config file. `config[key]` is the validated value, of the type of the key's default."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.warnings: list[str] = []
        self._entries: dict[str, tuple[int, str]] = {}
        """The line number and the unparsed value of each key in the file."""
        try:
            text = read_text(path)
        except OSError as error:
            raise InputError(
                f"{path}: {format_exception(error)}; give the path of a UDLF config file"
            ) from error
        for line_number, line in enumerate(text.split("\n"), 1):
            self._parse_line(line_number, re.sub(r"[ \t]", "", line.partition("#")[0]))
        self.require_key("SIZE_DATASET")
        for key in GENERAL:
            self[key]  # raises for an invalid value, even if this run does not use the key

    def __getitem__(self, key: str) -> Any:
        if key not in self._entries:
            return DEFAULTS[key]
        text = self.get_text(key)
        if key in CHOICES and text not in CHOICES[key]:
            choices = CHOICES[key]
            raise self.make_error(key, f"it must be one of {', '.join(choices)}{_format_hint(text, choices)}")
        pattern, expected, parse_value = _VALUE_SYNTAX[type(DEFAULTS.get(key, ""))]
        if not re.fullmatch(pattern, text):
            raise self.make_error(key, f"it must be {expected}")
        return parse_value(text)

    def require_key(self, key: str) -> str:
        """Return `key`, or raise `InputError` if the file does not set it."""
        if key not in self._entries:
            raise InputError(f"{self.path}: {key} is missing, and has no default; add it")
        return key

    def get_text(self, key: str) -> str:
        """Return the unparsed value of `key`, or its formatted default."""
        return self._entries[key][1] if key in self._entries else format_value(DEFAULTS[key])

    def get_file_format(self, direction: str) -> str:
        """Return the format of `direction`, INPUT or OUTPUT, such as "RK NUM", "MATRIX SIM" or "AUTO"."""
        file_format = self[f"{direction}_FILE_FORMAT"]
        subformat_key = {"RK": f"{direction}_RK_FORMAT", "MATRIX": f"{direction}_MATRIX_TYPE"}.get(
            file_format
        )
        return f"{file_format} {self[subformat_key]}" if subformat_key else file_format

    def make_error(self, key: str, cause: str) -> InputError:
        """Return an error that names the file, the line, `key` and its value, followed by `cause`."""
        if key not in self._entries:
            return InputError(f"{self.path}: {key} = {self.get_text(key)} by default: {cause}")
        return InputError(f"{self.path}, line {self._entries[key][0]}: {key} = {self.get_text(key)}: {cause}")

    @contextmanager
    def annotate_errors(self, key: str) -> Iterator[None]:
        """Prefix any `InputError` or `OSError` in the block with the line of `key`."""
        try:
            yield
        except InputError as error:
            text = self.get_text(key)
            cause = str(error).removeprefix(f"{text}: ").replace(f"{key} = {text} ", "it ", 1)
            raise self.make_error(key, cause) from error
        except OSError as error:
            cause = f"{format_exception(error)}; check the path, its permissions and the disk"
            raise self.make_error(key, cause) from error

    def _parse_line(self, line_number: int, line: str) -> None:
        key, separator, value = line.partition("=")
        if separator and (key in DEFAULTS or _FUSION_FILE_KEY.fullmatch(key)):
            self._entries[key] = line_number, value
        elif line:
            self.warnings.append(
                f"{self.path}, line {line_number} is ignored: unknown key{_format_hint(key, DEFAULTS)}"
            )


def _format_hint(text: str, choices: Collection[str]) -> str:
    matches = get_close_matches(text.upper(), choices, n=1)
    return f"; did you mean {matches[0]}?" if matches else ""
