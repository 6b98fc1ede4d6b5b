import numpy as np
import pytest
from formulas import (
    make_noisy_lists,
    make_rank_matrix,
    make_rbo_matrix,
    make_top_k_matrix,
    run_on_lists,
    sort_descending,
)
from reference_implementations import assert_matches_reference, run_with_scores
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from support import assert_valid_lists, compute_reference_map, load_udlf_reference, make_blobs, needs_shared

from ctxexp.errors import InputError
from ctxexp.neighbors.search import search_neighbors
from ctxexp.rerank import corgraph
from ctxexp.space import MatrixSpace, Ranking, VectorSpace


def compute_reference_strengths(matrix, lists, k):
    result = np.full(matrix.shape, -3.0)
    for q, listed_ids in enumerate(lists):
        for j in listed_ids:
            union = np.union1d(listed_ids[:k], lists[j, :k])
            x, y = (row - row.mean() for row in np.float64(matrix[[q, j]][:, union]))
            result[q, j] = x @ y / np.sqrt((x @ x) * (y @ y))
    return (1 + result) / 2


def compute_reference_scores(matrix, lists, k, threshold_start, threshold_step, correlation):
    strength = (
        compute_reference_strengths(matrix, lists, k)
        if correlation == "pearson"
        else make_rbo_matrix(lists, k, 0.95)
    )
    scores, threshold = 0, threshold_start
    while threshold < 1:
        graph = np.maximum(
            make_top_k_matrix(lists, lists.shape[1]) * (np.float32(strength) >= np.float64(threshold)),
            np.eye(90),
        )
        labels = connected_components(graph, connection="strong")[1]
        scores += threshold * (graph + graph.T @ graph + (labels == labels[:, None]))
        threshold += threshold_step
    return scores / scores.sum(axis=0)


def assert_top_scores(result, scores):
    lists = result.lists
    assert_matches_reference(result, scores)
    np.fill_diagonal(scores, 2)
    expected = -np.sort(-scores, axis=1)[:, : lists.shape[1]]
    assert np.allclose(np.take_along_axis(scores, lists, axis=1), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize(("correlation", "start"), [("pearson", 0.351), ("pearson", 0), ("rbo", 0.1)])
@pytest.mark.parametrize(("depth", "k"), [(90, 12), (30, 8), (9, 9), (12, 4)])
def test_corgraph_matches_dense_reference(correlation, start, depth, k):
    (lists,) = make_noisy_lists(1, depth, seed=depth)
    parameters = {"k": k, "threshold_start": start, "threshold_step": 0.0213, "correlation": correlation}
    scores = compute_reference_scores(make_rank_matrix(lists, depth + 1) - 1, lists, **parameters)
    assert_top_scores(run_with_scores(corgraph, [Ranking.of(lists)], **parameters), scores)


@pytest.mark.parametrize("input_count", [1, 2])
@pytest.mark.parametrize("use_vectors", [False, True])
def test_corgraph_matches_dense_reference_on_distances(input_count, use_vectors):
    points = make_blobs((40, 25, 15, 10), 80)[0]
    halves = np.hsplit(points, 2)[:input_count]
    matrices = [cdist(half, half) for half in halves]
    if not use_vectors:
        matrices = [values * np.linspace(1, 1.1, 90)[:, None] for values in matrices]
    spaces = map(VectorSpace, map(np.copy, halves)) if use_vectors else map(MatrixSpace, np.float32(matrices))
    inputs, matrix = [Ranking(search_neighbors(space, 50), space) for space in spaces], matrices[0]
    if input_count > 1:
        sums = [np.sort(values, axis=1).cumsum(axis=1) for values in matrices]
        damped = [
            values ** (1 - row_sums[:, [9]] / row_sums[:, [49]])
            for values, row_sums in zip(matrices, sums, strict=True)
        ]
        matrix = np.prod([1 + np.maximum(values, values.T) for values in damped], axis=0)
    parameters = {"k": 10, "threshold_start": 0.35, "threshold_step": 0.05, "correlation": "pearson"}
    scores = compute_reference_scores(matrix, np.argsort(matrix, axis=1)[:, :50], **parameters)
    assert_top_scores(run_with_scores(corgraph, inputs, **parameters), scores)


def test_corgraph_keeps_input_order_of_ties():
    (lists,) = make_noisy_lists(1, 30)
    assert (run_on_lists(corgraph, [lists], correlation="rbo", threshold_start=0.9) == lists).all()


@pytest.mark.parametrize("parameters", [{}, {"fusion": "nearest"}, {"correlation": "rbo"}])
@pytest.mark.parametrize("depth", [15, 40, 90])
def test_list_fusion_is_independent_of_item_order(parameters, depth):
    inputs, order = make_noisy_lists(2, depth), np.random.default_rng(0).permutation(90).astype(np.int32)
    shuffled = [np.int32(np.argsort(order))[lists[order]] for lists in inputs]
    np.testing.assert_array_equal(
        order[run_on_lists(corgraph, shuffled, k=10, **parameters)],
        run_on_lists(corgraph, inputs, k=10, **parameters)[order],
    )


def test_list_fusion_matches_dense_reference():
    inputs, matrix = make_noisy_lists(2, 90), 1
    for lists in inputs:
        ranks = make_rank_matrix(lists, 91) - 1
        matrix = matrix * (1 + np.maximum(ranks, ranks.T) ** (1 - 10 / 90))
    parameters = {"k": 10, "threshold_start": 0.35, "threshold_step": 0.05, "correlation": "pearson"}
    scores = compute_reference_scores(matrix, sort_descending(inputs[0], -matrix), **parameters)
    assert_top_scores(
        run_with_scores(corgraph, [Ranking.of(lists) for lists in inputs], **parameters), scores
    )


@pytest.mark.parametrize("correlation", ["pearson", "rbo"])
@pytest.mark.parametrize(
    ("item_count", "depth", "input_count"), [(2, 2, 1), (3, 2, 2), (40, 40, 2), (40, 4, 1)]
)
def test_corgraph_accepts_identical_items(correlation, item_count, depth, input_count):
    space = VectorSpace(np.ones((item_count, 3), np.float32))
    inputs = [Ranking(search_neighbors(space, depth), space)] * input_count
    assert_valid_lists(
        corgraph.configure({"correlation": correlation}, depth, input_count).run(inputs).lists,
        (item_count, depth),
    )


def test_corgraph_rejects_empty_threshold_range():
    with pytest.raises(InputError, match="threshold_start"):
        run_on_lists(corgraph, make_noisy_lists(1, 30), threshold_start=0.6, threshold_end=0.5)


@needs_shared
def test_corgraph_matches_udlf_reference():
    cases, arrays, _ = load_udlf_reference()
    inputs = [arrays[name][:, :200].astype(np.int32) for name in cases["corgraph_fusion"]["inputs"]]

    def compute_map_difference(name, inputs, **parameters):
        return (
            compute_reference_map(run_on_lists(corgraph, inputs, **parameters), arrays["labels"])
            - cases[name]["map"]
        )

    assert abs(compute_map_difference("corgraph", inputs[:1])) < 0.6
    assert abs(compute_map_difference("corgraph_fusion", inputs, fusion="udlf")) < 0.6
    assert compute_map_difference("corgraph_fusion", inputs) > 0
    assert compute_map_difference("corgraph_fusion", inputs, fusion="nearest") > 0
