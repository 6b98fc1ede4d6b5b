"""CPRR: Cartesian product of ranking references.

Valem and Pedronette, SIBGRAPI 2016, doi:10.1109/SIBGRAPI.2016.042.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ctxexp.kernels.blocks import compute_locality_order, split_rows
from ctxexp.kernels.product import Product
from ctxexp.kernels.ranks import find_positions, lookup_ranks, make_ranks, merge_lists, sort_by_mutual_rank
from ctxexp.kernels.sorting import (
    ScoredLists,
    ScoreFunction,
    map_scored_rows,
    sort_block,
    sort_by,
    sort_by_with_scores,
)
from ctxexp.kernels.sparse import build_knn_graph, lookup_values, map_values, transpose_csr
from ctxexp.parameters import Iterations, Neighbours
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.graph_memory import (
    compute_array_bytes,
    count_product_tile_items,
    estimate_peak,
)
from ctxexp.rerank.method import Udlf, method
from ctxexp.space import Ranking
from ctxexp.utils.parallel import run_parallel


def estimate_memory(size: ProblemSize, *, k: int, **_: Any) -> float:
    """Return the peak bytes that `cprr` allocates."""
    lists, top_k = compute_array_bytes(size, size.depth), compute_array_bytes(size, k)
    factors = 8 * top_k  # The two stacked factors of C.
    stacking = 10 * top_k  # F, G, their transposes and their doubled values.
    stages = [lists + factors + stacking, 3 * lists + factors]
    if size.input_count > 1:
        accumulators = (2 * size.input_count + 2) * lists  # Two sums over the union, and Pᵀ.
        stages = [accumulators + stage for stage in (lists + 2 * factors + stacking, 2 * lists + factors)]
    return estimate_peak(size, *stages, tile_items=count_product_tile_items(size))


@method(fuses=True, memory=estimate_memory, udlf=Udlf("CPRR", {"k": "K", "iterations": "T"}))
def cprr(inputs: Sequence[Ranking], *, k: Neighbours = 20, iterations: Iterations = 2) -> ScoredLists:
    """Score a pair by the top-`k` lists that contain both items, and by the neighbors that they share.

    Args:
        k: Neighborhood size, including the query.
        iterations: Number of times the lists are scored and sorted. A fusion runs that many iterations on
            every input, and then two on the fused lists.

    Scores:
        The sum, over those lists and neighbors, of the products of two rank weights (k + 1 − rank). It grows
        with about k³, and is 0 for a pair with no list or neighbor in common.
    """
    if len(inputs) > 1:
        return _fuse_inputs([ranking.lists for ranking in inputs], k, iterations)
    lists = sort_by_mutual_rank(inputs[0].lists)
    for _ in range(iterations - 1):
        lists = sort_by(lists, _make_cartesian_scorer(lists, k))
    return sort_by_with_scores(lists, _make_cartesian_scorer(lists, k))


def _make_cartesian_scorer(lists: np.ndarray, k: int) -> ScoreFunction:
    """Return C = 2(FᵀF + GGᵀ), where F has the top `k` rank weights and G is F without its diagonal."""
    weights = k + 1 - make_ranks(k)
    f, g = build_knn_graph(lists, weights), build_knn_graph(lists[:, 1:], weights[1:])
    doubled_f, doubled_g = (map_values(lambda data: 2 * data, graph) for graph in (f, g))
    return Product.from_sum((transpose_csr(f), doubled_f), (doubled_g, transpose_csr(g))).compute_entries


def _fuse_inputs(inputs: list[np.ndarray], k: int, iterations: int) -> ScoredLists:
    lists, fused_scores = _sort_union(inputs, k, iterations)
    scorer = _make_cartesian_scorer(lists, k)
    lists = sort_by(lists, lambda rows, listed: fused_scores[rows] + scorer(rows, listed))
    return sort_by_with_scores(lists, _make_cartesian_scorer(lists, k))


def _sort_union(inputs: list[np.ndarray], k: int, iterations: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the union of the lists sorted by the sum S of the inputs' scores, and S on the new lists."""
    item_count, depth = inputs[0].shape
    order = compute_locality_order(inputs[0])
    total = np.zeros((item_count, len(inputs) * depth), np.float32)
    for lists in inputs:
        _add_input_scores(total, lists, inputs, order, k, iterations)

    def sort_rows(rows: np.ndarray) -> ScoredLists:
        ids, valid_mask = merge_lists(inputs, rows)
        scores = np.where(valid_mask, total[rows], -np.inf)
        listed = sort_block(rows, ids, scores, depth)
        return ScoredLists(
            listed, np.take_along_axis(scores, find_positions(listed, ids, item_count), axis=1)
        )

    return map_scored_rows(sort_rows, order, depth)


def _add_input_scores(
    total: np.ndarray,
    input_lists: np.ndarray,
    inputs: list[np.ndarray],
    order: np.ndarray,
    k: int,
    iterations: int,
) -> None:
    """Re-rank `input_lists`, and add its scores to `total`, whose columns are those of `merge_lists(inputs)`.

    A pair that `input_lists` contains gets the last C. Any other pair gets Pᵀ plus the C of every iteration.
    """
    depth = input_lists.shape[1]
    p_t = transpose_csr(build_knn_graph(input_lists, depth + 1 - make_ranks(depth)))
    unlisted_scores = np.empty_like(total)

    def accumulate_block(scorer: ScoreFunction, iteration: int, rows: np.ndarray) -> None:
        ids = merge_lists(inputs, rows)[0]
        c = scorer(rows, ids)
        sums = c + (unlisted_scores[rows] if iteration > 1 else lookup_values(p_t, rows, ids))
        if iteration < iterations:
            unlisted_scores[rows] = sums
        else:
            total[rows] += np.where(lookup_ranks(input_lists, rows, ids, 0), c, sums)

    lists = sort_by_mutual_rank(input_lists)
    for iteration in range(1, iterations + 1):
        scorer = _make_cartesian_scorer(lists, k)
        run_parallel(partial(accumulate_block, scorer, iteration), split_rows(order, depth))
        if iteration < iterations:
            lists = sort_by(lists, scorer)
