"""Nearest-neighbor search among `auto`'s points: scan the nearest k-means cells, then follow neighbor lists.

A `CellIndex` is immutable. Added points form a second segment, so an addition does not copy the fitted one.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import compute_locality_order, map_rows, split_rows
from ctxexp.kernels.pairs import compute_negative_squared_distances
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import (
    PADDING_KEY,
    argsort_descending,
    pack_sort_key,
    partition_smallest,
    unpack_scores,
)
from ctxexp.kernels.sparse import build_csr_matrix
from ctxexp.neighbors.inner_product import search_block_by_inner_product
from ctxexp.utils.parallel import limit_blas_threads, map_parallel

MAX_EXACT_ITEMS = 2048
"""A gallery of up to this many items has a single cell, so its search is exact."""
MIN_SCAN_SIZE = 1024
"""A search scans at least this many items."""
MIN_PROBE_COUNT = 4
"""A search scans at least this many cells."""
MIN_SCAN_FRACTION = 0.005
"""A search scans at least this fraction of the gallery."""
SCAN_FACTOR = 4
"""A search scans at least this many items for each one that it returns."""
TRAINING_POINTS_PER_CELL = 32
TRAINING_ITERATIONS = 5

_SCANNED, _EXPANDED = 1, 2


class PointSegment(NamedTuple):
    """The points of a consecutive range of items. Ids are those of the whole gallery."""

    points: np.ndarray
    """float32 [m, q]."""
    cell_indptr: np.ndarray
    """int64 [cell_count + 1]: cell c contains `cell_members[cell_indptr[c] : cell_indptr[c + 1]]`."""
    cell_members: np.ndarray
    """int32 [m]."""
    neighbor_ids: np.ndarray
    """int32 [m, w]: the nearest other items."""
    neighbor_distances: np.ndarray
    """float32 [m, w]: their squared distances, in increasing order."""


@dataclass(frozen=True)
class CellIndex:
    """The fitted and the added points, in k-means cells and with their neighbor lists."""

    centroids: np.ndarray
    """float32 [q, cell_count], one column for each cell."""
    fitted: PointSegment
    added: PointSegment

    @staticmethod
    def fit(points: np.ndarray, lists: np.ndarray) -> CellIndex:
        """Index `points` [n, q]. `lists` [n, w + 1] contains each item, followed by its nearest neighbors."""
        neighbor_ids = np.ascontiguousarray(lists[:, 1:])
        distances = map_rows(
            lambda rows: _compute_sorted_distances(points, rows, neighbor_ids[rows]),
            compute_locality_order(lists),
            neighbor_ids.shape[1],
            np.float32,
        )
        centroids = _train_centroids(points)
        cells, cell_count = _assign_cells(points, centroids), len(centroids)
        return CellIndex(
            np.ascontiguousarray(centroids.T),
            PointSegment(points, *_group_by_cell(cells, cell_count), neighbor_ids, distances),
            PointSegment(points[:0], *_group_by_cell(cells[:0], cell_count), neighbor_ids[:0], distances[:0]),
        )

    def search(self, points: np.ndarray, k: int, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids and the squared distances [m, k] of the nearest items, on the calling thread.

        Args:
            points: The queries' points [m, q].
            k: The number of neighbors, at most the number of items in `mask`.
            mask: bool [n], the items that can be returned.
        """
        scan_size = max(MIN_SCAN_SIZE, SCAN_FACTOR * k, int(MIN_SCAN_FRACTION * len(mask)))
        states = get_scratch_buffer("cell states", len(mask), np.uint8)
        queue = get_scratch_buffer("cell queue", len(mask), np.uint32)
        keys = _search_cells(
            points, self._sort_cells(points), self.fitted, self.added, mask, k, scan_size, states, queue
        )
        keys.sort(axis=1)
        return keys.astype(np.int32), -unpack_scores(keys)

    def compute_reverse_ranks(self, ids: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Return the rank [m, w] that a point at each of `distances` takes among the neighbors of `ids`."""
        return _rank_distances(self.fitted.neighbor_distances, self.added.neighbor_distances, ids, distances)

    def add_points(self, points: np.ndarray, mask: np.ndarray) -> CellIndex:
        """Return the index with `points` [m, q] appended. Their neighbors are among the items in `mask`.

        The new items enter the neighbor lists of other added items, but not those of fitted items.
        """
        added, fitted_count = self.added, len(self.fitted.points)
        cell_count, width = self.centroids.shape[1], added.neighbor_ids.shape[1]
        new_ids = np.arange(len(mask) - len(points), len(mask), dtype=np.int32)
        cells = np.empty(len(mask) - fitted_count, np.int32)
        cells[added.cell_members - fitted_count] = np.repeat(
            np.arange(cell_count), np.diff(added.cell_indptr)
        )
        cells[new_ids - fitted_count] = _assign_cells(points, np.ascontiguousarray(self.centroids.T))
        # Until its search, a new item's neighbor list contains only the item, at an infinite distance.
        extended = PointSegment(
            np.vstack([added.points, points]),
            *_group_by_cell(cells, cell_count, fitted_count),
            np.vstack([added.neighbor_ids, np.repeat(new_ids[:, None], width, axis=1)]),
            np.vstack([added.neighbor_distances, np.full((len(points), width), np.inf, np.float32)]),
        )
        index, k = replace(self, added=extended), min(width + 1, int(np.count_nonzero(mask)))
        distances = np.empty((len(points), k), np.float32)

        def search_block(rows: np.ndarray) -> np.ndarray:
            block_ids, distances[rows] = index.search(points[rows], k, mask)
            return block_ids

        _insert_neighbors(extended, fitted_count, new_ids, map_rows(search_block, len(points), k), distances)
        return index

    def _sort_cells(self, points: np.ndarray) -> np.ndarray:
        return argsort_descending(compute_negative_squared_distances(points, self.centroids))


def _train_centroids(points: np.ndarray) -> np.ndarray:
    """Return [cell_count, q] by Lloyd's algorithm on a sample. A small gallery has a single cell."""
    if len(points) <= MAX_EXACT_ITEMS:
        return points[:1].copy()
    cell_count = round(2 * math.sqrt(len(points)))
    sample = points[
        np.random.default_rng(0).permutation(len(points))[: TRAINING_POINTS_PER_CELL * cell_count]
    ]
    centroids = sample[:cell_count].copy()
    for _ in range(TRAINING_ITERATIONS):
        indptr, members = _group_by_cell(_assign_cells(sample, centroids), cell_count)
        cell_sizes = np.diff(indptr)
        sums = build_csr_matrix(cell_sizes, members, np.ones(len(sample), np.float32), len(sample)) @ sample
        np.divide(sums, cell_sizes[:, None], out=centroids, where=cell_sizes[:, None] > 0)
    return centroids


@limit_blas_threads()
def _assign_cells(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return the index [m] of each point's nearest row of `centroids`."""
    if len(centroids) == 1:
        return np.zeros(len(points), np.int32)
    half_norms = np.einsum("ij,ij->i", centroids, centroids) / 2

    def assign_block(rows: np.ndarray) -> np.ndarray:
        return search_block_by_inner_product(points[rows], centroids, 1, half_norms).lists

    return np.concatenate(list(map_parallel(assign_block, split_rows(len(points), 512)))).ravel()


def _group_by_cell(cells: np.ndarray, cell_count: int, first_id: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return `cell_indptr` and `cell_members` for the consecutive items from `first_id`."""
    indptr = np.concatenate([[0], np.cumsum(np.bincount(cells, minlength=cell_count))])
    return indptr, (first_id + np.argsort(cells, kind="stable")).astype(np.int32)


# Reassociation lets LLVM vectorize the sum. The order of operations is still the same for every pair.
@kernel(fastmath={"reassoc", "contract"})
def _compute_squared_distance(left: np.ndarray, i: np.uint32, right: np.ndarray, j: np.uint32) -> np.float32:
    total = np.float32(0)
    for dimension in range(left.shape[1]):
        difference = left[i, dimension] - right[j, dimension]
        total += difference * difference
    return total


def _compute_sorted_distances(points: np.ndarray, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return np.sort(_compute_listed_distances(points, rows, ids), axis=1)


@kernel
def _compute_listed_distances(points: np.ndarray, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
    distances = np.empty(ids.shape, np.float32)
    for i in range(len(rows)):
        for r in range(ids.shape[1]):
            distances[i, r] = _compute_squared_distance(
                points, np.uint32(rows[i]), points, np.uint32(ids[i, r])
            )
    return distances


@kernel
def _search_cells(
    queries: np.ndarray,
    cell_orders: np.ndarray,
    fitted: PointSegment,
    added: PointSegment,
    mask: np.ndarray,
    k: int,
    scan_size: int,
    states: np.ndarray,
    queue: np.ndarray,
) -> np.ndarray:
    """Return the unsorted keys [m, k] of the nearest items. `states` is zero on entry and on exit."""
    result, keys = np.empty((len(queries), k), np.int64), np.empty(2 * k + 1, np.int64)
    fitted_points, added_points, fitted_count = fitted.points, added.points, len(fitted.points)
    for i in range(len(queries)):
        queue_length = 0
        for probe_index, cell in enumerate(cell_orders[i]):
            if probe_index >= MIN_PROBE_COUNT and queue_length >= scan_size:
                break
            for segment in (fitted, added):
                members = segment.cell_members[segment.cell_indptr[cell] : segment.cell_indptr[cell + 1]]
                queue_length = _append_unseen_ids(members, mask, states, queue, queue_length)
        scored_count, key_count, threshold = 0, 0, PADDING_KEY
        while scored_count < queue_length:
            for j in queue[scored_count:queue_length]:
                if j < fitted_count:
                    distance = _compute_squared_distance(queries, np.uint32(i), fitted_points, j)
                else:
                    distance = _compute_squared_distance(
                        queries, np.uint32(i), added_points, np.uint32(j - fitted_count)
                    )
                keys[key_count] = pack_sort_key(np.float32(-distance).view(np.int32), np.int64(j))
                key_count += keys[key_count] < threshold
                if key_count == len(keys):
                    partition_smallest(keys, key_count, k)
                    key_count, threshold = k, keys[k - 1]
            partition_smallest(keys, key_count, k)
            scored_count, key_count, threshold = queue_length, k, keys[k - 1]
            for key in keys[:k]:
                j = np.uint32(key)
                if states[j] != _EXPANDED:
                    states[j] = _EXPANDED
                    ids = fitted.neighbor_ids[j] if j < fitted_count else added.neighbor_ids[j - fitted_count]
                    queue_length = _append_unseen_ids(ids, mask, states, queue, queue_length)
        for r in range(k):
            result[i, r] = keys[r]
        for j in queue[:queue_length]:
            states[j] = 0
    return result


@kernel
def _append_unseen_ids(
    ids: np.ndarray, mask: np.ndarray, states: np.ndarray, queue: np.ndarray, queue_length: int
) -> int:
    for item_id in ids:
        j = np.uint32(item_id)
        if mask[j] and not states[j]:
            queue[queue_length], states[j] = j, _SCANNED
            queue_length += 1
    return queue_length


@kernel
def _rank_distances(
    fitted_distances: np.ndarray, added_distances: np.ndarray, ids: np.ndarray, distances: np.ndarray
) -> np.ndarray:
    ranks, fitted_count = np.ones(ids.shape, np.float32), len(fitted_distances)
    for i in range(len(ids)):
        for r in range(ids.shape[1]):
            j = ids[i, r]
            for distance in fitted_distances[j] if j < fitted_count else added_distances[j - fitted_count]:
                ranks[i, r] += distance < distances[i, r]
    return ranks


@kernel
def _insert_neighbors(
    added: PointSegment, fitted_count: int, new_ids: np.ndarray, ids: np.ndarray, distances: np.ndarray
) -> None:
    """Write the new items' neighbor lists, and insert each new item into those of earlier added items."""
    for i, new_id in enumerate(new_ids):
        for r, j in enumerate(ids[i]):
            if j != new_id:
                _insert_neighbor(added, new_id - fitted_count, j, distances[i, r])
            if fitted_count <= j < new_ids[0]:
                _insert_neighbor(added, j - fitted_count, new_id, distances[i, r])


@kernel
def _insert_neighbor(segment: PointSegment, row: int, neighbor_id: int, distance: float) -> None:
    ids, distances = segment.neighbor_ids[row], segment.neighbor_distances[row]
    position = len(ids)
    while position and distances[position - 1] > distance:
        position -= 1
        if position + 1 < len(ids):
            ids[position + 1], distances[position + 1] = ids[position], distances[position]
    if position < len(ids):
        ids[position], distances[position] = neighbor_id, distance
