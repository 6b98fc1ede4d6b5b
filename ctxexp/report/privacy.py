"""Removing details of the user's machine from pages and figures, which are made to be shared."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ctxexp.report.sweeps import find_swept_keys
from ctxexp.runs import Run

LOCATION_KEYS = ("out", "cache_dir", "data_dir", "hydra")
"""Config keys that state where a run was executed, and not what it computed."""

_ROOT = r"(?:file:/+|[A-Za-z]:[\\/]+|\\\\|/(?!/))"
_PATH_START = r"""(?<![^\s'"=\[(,:;])"""
_DIRECTORY = r"""(?:[^\s\\/]+(?<![,:;]) ){0,4}[^\s\\/]+(?<![,:;'"=\[(])[\\/]+"""
"""One directory name of up to five words, with its separator."""
_DIRECTORY_PREFIX = rf"{_PATH_START}{_ROOT}(?=\S)(?:{_DIRECTORY})*"
_EMBEDDED_PATH_PREFIX = re.compile(rf"(?<=[\s:=]){_ROOT}(?:{_DIRECTORY})+")
"""Stricter than `_DIRECTORY_PREFIX`, since a directory in a relative item name can end in any character."""
_ABSOLUTE_PATH = re.compile(rf"(?:{_ROOT}|//)[^\s\\/]")
_URL = re.compile(r"""(https?://)(?:[^/\s@]*@)?([^\s?'"]*)(?:\?[^\s'"]*)?""")
_SKIPPED_FILE_NOTES = {
    r"(?s)\A(Skipped [\d,]+ unreadable) in .*: .*": r"\1 images.",
    r"(?s)\ALeft out of .*, as not images that Pillow reads: .*": "Files that are not images were left out.",
}
"""The notes in which earlier releases named skipped files, and their replacements."""


def shorten_names(names: Sequence[str]) -> list[str]:
    """Replace each absolute path in item or class `names` by its shortest unique suffix."""
    suffixes = _find_unique_suffixes(filter(_ABSOLUTE_PATH.match, names))
    return [suffixes.get(name) or _EMBEDDED_PATH_PREFIX.sub("", name) for name in names]


def redact_runs(runs: Sequence[Run]) -> list[Run]:
    """Return copies of `runs` whose records have no absolute path, URL credential or skipped file name.

    A path in the config is replaced by its shortest suffix that is unique among `runs`, so that the values
    of a swept key remain distinct. Any other path is replaced by its last component.
    """
    swept_keys = find_swept_keys(runs)
    records = [
        {
            **run.record,
            "config": _drop_locations(run.record["config"], []),
            "overrides": _drop_locations(run.record["overrides"], swept_keys),
            "notes": [_remove_file_names(note) for note in run.record["notes"]],
        }
        for run in runs
    ]
    strings = list(_iter_strings([record["config"] for record in records]))
    strings += [run.record["config"]["data_dir"] for run in runs if "data_dir" in swept_keys]
    suffixes = _find_unique_suffixes(filter(_ABSOLUTE_PATH.match, strings))
    known_paths = "|".join(map(re.escape, sorted(suffixes, key=len, reverse=True))) or "(?!)"
    pattern = re.compile(rf"{_PATH_START}(?:{known_paths})(?![\w-])|{_DIRECTORY_PREFIX}")

    def redact_text(text: str) -> str:
        return _URL.sub(r"\1\2", pattern.sub(lambda match: suffixes.get(match[0], ""), text))

    return [
        replace(run, record=_map_strings(redact_text, record))
        for run, record in zip(runs, records, strict=True)
    ]


def _remove_file_names(note: str) -> str:
    for pattern, replacement in _SKIPPED_FILE_NOTES.items():
        note = re.sub(pattern, replacement, note)
    return note


def _drop_locations(settings: Mapping[str, Any], retained_keys: Sequence[str]) -> dict[str, Any]:
    return {
        key: value
        for key, value in settings.items()
        if key in retained_keys or re.split("[./]", key)[0] not in LOCATION_KEYS
    }


def _find_unique_suffixes(paths: Iterable[str]) -> dict[str, str]:
    """Map each path to its fewest trailing components that end no other path, without the root."""
    components = {path: re.findall(r"[^\\/]+", re.sub(rf"\A{_ROOT}", "", path)) for path in paths}
    suffixes: dict[str, str] = {}
    component_count = 1
    while components:
        candidates = {path: "/".join(parts[-component_count:]) for path, parts in components.items()}
        occurrences = Counter(candidates.values())
        for path, suffix in candidates.items():
            if occurrences[suffix] == 1 or component_count >= len(components[path]):
                suffixes[path] = suffix
                del components[path]
        component_count += 1
    return suffixes


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(child)


def _map_strings(function: Callable[[str], str], value: Any) -> Any:
    """Return a copy of the JSON `value` with `function` applied to every string, keys included."""
    if isinstance(value, dict):
        return {function(key): _map_strings(function, child) for key, child in value.items()}
    if isinstance(value, list):
        return [_map_strings(function, child) for child in value]
    return function(value) if isinstance(value, str) else value
