"""Weighted overlap of two lists: Σ_d w_d·O_d, where O_d counts the items in the top d of both."""

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.ranks import make_ranks
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sparse import CsrArrays, build_knn_graph, get_csr_arrays, transpose_csr


class Overlap:
    """Computes Σ_d `weights[d − 1]`·O_d between the rows of `lists` [n, L], for up to L non-negative weights.

    A shared item contributes the weights from the larger of its two ranks onward. The sums use fixed-point
    arithmetic, so they do not depend on the order of their terms: the result is exactly symmetric, and exact
    for integer weights.
    """

    def __init__(self, lists: np.ndarray, weights: np.ndarray) -> None:
        suffix_sums = np.cumsum(weights[::-1], dtype=np.float64)[::-1]
        self._scale = 2.0 ** (int(np.frexp(suffix_sums.sum())[1]) - 61)
        self._gains = np.ceil(suffix_sums / self._scale).astype(np.int64)
        self._top_ids = np.ascontiguousarray(lists[:, : len(weights)]).view(np.uint32)
        self._postings = build_inverted_index(lists, len(weights))

    def compute_entries(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return the overlap of the lists of `rows[i]` and `ids[i, r]`, float64 [m, w]."""
        ids = np.ascontiguousarray(ids, np.int32).view(np.uint32)
        dense_row = get_scratch_buffer("row", len(self._top_ids), np.int64)
        return _compute_overlaps(
            self._top_ids, self._postings, self._gains, self._scale, rows, ids, dense_row
        )


def build_inverted_index(lists: np.ndarray, k: int) -> CsrArrays:
    """Return, for each item, the queries that list it in their top `k`, and its position in each list.

    The result is (indptr, query ids, positions). An item's queries are in increasing order.
    """
    indptr, query_ids, positions = get_csr_arrays(transpose_csr(build_knn_graph(lists, make_ranks(k) - 1)))
    return indptr, query_ids, positions.astype(np.uint32)


def build_rank_biased_overlap(lists: np.ndarray, k: int, p: float) -> Overlap:
    """Return rank-biased overlap to depth `k` with persistence `p` (Webber et al., TOIS 2010).

    It is not normalized: identical lists have an overlap of 1 − p^k.
    """
    depths = np.arange(1, k + 1)
    return Overlap(lists, (1 - p) * p ** (depths - 1.0) / depths)


@kernel
def _compute_overlaps(
    top_ids: np.ndarray,
    postings: CsrArrays,
    gains: np.ndarray,
    scale: float,
    rows: np.ndarray,
    ids: np.ndarray,
    dense_row: np.ndarray,
) -> np.ndarray:
    """Traverse the postings of each row's items, or the lists of `ids` if hubs make that cheaper."""
    indptr, query_ids, positions = postings
    overlaps, k = np.empty(ids.shape), len(gains)
    for i in range(len(rows)):
        neighbor_ids, posting_count = top_ids[rows[i]], 0
        for j in neighbor_ids:
            posting_count += indptr[j + 1] - indptr[j]
        if 3 * posting_count < k * ids.shape[1]:
            for position in range(k):
                j = neighbor_ids[position]
                for offset in range(np.uint64(indptr[j]), np.uint64(indptr[j + 1])):
                    dense_row[query_ids[offset]] += min(gains[position], gains[positions[offset]])
            for column in range(ids.shape[1]):
                overlaps[i, column] = scale * dense_row[ids[i, column]]
            for j in neighbor_ids:
                for offset in range(np.uint64(indptr[j]), np.uint64(indptr[j + 1])):
                    dense_row[query_ids[offset]] = 0
            continue
        for position in range(k):
            dense_row[neighbor_ids[position]] = gains[position]
        for column in range(ids.shape[1]):
            total = 0
            for position in range(k):
                total += min(gains[position], dense_row[top_ids[ids[i, column], position]])
            overlaps[i, column] = scale * total
        for j in neighbor_ids:
            dense_row[j] = 0
    return overlaps
