"""A cache of arrays on disk, keyed by the hash of the request that computes them.

An entry is `<stage>/<key>.npy` and `<key>.json`. The JSON file contains the request, the metadata of the
result, and a checksum of the metadata and the array. The array is written last.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ctxexp.utils.filesystem import hash_arrays, hash_json, write_atomically, write_json
from ctxexp.utils.locking import acquire_lock
from ctxexp.utils.progress import logger

STAGES = ("features", "parts", "shards", "digests", "models", "checks", "distances", "projections", "lists")

type Metadata = dict[str, Any]


class CacheMissError(LookupError):
    """The entry is absent or damaged."""


@dataclass(frozen=True)
class CacheEntry:
    """The location of one request's value, which may not exist yet."""

    path: Path
    request: Mapping[str, Any]

    @property
    def key(self) -> str:
        return self.path.stem

    def exists(self) -> bool:
        """Return whether the array file is present. Only `load` verifies it."""
        return self.path.exists()

    def load(self, allow_unverified: bool = False) -> tuple[np.ndarray, Metadata]:
        """Return the array, memory-mapped copy-on-write, and its metadata.

        Args:
            allow_unverified: Also accept an entry of format 1, which has no checksum.

        Raises:
            CacheMissError: The entry is absent or damaged.
        """
        try:
            record = json.loads(self.path.with_suffix(".json").read_bytes())
            array, metadata = np.asarray(np.load(self.path, mmap_mode="c")), record["resolved"]
            is_unverified = allow_unverified and record.keys() == {"request", "resolved"}
            if is_unverified or record["checksum"] == _compute_checksum(array, metadata):
                return array, metadata
        except MemoryError:
            raise
        except Exception as error:  # NumPy's header parser raises many types on damaged bytes
            raise CacheMissError(self.path) from error
        raise CacheMissError(self.path)

    def save(self, array: np.ndarray, metadata: Metadata) -> None:
        """Write the entry. It is on the disk before it appears."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        checksum = _compute_checksum(array, metadata)
        record = {"request": self.request, "resolved": metadata, "checksum": checksum}
        write_json(self.path.with_suffix(".json"), record, durable=True)
        with write_atomically(self.path, durable=True) as temporary_path:
            np.save(temporary_path, array)

    def get_or_compute(
        self, compute: Callable[[], tuple[np.ndarray, Metadata]]
    ) -> tuple[np.ndarray, Metadata]:
        """Load the entry, or compute and save it. Concurrent jobs wait for the first one's result."""
        with suppress(CacheMissError):
            return self.load()
        with self._acquire_lock():
            with suppress(CacheMissError):
                return self.load()
            if self.exists():
                logger.info(f"{self.path.parent.name}: the cached entry is damaged, and is computed again")
            self.save(*compute())
            return self.load()

    def _acquire_lock(self) -> AbstractContextManager[None]:
        """Exclude other jobs that compute this entry, within a block."""
        holder = f"another job that computes the same {self.path.parent.name}"
        return acquire_lock(self.path.with_suffix(".lock"), holder)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self.path.with_suffix(".json").unlink(missing_ok=True)


@dataclass(frozen=True)
class Cache:
    root: Path

    def get_entry(self, stage: str, request: Mapping[str, Any]) -> CacheEntry:
        """Return the entry for `request`, which must contain everything that changes the value."""
        return CacheEntry(self.root / stage / f"{hash_json(request)}.npy", request)

    def list_entries(self, stage: str) -> list[CacheEntry]:
        """Return the entries of `stage`. One whose request is damaged has an empty `request`."""
        paths = sorted((self.root / stage).glob("[0-9a-f]" * 20 + ".npy"))
        return [CacheEntry(path, _read_request(path)) for path in paths]


def _read_request(path: Path) -> Mapping[str, Any]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        request = json.loads(path.with_suffix(".json").read_bytes())["request"]
        if hash_json(request) == path.stem:
            return request
    return {}


def _compute_checksum(array: np.ndarray, metadata: Metadata) -> str:
    # The round trip gives the value that a reader gets: string keys, and lists for tuples.
    return hash_json([hash_arrays(array), json.loads(json.dumps(metadata))])
