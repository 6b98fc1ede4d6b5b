"""Content digests of image files, cached by file signature so that an unchanged file is not read again."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched

import numpy as np

from ctxexp.io.images import DIGEST_SIZE, FileSignature, compute_digest, read_signature
from ctxexp.utils.cache import Cache, CacheMissError
from ctxexp.utils.parallel import map_parallel
from ctxexp.utils.progress import track_progress

STAGE = "digests"
"""Each entry is uint8 [file_count, 2, DIGEST_SIZE]: the hashes of a file's signature and content."""
MAX_ENTRY_COUNT = 32
"""Beyond this number, the entries are merged into one."""
FILES_PER_TASK = 64
SECOND = 10**9


def load_digests(cache: Cache, paths: Sequence[str]) -> dict[str, bytes]:
    """Return the content digest of each of `paths`, reading only the files with a new signature."""
    start_time = time.time_ns()
    signatures = {path: read_signature(path) for path in dict.fromkeys(paths)}
    keys = {path: _hash_signature(signature) for path, signature in signatures.items()}
    records = _load_records(cache)
    prefixes = np.frombuffer(b"".join(keys.values()), np.uint64)[:: DIGEST_SIZE // 8]
    candidates = records[np.isin(records.view(np.uint64)[:, 0, 0], prefixes)]
    known_digests = dict(candidates.view(f"V{DIGEST_SIZE}").reshape(-1, 2).tolist())
    digests = {path: known_digests[key] for path, key in keys.items() if key in known_digests}

    if new_paths := [path for path in keys if path not in digests]:
        with track_progress("hashing", len(new_paths), "images") as report_progress:
            for task_digests in map_parallel(
                _compute_digests, batched(new_paths, FILES_PER_TASK, strict=False)
            ):
                digests |= task_digests
                report_progress(len(task_digests))
        stable_paths = [path for path in new_paths if _is_stable(signatures[path], start_time)]
        content = b"".join(keys[path] + digests[path] for path in stable_paths)
        with suppress(OSError):  # a read-only cache still serves features
            _save_records(cache, np.frombuffer(content, np.uint8).reshape(-1, 2, DIGEST_SIZE))
    return digests


def clear_digests(cache: Cache) -> None:
    """Remove all cached digests."""
    for entry in cache.list_entries(STAGE):
        entry.remove()


def _compute_digests(paths: Sequence[str]) -> dict[str, bytes]:
    return {path: compute_digest(path) for path in paths}


def _hash_signature(signature: FileSignature) -> bytes:
    return hashlib.sha256(ascii(tuple(signature)).encode()).digest()[:DIGEST_SIZE]


def _is_stable(signature: FileSignature, read_time: int) -> bool:
    """Return whether a write after `read_time` would get a later timestamp, given the clock's resolution."""
    resolution = SECOND // 20 if signature.change_time % SECOND else 2 * SECOND
    return signature.change_time < read_time - resolution


def _load_records(cache: Cache) -> np.ndarray:
    entries, arrays = cache.list_entries(STAGE), [np.empty((0, 2, DIGEST_SIZE), np.uint8)]
    for entry in entries:
        with suppress(CacheMissError):
            arrays.append(np.array(entry.load()[0]))
    records = np.concatenate(arrays)
    if len(entries) > MAX_ENTRY_COUNT:
        with suppress(OSError):
            merged_key = _save_records(cache, records)
            for entry in entries:
                if entry.key != merged_key:
                    entry.remove()
    return records


def _save_records(cache: Cache, records: np.ndarray) -> str:
    entry = cache.get_entry(STAGE, {"content": hashlib.sha256(records.tobytes()).hexdigest()})
    if len(records):
        entry.save(records, {})
    return entry.key
