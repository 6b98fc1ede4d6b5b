"""The shared kernels, compared with dense NumPy on seeded random input."""

import numpy as np
import pytest
from scipy.sparse import hstack, random_array, vstack

from ctxexp.kernels import blocks, counting_sort
from ctxexp.kernels.blocks import compute_locality_order
from ctxexp.kernels.graphs import multiply_by_transpose
from ctxexp.kernels.product import Product
from ctxexp.kernels.ranks import lookup_ranks, merge_lists, move_query_first, reverse_ranks
from ctxexp.kernels.sorting import argsort_descending, select_top_k, sort_by
from ctxexp.kernels.sparse import (
    build_knn_graph,
    find_largest_entries,
    lookup_values,
    map_values,
    scale_rows,
    sum_largest_entries,
    transpose_csr,
)
from ctxexp.kernels.stacking import stack_horizontally, stack_vertically


@pytest.fixture(params=range(6))
def rng(request):
    return np.random.default_rng(request.param)


def make_random_lists(rng, item_count=None):
    item_count = item_count or int(rng.integers(3, 150))
    keys = rng.random((item_count, item_count)) - np.eye(item_count)
    return np.argsort(keys, axis=1)[:, : rng.integers(2, item_count + 1)].astype(np.int32, order="C")


def make_integer_matrix(rng, shape):
    matrix = random_array(shape, density=0.15, format="csr", rng=rng, dtype=np.float32)
    matrix.data = np.ceil(4 * matrix.data)
    return matrix


def build_rank_matrix(lists, unlisted_rank):
    ranks = np.full((len(lists), len(lists)), unlisted_rank)
    np.put_along_axis(ranks, lists, np.arange(1, lists.shape[1] + 1), axis=1)
    return ranks


def test_sorts_are_stable_across_signs_and_infinities(rng):
    scores = rng.choice(np.float32([-np.inf, -2.5, -1e-40, -0.0, 0.0, 1e-40, 3, np.inf]), (9, 200))
    expected = np.argsort(-scores, axis=1, kind="stable")
    assert (argsort_descending(scores) == expected).all()
    for k in (1, 17, 200):
        assert (select_top_k(scores, k) == expected[:, :k]).all()


def test_sort_by_swaps_query_with_first_item():
    lists = np.int32([[0, 1, 2], [1, 2, 0], [2, 0, 1]])
    scores = np.float32([[0, 1, 2], [5, 5, 5], [1, 0, 2]])
    assert sort_by(lists, scores).tolist() == [[0, 1, 2], [1, 2, 0], [2, 1, 0]]


def test_rank_lookups_match_dense_rank_matrix(small_blocks, rng):
    lists = make_random_lists(rng)
    ranks, rows = build_rank_matrix(lists, -7), np.arange(len(lists), dtype=np.int32)
    assert (reverse_ranks(lists, -7) == np.take_along_axis(ranks.T, lists, axis=1)).all()
    assert (lookup_ranks(lists, rows, np.tile(rows, (len(rows), 1)), -7) == ranks).all()


def test_locality_order_is_permutation(rng):
    lists = make_random_lists(rng)
    assert sorted(compute_locality_order(lists)) == list(range(len(lists)))


def test_merge_lists_keeps_order_of_first_occurrence(rng):
    inputs = [make_random_lists(rng, 40) for _ in range(3)]
    ids, valid_mask = merge_lists(inputs, np.arange(40, dtype=np.int32))
    for query in range(40):
        expected = list(dict.fromkeys(np.hstack([lists[query] for lists in inputs])))
        assert ids[query, valid_mask[query]].tolist() == expected


def test_move_query_first_moves_or_inserts_query():
    assert move_query_first(np.int32([[1, 0], [2, 0], [2, 1]])).tolist() == [[0, 1], [1, 2], [2, 1]]


def test_product_matches_dense_product(rng):
    lists = make_random_lists(rng, 90)[:, :30].copy()
    left, right = make_integer_matrix(rng, (90, 50)), make_integer_matrix(rng, (50, 90))
    product, dense = Product(left, right), (left @ right).toarray()
    rows = rng.permutation(90).astype(np.int32)
    assert (product.to_csr(rows).toarray() == dense).all()
    assert (Product.from_sum((left, right), (left, right)).to_csr().toarray() == 2 * dense).all()

    unlisted_count = int(rng.integers(1, 12))
    listed_scores, unlisted_ids, unlisted_scores = product.find_top_unlisted(
        rows, lists[rows], unlisted_count
    )
    assert (listed_scores == np.take_along_axis(dense, lists, axis=1)[rows]).all()
    assert (listed_scores == lookup_values(left @ right, rows, lists[rows])).all()
    np.put_along_axis(dense, lists, 0, axis=1)
    for row, ids, scores in zip(rows, unlisted_ids, unlisted_scores, strict=True):
        expected = [j for j in np.argsort(-dense[row], kind="stable")[:unlisted_count] if dense[row, j]]
        assert ids[scores > 0].tolist() == expected
        assert (scores[scores > 0] == dense[row, expected]).all()


def assert_same_storage(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


@pytest.fixture(params=[1, 3])
def small_blocks(request, monkeypatch):
    """Split small inputs into many blocks and parts."""
    monkeypatch.setenv("CTXEXP_THREADS", str(request.param))
    monkeypatch.setattr(blocks, "BLOCK_ENTRY_COUNT", 50)
    monkeypatch.setattr(counting_sort, "BLOCK_ENTRY_COUNT", 50)


@pytest.mark.parametrize("shape", [(70, 40), (3, 200), (200, 3), (1, 1), (0, 5), (5, 0)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_row_operations_match_scipy(small_blocks, shape, dtype):
    rng = np.random.default_rng(0)
    matrix, factors = make_integer_matrix(rng, shape).astype(dtype), rng.random(shape[0], np.float32)
    assert_same_storage(transpose_csr(matrix), matrix.T.tocsr())
    assert_same_storage(map_values(np.square, matrix), matrix.power(2))
    np.testing.assert_array_equal(scale_rows(matrix, factors).toarray(), factors[:, None] * matrix.toarray())


def test_stacking_matches_scipy(small_blocks, rng):
    matrices = [make_integer_matrix(rng, (70, width)) for width in (40, 0, 9)]
    assert_same_storage(stack_horizontally(matrices), hstack(matrices, "csr"))
    matrices = [matrix.T.tocsr() for matrix in matrices]
    assert_same_storage(stack_vertically(matrices), vstack(matrices, "csr"))


def test_multiply_by_transpose_matches_scipy(small_blocks, rng):
    lists = make_random_lists(rng, 90)
    weights = rng.integers(0, 4, lists.shape)
    graph = build_knn_graph(lists, weights)
    assert (np.take_along_axis(graph.toarray(), lists, axis=1) == weights).all()
    assert_same_storage(multiply_by_transpose(graph), graph.multiply(graph.T.tocsr()))


def test_largest_entries_match_dense_sort(rng):
    matrix = make_integer_matrix(rng, (70, 40))
    expected = -np.sort(-matrix.toarray(), axis=1)[:, :7]
    columns, values = find_largest_entries(matrix, 7)
    assert (values == expected).all() and ((columns < 0) == (expected == 0)).all()
    assert (sum_largest_entries(matrix, 7) == expected.sum(axis=1)).all()
