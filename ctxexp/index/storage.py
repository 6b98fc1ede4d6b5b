"""The directory of a saved index: a JSON manifest, and raw arrays that are named by their checksums.

A save writes the arrays, replaces the manifest in one rename, and then deletes the arrays of the old one.
"""

import json
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ctxexp.errors import InputError
from ctxexp.utils.filesystem import hash_arrays, hash_json, write_atomically
from ctxexp.utils.locking import acquire_lock
from ctxexp.utils.parallel import map_parallel

FORMAT_VERSION = 1
MANIFEST_NAME = "ctxexp-index.json"
LOCK_NAME = "ctxexp-index.lock"
DATA_FILE_PATTERN = re.compile(r"ctxexp-[0-9a-f]{32}\.bin|\.[0-9a-f]{32}\.(bin|json)")
"""The names of arrays, and of the temporary files that a killed save leaves."""

type ArrayEntry = dict[str, Any]
"""The `checksum`, `dtype` and `shape` of an array in the manifest."""


def check_destination(directory: Path) -> None:
    """Raise InputError unless `directory` is absent, empty, an index, or what a killed save has left."""
    if not directory.exists() or (directory / MANIFEST_NAME).is_file():
        return
    if not directory.is_dir():
        raise InputError(f"{directory}: this is a file, and an index is a directory; choose another path")
    for path in directory.iterdir():
        if path.name != LOCK_NAME and not DATA_FILE_PATTERN.fullmatch(path.name):
            raise InputError(
                f"{directory}: this directory is not an index, and contains {path.name!r}; "
                "choose a new or empty directory"
            )


def save_tree(directory: Path, tree: dict[str, Any]) -> None:
    """Store `tree`, of JSON values and arrays, in `directory`."""
    check_destination(directory)
    directory.mkdir(parents=True, exist_ok=True)
    arrays: list[np.ndarray] = []

    def register_array(array: np.ndarray) -> dict[str, int]:
        arrays.append(array)
        return {"array": len(arrays) - 1}

    content: dict[str, Any] = {
        "tree": _map_leaves(tree, lambda value: isinstance(value, np.ndarray), register_array)
    }
    with acquire_lock(directory / LOCK_NAME, f"another save to {directory}"):
        content["arrays"] = list(map_parallel(lambda array: _write_array(directory, array), arrays))
        _sync_directory(directory)
        manifest = {"version": FORMAT_VERSION, "checksum": hash_json(content), "content": content}
        with write_atomically(directory / MANIFEST_NAME, durable=True) as temporary_path:
            temporary_path.write_text(json.dumps(manifest, separators=(",", ":")), encoding="ascii")
        _sync_directory(directory)
        current_paths = {_get_array_path(directory, entry) for entry in content["arrays"]}
        for path in set(directory.iterdir()) - current_paths:
            if DATA_FILE_PATTERN.fullmatch(path.name):
                with suppress(OSError):  # Windows cannot delete a mapped file; a later save does
                    path.unlink()


def load_tree(directory: Path) -> dict[str, Any]:
    """Return the tree in `directory`, with its arrays memory-mapped and verified."""
    content = _read_manifest(directory)
    try:
        arrays = list(map_parallel(lambda entry: _map_array(directory, entry), content["arrays"]))
    except InputError:
        if _read_manifest(directory) == content:
            raise
        return load_tree(directory)  # a concurrent save has replaced the index

    def is_reference(value: Any) -> bool:
        return isinstance(value, dict) and value.keys() == {"array"}

    return _map_leaves(content["tree"], is_reference, lambda reference: arrays[reference["array"]])


def _map_leaves(value: Any, is_leaf: Callable[[Any], bool], convert: Callable[[Any], Any]) -> Any:
    """Return the tree `value` with `convert` applied to the nodes that satisfy `is_leaf`."""
    if is_leaf(value):
        return convert(value)
    if isinstance(value, dict):
        return {key: _map_leaves(child, is_leaf, convert) for key, child in value.items()}
    return [_map_leaves(child, is_leaf, convert) for child in value] if isinstance(value, list) else value


def _read_manifest(directory: Path) -> dict[str, Any]:
    """Return the verified content of the manifest."""
    path = directory / MANIFEST_NAME
    if not path.is_file():
        cause = f"it has no {MANIFEST_NAME}" if directory.exists() else "it does not exist"
        raise InputError(f"{directory}: not an index, since {cause}; check the path, or build the index")
    try:
        manifest = json.loads(path.read_bytes())
        version, is_intact = manifest["version"], manifest["checksum"] == hash_json(manifest["content"])
    except (ValueError, KeyError, TypeError) as error:
        raise _make_damage_error(path, "it is not a valid manifest") from error
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path}: the format version is {version!r}, and this release reads version {FORMAT_VERSION}; "
            "upgrade ctxexp, or build the index again"
        )
    if not is_intact:
        raise _make_damage_error(path, "its checksum differs")
    return manifest["content"]


def _get_array_path(directory: Path, entry: ArrayEntry) -> Path:
    return directory / f"ctxexp-{entry['checksum']}.bin"


def _write_array(directory: Path, array: np.ndarray) -> ArrayEntry:
    """Write `array`, unless it is empty or an earlier save has left an intact file of it."""
    entry = {"checksum": hash_arrays(array), "dtype": array.dtype.str, "shape": list(array.shape)}
    try:
        _map_array(directory, entry)
    except InputError:
        with write_atomically(_get_array_path(directory, entry), durable=True) as temporary_path:
            temporary_path.write_bytes(np.ascontiguousarray(array).data)
    return entry


def _map_array(directory: Path, entry: ArrayEntry) -> np.ndarray:
    path, dtype, shape = _get_array_path(directory, entry), np.dtype(entry["dtype"]), tuple(entry["shape"])
    if dtype.kind not in "biuf":
        raise _make_damage_error(directory / MANIFEST_NAME, f"it declares an array of type {dtype}")
    if not (expected_bytes := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    try:
        if (byte_count := path.stat().st_size) != expected_bytes:
            raise _make_damage_error(path, f"it has {byte_count:,} bytes, not {expected_bytes:,}")
        # A copy-on-write mapping has the type of an ordinary array, so kernels are not compiled again.
        array = np.asarray(np.memmap(path, dtype, "c", shape=shape))
    except FileNotFoundError as error:
        raise _make_damage_error(path, "the file is missing") from error
    if hash_arrays(array) != entry["checksum"]:
        raise _make_damage_error(path, "its checksum differs")
    return array


def _make_damage_error(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: the index is damaged ({cause}); restore it from a copy, or build it again")


def _sync_directory(directory: Path) -> None:
    """Make the renames in `directory` durable, where the system can open a directory."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
