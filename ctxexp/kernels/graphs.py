"""Reciprocal-neighbor graphs and graph normalization."""

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import map_rows, split_rows
from ctxexp.kernels.product import Product
from ctxexp.kernels.ranks import reverse_ranks
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import ScoreFunction
from ctxexp.kernels.sparse import (
    CsrArrays,
    build_knn_graph,
    combine_with_rows,
    compute_mean_row_length,
    get_csr_arrays,
    map_values,
    pad_rows,
    replace_values,
    scale_rows,
    transpose_csr,
)
from ctxexp.kernels.stacking import stack_blocks
from ctxexp.utils.parallel import run_parallel


def build_pruned_knn_graph(ids: np.ndarray, weights: np.ndarray, width: int | None = None) -> csr_array:
    """Return the matrix of `build_knn_graph` without stored zeros."""
    matrix = build_knn_graph(ids, weights, width)
    matrix.eliminate_zeros()
    return matrix


def is_mutual(lists: np.ndarray, k: int) -> np.ndarray:
    """Return a mask [n, k] of the top `k` items whose top `k` contains the query."""
    return reverse_ranks(np.ascontiguousarray(lists[:, :k]), 0) > 0


def expand_reciprocal_neighbors(
    lists: np.ndarray, k: int, expansion_k: int, row_order: np.ndarray
) -> csr_array:
    """Return the expanded k-reciprocal neighbor sets as a binary matrix [n, n].

    Let U be a query's reciprocal neighbors within the top `k` + 1. A member's reciprocal neighbors within the
    top `expansion_k` are added if more than 2/3 of them are in U. `row_order` is the locality order.
    """
    member_mask = is_mutual(lists, k + 1)
    members = build_pruned_knn_graph(lists, member_mask)
    expansions = build_pruned_knn_graph(lists, is_mutual(lists, expansion_k))
    top_ids, intersections = lists[:, : k + 1], Product(members, expansions)
    shared_counts = map_rows(
        lambda rows: intersections.compute_entries(rows, top_ids[rows]), row_order, k + 1
    )
    expansion_mask = member_mask & (3 * shared_counts > 2 * np.diff(expansions.indptr)[top_ids])
    union = members + Product(build_pruned_knn_graph(lists, expansion_mask), expansions).to_csr(row_order)
    return replace_values(union, np.ones(union.nnz, np.float32))


def fill_pattern(pattern: csr_array, score: ScoreFunction, row_order: np.ndarray) -> csr_array:
    """Return the matrix with the sparsity of `pattern` and the values of `score`, computed in `row_order`."""
    csr_arrays, values = get_csr_arrays(pattern), np.empty(pattern.nnz, np.float32)

    def fill_block(rows: np.ndarray) -> None:
        ids = pad_rows(csr_arrays, rows, 1)[0]
        valid_mask = ids >= 0
        offsets = csr_arrays[0][rows, None] + np.arange(ids.shape[1])
        values[offsets[valid_mask]] = score(rows, np.where(valid_mask, ids, rows[:, None]))[valid_mask]

    run_parallel(fill_block, split_rows(row_order, 4 * pattern.nnz // len(row_order)))
    return replace_values(pattern, values)


def multiply_by_transpose(graph: csr_array) -> csr_array:
    """Return the nonzero entries of W ∘ Wᵀ, where W is the float32 `graph` [n, n] without duplicates."""
    factors = get_csr_arrays(graph), get_csr_arrays(transpose_csr(graph))
    item_count = graph.shape[0]
    return stack_blocks(
        lambda rows: _multiply_rows(*factors, rows, get_scratch_buffer("row", item_count, np.float32)),
        split_rows(item_count, compute_mean_row_length(graph)),
        graph.shape,
    )


def normalize_rows_l1(matrix: csr_array) -> csr_array:
    """Scale each row to sum to 1. A zero row stays zero."""
    return _divide_rows(matrix, matrix.sum(axis=1))


def normalize_rows_l2(matrix: csr_array) -> csr_array:
    """Scale each row to a Euclidean norm of 1. A zero row stays zero."""
    return _divide_rows(matrix, np.sqrt(map_values(np.square, matrix).sum(axis=1)))


def normalize_symmetric(graph: csr_array) -> csr_array:
    """Return W[i, j] / √(dᵢ·dⱼ), where W is `graph` and d contains its row sums."""
    factors = 1 / np.sqrt(graph.sum(axis=1) + np.float32(1e-12))
    return scale_rows(replace_values(graph, graph.data * factors[graph.indices]), factors)


def _divide_rows(matrix: csr_array, norms: np.ndarray) -> csr_array:
    return combine_with_rows(np.divide, matrix, np.where(norms, norms, 1))


@kernel
def _multiply_rows(left: CsrArrays, right: CsrArrays, rows: np.ndarray, dense_row: np.ndarray) -> CsrArrays:
    """Return the row lengths, columns and values of the elementwise product in the consecutive `rows`.

    A row is in the reverse order of `left`, as in SciPy. The order determines the rounding of later sums.
    """
    (left_indptr, left_indices, left_data), (right_indptr, right_indices, right_data) = left, right
    capacity = left_indptr[rows[-1] + 1] - left_indptr[rows[0]]
    indices, data = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    row_lengths, entry_count = np.empty(len(rows), np.int64), 0
    for i, row in enumerate(rows):
        right_offsets = range(np.uint64(right_indptr[row]), np.uint64(right_indptr[row + 1]))
        for offset in right_offsets:
            dense_row[right_indices[offset]] = right_data[offset]
        row_start = entry_count
        for left_offset in range(left_indptr[row + 1] - 1, left_indptr[row] - 1, -1):
            column = left_indices[np.uint64(left_offset)]
            value = left_data[np.uint64(left_offset)] * dense_row[column]
            indices[np.uint64(entry_count)], data[np.uint64(entry_count)] = column, value
            entry_count += value != 0
        row_lengths[i] = entry_count - row_start
        for offset in right_offsets:
            dense_row[right_indices[offset]] = 0
    return row_lengths, indices[:entry_count].copy(), data[:entry_count].copy()
