"""Exact lists of a gallery against itself, from one triangle of its Gram matrix.

A product serves both of its items only if all lists are collected at once, and keeping every score would take
n² memory. So a sample of the columns gives each item a threshold that somewhat more than `depth` scores pass,
and only those are kept. The few items whose threshold is too high or too low must be searched again.
"""

import threading
from itertools import batched, combinations_with_replacement

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.bits import count_trailing_zeros
from ctxexp.kernels.sorting import pack_sort_key
from ctxexp.utils.parallel import map_parallel, run_parallel
from ctxexp.utils.progress import track_progress

TILE_SIZE = 1024
MAX_TILES_PER_TASK = 16
"""Scheduling a task holds the GIL, so a large gallery gets several tiles in each."""
SAMPLE_STRIDE = 16
"""The sample contains one item in this many."""


def should_use_symmetric_search(item_count: int, dimension_count: int, depth: int) -> bool:
    """Return whether computing one triangle of the Gram matrix is faster than a full search."""
    return dimension_count >= 64 and item_count >= max(4 * TILE_SIZE, 4 * depth)


def search_symmetric_knn(points: np.ndarray, half_norms: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """Fill `lists` [n, depth] by Euclidean distance, and return the rows that are not valid."""
    item_count, depth = lists.shape
    # The number of true neighbors in the sample is about Poisson. These margins miss under 1% of the rows.
    sample_rank = int(depth / SAMPLE_STRIDE + 2.5 * (depth / SAMPLE_STRIDE) ** 0.5) + 2
    capacity = int(SAMPLE_STRIDE * (sample_rank + 3.5 * sample_rank**0.5))
    thresholds = _estimate_thresholds(points, half_norms, sample_rank)
    keys, key_counts = np.empty((item_count, capacity), np.int64), np.zeros(item_count, np.int64)
    locks = {start: threading.Lock() for start in range(0, item_count, TILE_SIZE)}

    def process_tiles(corners: tuple[tuple[int, int], ...]) -> int:
        for top, left in corners:
            tile = points[top : top + TILE_SIZE] @ points[left : left + TILE_SIZE].T
            for start in {top, left}:
                with locks[start]:
                    _collect_keys(tile, top, left, start == top, half_norms, thresholds, keys, key_counts)
        return len(corners)

    def sort_keys(start: int) -> None:
        block = keys[start : start + 64]
        block[np.arange(capacity) >= key_counts[start : start + 64, None]] = np.iinfo(np.int64).max
        block.sort(axis=1)
        lists[start : start + 64] = block[:, :depth].astype(np.int32)

    # Along a diagonal, the tiles that run at the same time rarely need the same lock.
    corners = sorted(combinations_with_replacement(locks, 2), key=lambda corner: corner[1] - corner[0])
    with track_progress("ranking", len(corners), "blocks") as advance_progress:
        tiles_per_task = min(1 + len(corners) // 1024, MAX_TILES_PER_TASK)
        for tile_count in map_parallel(process_tiles, batched(corners, tiles_per_task, strict=False)):
            advance_progress(tile_count)
    run_parallel(sort_keys, range(0, item_count, 64))
    return np.flatnonzero((key_counts < depth) | (key_counts > capacity))


def _estimate_thresholds(points: np.ndarray, half_norms: np.ndarray, sample_rank: int) -> np.ndarray:
    """Return each item's score at `sample_rank` among a sample of the items."""
    ids = np.random.default_rng(0).choice(len(points), len(points) // SAMPLE_STRIDE, replace=False)
    sample, sample_half_norms = points[ids], half_norms[ids]

    def estimate_block(start: int) -> np.ndarray:
        scores = points[start : start + 256] @ sample.T - sample_half_norms
        return np.partition(scores, -sample_rank, axis=1)[:, -sample_rank].copy()

    return np.concatenate(list(map_parallel(estimate_block, range(0, len(points), 256))))


@kernel
def _collect_keys(
    tile: np.ndarray,
    top: int,
    left: int,
    for_rows: bool,
    half_norms: np.ndarray,
    thresholds: np.ndarray,
    keys: np.ndarray,
    key_counts: np.ndarray,
) -> None:
    """Append the passing scores to the keys of the tile's rows or columns. Overflow is only counted."""
    passes = np.zeros(-(-tile.shape[1] // 64) * 64, np.uint8)
    bit_groups = passes.view(np.uint64).reshape(-1, 8)
    column_half_norms, column_thresholds = half_norms[left:], thresholds[left:]
    for i in range(len(tile)):
        row, half_norm, threshold = tile[i], half_norms[top + i], thresholds[top + i]
        if for_rows:
            for j in range(len(row)):
                passes[j] = row[j] - column_half_norms[j] >= threshold
        else:
            for j in range(len(row)):
                passes[j] = row[j] - half_norm >= column_thresholds[j]
        for group in range(len(bit_groups)):
            bits = np.uint64(0)
            for w in range(8):  # bit 8b + w stands for byte b of word w, which is column 8w + b
                bits |= bit_groups[group, w] << np.uint64(w)
            while bits:
                bit, bits = np.int64(count_trailing_zeros(bits)), bits & bits - np.uint64(1)
                column = 64 * group + 8 * (bit & 7) + (bit >> 3)
                query, neighbor = (top + i, left + column) if for_rows else (left + column, top + i)
                if key_counts[query] < keys.shape[1]:
                    score = np.float32(row[column] - half_norms[neighbor])
                    keys[query, key_counts[query]] = pack_sort_key(score.view(np.int32), neighbor)
                key_counts[query] += 1
