"""The Pearson correlation between two items' distances to the neighbors of both."""

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import compute_locality_order, map_rows, split_rows
from ctxexp.kernels.overlap import build_inverted_index
from ctxexp.kernels.scratch import get_filled_buffer, get_scratch_buffer, reset_entries
from ctxexp.kernels.sparse import CsrArrays
from ctxexp.rerank.common.distances import DistanceReader, read_listed_distances, to_csr_pattern
from ctxexp.utils.parallel import limit_blas_threads, run_parallel


def compute_pearson(reader: DistanceReader, lists: np.ndarray, k: int) -> np.ndarray:
    """Return float32 [n, L]: for each listed pair (q, j), the correlation of D[q, ·] and D[j, ·], or NaN.

    It is taken over the union of both top `k`. Each of two passes reads only the block's rows of D: the first
    sums over the top `k` of q while it visits j, and the second adds the top `k` of j while it visits q.
    """
    (item_count, depth), order = lists.shape, compute_locality_order(lists)
    top_ids, postings = lists[:, :k].astype(np.uint32, order="C"), build_inverted_index(lists, depth)
    # The kernels ignore the third array, which gives `listed` the type of `postings`.
    listed, sums = (*to_csr_pattern(lists), postings[2]), np.empty((item_count, depth, 3))

    def read_partner_distances(partners: CsrArrays, rows: np.ndarray) -> CsrArrays:
        seen = get_scratch_buffer("seen", item_count, np.int32)
        indptr, indices = _collect_partner_neighbors(top_ids, partners, rows, seen)
        return indptr, indices, reader(rows, indptr, indices).astype(np.float64, copy=False)

    def run_first_pass(rows: np.ndarray) -> None:
        _sum_over_query_neighbors(
            top_ids, top_distances, postings, rows, read_partner_distances(postings, rows), sums
        )

    def run_second_pass(rows: np.ndarray) -> np.ndarray:
        distances = read_partner_distances(listed, rows)
        exclusive_mask = get_filled_buffer("exclusive_mask", item_count, np.float64(1))
        return _compute_correlations(top_ids, top_distances, listed, rows, distances, sums, exclusive_mask)

    with limit_blas_threads():
        top_distances = map_rows(
            lambda rows: read_listed_distances(reader, rows, top_ids[rows]), order, k, np.float64
        )
        run_parallel(run_first_pass, split_rows(order, depth))
        return map_rows(run_second_pass, order, depth, np.float32)


@kernel
def _collect_partner_neighbors(
    top_ids: np.ndarray, partners: CsrArrays, rows: np.ndarray, seen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `indptr` and `indices` of the union of `top_ids` over each row's `partners`."""
    (item_count, k), capacity = top_ids.shape, 1
    for q in rows:
        capacity += min(item_count, k * (partners[0][q + 1] - partners[0][q]))
    indptr, indices = np.zeros(len(rows) + 1, np.int64), np.empty(capacity, np.uint32)
    length = np.uint64(0)
    for i in range(len(rows)):
        for j in partners[1][partners[0][rows[i]] : partners[0][rows[i] + 1]]:
            for r in range(k):
                indices[length] = neighbor = top_ids[j, r]
                length += np.uint64(seen[neighbor] != i + 1)
                seen[neighbor] = i + 1
        indptr[i + 1] = length
    reset_entries(seen, indices[:length])
    return indptr, indices[:length]


@kernel
def _sum_over_query_neighbors(
    top_ids: np.ndarray,
    top_distances: np.ndarray,
    postings: CsrArrays,
    rows: np.ndarray,
    distances: CsrArrays,
    sums: np.ndarray,
) -> None:
    """Sum y, y² and xy over top_ids[q] for each q that lists a j in `rows`; x = D[q, ·], y = D[j, ·]."""
    row = np.empty(len(top_ids))
    for i in range(len(rows)):
        for p in range(np.uint64(distances[0][i]), np.uint64(distances[0][i + 1])):
            row[distances[1][p]] = distances[2][p]
        for p in range(postings[0][rows[i]], postings[0][rows[i] + 1]):
            q, position = postings[1][p], postings[2][p]
            sum_y = sum_yy = sum_xy = 0.0
            for r in range(top_ids.shape[1]):
                y = row[top_ids[q, r]]
                sum_y, sum_yy, sum_xy = sum_y + y, sum_yy + y * y, sum_xy + top_distances[q, r] * y
            sums[q, position, 0], sums[q, position, 1], sums[q, position, 2] = sum_y, sum_yy, sum_xy


@kernel
def _compute_correlations(
    top_ids: np.ndarray,
    top_distances: np.ndarray,
    listed: CsrArrays,
    rows: np.ndarray,
    distances: CsrArrays,
    sums: np.ndarray,
    exclusive_mask: np.ndarray,
) -> np.ndarray:
    """Complete `sums` with the items that only top_ids[j] contains, and return the correlations of `rows`.

    `exclusive_mask` is all ones before and after the call.
    """
    (item_count, k), depth = top_ids.shape, sums.shape[1]
    row, correlations = np.empty(item_count), np.empty((len(rows), depth), np.float32)
    for i in range(len(rows)):
        q, top_sum, top_square_sum = rows[i], 0.0, 0.0
        for p in range(np.uint64(distances[0][i]), np.uint64(distances[0][i + 1])):
            row[distances[1][p]] = distances[2][p]
        for r in range(k):
            row[top_ids[q, r]] = exclusive_mask[top_ids[q, r]] = 0
            top_sum, top_square_sum = top_sum + top_distances[q, r], top_square_sum + top_distances[q, r] ** 2
        for c in range(depth):
            j, union_size, sum_x, sum_xx = listed[1][listed[0][q] + c], float(k), top_sum, top_square_sum
            sum_y, sum_yy, sum_xy = sums[q, c, 0], sums[q, c, 1], sums[q, c, 2]
            for r in range(k):
                is_exclusive = exclusive_mask[top_ids[j, r]]
                x, y = row[top_ids[j, r]], is_exclusive * top_distances[j, r]
                union_size, sum_x, sum_y = union_size + is_exclusive, sum_x + x, sum_y + y
                sum_xx, sum_yy, sum_xy = sum_xx + x * x, sum_yy + y * y, sum_xy + x * y
            norm = np.sqrt(union_size * sum_xx - sum_x * sum_x) * np.sqrt(union_size * sum_yy - sum_y * sum_y)
            correlations[i, c] = (union_size * sum_xy - sum_x * sum_y) / norm if norm > 0 else np.nan
        for neighbor in top_ids[q]:
            exclusive_mask[neighbor] = 1
    return correlations
