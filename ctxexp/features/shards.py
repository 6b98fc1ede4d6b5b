"""A key-value store of feature rows, in cache entries of up to `SHARD_SIZE` rows."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ctxexp.utils.cache import Cache, CacheEntry, CacheMissError, Metadata
from ctxexp.utils.filesystem import hash_json

VERSION = 2
SHARD_SIZE = 256
MAX_PARTIAL_SHARD_COUNT = 16
"""Beyond this number, the shards that are not full are merged, so that single queries do not slow lookups."""
PREFIX_LENGTH = 6


class ShardStore:
    """The cached rows of one feature, by image key.

    A shard's request lists the keys of its rows, so a lookup reads each JSON record once, and only the arrays
    that it needs. A feature's shards share a file name prefix, so other features' records are not read.
    """

    def __init__(self, cache: Cache, identity: Mapping[str, Any], stage: str = "shards") -> None:
        self.directory = cache.root / stage
        self.feature_key = hash_json({**identity, "version": VERSION})

    def find_missing_keys(self, keys: Iterable[str]) -> set[str]:
        """Return the `keys` that no shard lists. The arrays are not verified."""
        missing_keys = set(keys)
        for entry in self._iter_entries():
            missing_keys.difference_update(_get_row_keys(entry))
        return missing_keys

    def iter_rows(self, keys: Iterable[str]) -> Iterator[tuple[list[str], np.ndarray, Metadata]]:
        """Yield the keys, rows and metadata that each intact shard has for `keys`; each key at most once."""
        remaining_keys = set(keys)
        for entry in self._iter_entries():
            if not remaining_keys:
                return
            row_indices = {
                key: index for index, key in enumerate(_get_row_keys(entry)) if key in remaining_keys
            }
            if row_indices and (value := _load_or_remove(entry)):
                remaining_keys.difference_update(row_indices)
                yield list(row_indices), value[0][list(row_indices.values())], value[1]

    def save_rows(self, keys: Sequence[str], rows: np.ndarray, metadata: Metadata) -> set[str]:
        """Store a row for each of `keys`, and return the keys of the entries written."""
        entry_keys = set()
        for start in range(0, len(keys), SHARD_SIZE):
            row_keys = " ".join(keys[start : start + SHARD_SIZE])
            entry = self._make_entry({"feature": self.feature_key, "rows": row_keys})
            entry.save(rows[start : start + SHARD_SIZE], metadata)
            entry_keys.add(entry.key)
        return entry_keys

    def merge_partial_shards(self) -> None:
        """Merge the shards that are not full, if there are more than `MAX_PARTIAL_SHARD_COUNT`."""
        entries = [entry for entry in self._iter_entries() if len(_get_row_keys(entry)) < SHARD_SIZE]
        for start in range(0, len(entries) - MAX_PARTIAL_SHARD_COUNT, SHARD_SIZE):
            self._merge_entries(entries[start : start + SHARD_SIZE])

    def _merge_entries(self, entries: Sequence[CacheEntry]) -> None:
        rows_by_key: dict[str, np.ndarray] = {}
        for entry in entries:
            if value := _load_or_remove(entry):
                rows_by_key |= zip(_get_row_keys(entry), np.array(value[0]), strict=True)
                metadata = value[1]
        if rows_by_key:
            merged_keys = self.save_rows(list(rows_by_key), np.array(list(rows_by_key.values())), metadata)
            for entry in entries:
                if entry.key not in merged_keys:
                    entry.remove()

    def _make_entry(self, request: Mapping[str, Any]) -> CacheEntry:
        name = self.feature_key[:PREFIX_LENGTH] + hash_json(request)[PREFIX_LENGTH:]
        return CacheEntry(self.directory / f"{name}.npy", request)

    def _iter_entries(self) -> Iterator[CacheEntry]:
        """Yield the shards whose request matches their file name, which is its hash."""
        for path in sorted(self.directory.glob(f"{self.feature_key[:PREFIX_LENGTH]}*.npy")):
            try:
                entry = self._make_entry(json.loads(path.with_suffix(".json").read_bytes())["request"])
            except OSError, ValueError, KeyError, TypeError:
                continue
            if entry.path == path and entry.request["feature"] == self.feature_key:
                yield entry


def _get_row_keys(entry: CacheEntry) -> list[str]:
    return entry.request["rows"].split()


def _load_or_remove(entry: CacheEntry) -> tuple[np.ndarray, Metadata] | None:
    try:
        return entry.load()
    except CacheMissError:
        with suppress(OSError):
            entry.remove()
        return None
