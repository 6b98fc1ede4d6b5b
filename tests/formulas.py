"""Dense matrix helpers for the reference implementations of methods, and the matching assertions."""

import numpy as np
from support import assert_valid_lists, compute_reference_map, load_udlf_reference, make_blobs

from ctxexp import rank
from ctxexp.kernels.sorting import ScoredLists
from ctxexp.space import Ranking


def make_noisy_lists(input_count, depth, seed=0):
    """Rank `input_count` noisy views of 90 points in unequal classes. Six points are exact duplicates."""
    points, rng = make_blobs((40, 25, 15, 10), 8, seed=seed)[0], np.random.default_rng(seed)
    views = [points + rng.normal(0, 0.5, points.shape).astype(np.float32) for _ in range(input_count)]
    return [rank(np.vstack([view[:84], view[:6]]), depth=depth) for view in views]


def run_method(method, inputs, **parameters):
    """Run `method` on a sequence of list arrays, check that its lists are valid, and return its `Ranking`."""
    step = method.configure(parameters, inputs[0].shape[1], len(inputs))
    ranking = step.run([Ranking.of(lists) for lists in inputs])
    assert_valid_lists(ranking.lists, inputs[0].shape)
    return ranking


def run_on_lists(method, inputs, **parameters):
    return run_method(method, inputs, **parameters).lists


def scatter_to_dense(lists, values, fill_value=0.0):
    """Return the n×n matrix with `values` at the first ranks of every list and `fill_value` elsewhere."""
    matrix = np.full((len(lists), len(lists)), float(fill_value))
    np.put_along_axis(matrix, lists[:, : len(values)], values, axis=1)
    return matrix


def make_top_k_matrix(lists, k):
    return scatter_to_dense(lists, np.ones(k))


def make_rank_matrix(lists, unlisted_rank):
    return scatter_to_dense(lists, np.arange(1, lists.shape[1] + 1), unlisted_rank)


def make_log_weight_matrix(lists, k):
    """Return R, which has 1 − ln r / ln k at the ranks r ≤ k."""
    return scatter_to_dense(lists, 1 - np.log(np.arange(1, k + 1)) / np.log(k))


def make_mutual_score_matrix(lists):
    """Return P + Pᵀ, where P has L − r + 1 at rank r."""
    p = scatter_to_dense(lists, np.arange(lists.shape[1], 0, -1))
    return p + p.T


def make_rbo_matrix(lists, k, p):
    return sum(
        (1 - p) * p ** (d - 1) / d * make_top_k_matrix(lists, d) @ make_top_k_matrix(lists, d).T
        for d in range(1, k + 1)
    )


def sort_with_scores(lists, scores):
    """Sort stably by the n×n `scores` in float32, then swap the query with the first item.

    The scores of the result stay in sorted order.
    """
    listed_scores = np.take_along_axis(scores, lists, axis=1).astype(np.float32)
    order = np.argsort(-listed_scores, axis=1, kind="stable")
    lists, rows = np.take_along_axis(lists, order, axis=1), np.arange(len(lists))
    lists[rows, (lists == rows[:, None]).argmax(axis=1)] = lists[:, 0]
    lists[:, 0] = rows
    return ScoredLists(lists, np.take_along_axis(listed_scores, order, axis=1))


def sort_descending(lists, scores):
    return sort_with_scores(lists, scores).lists


def sort_all_items(inputs, scores):
    """Sort all n items by `scores` and truncate to the depth. Ties follow `inputs`, then the id."""
    item_count, depth = inputs[0].shape
    candidates = [list(dict.fromkeys([*row, *range(item_count)])) for row in np.hstack(inputs).tolist()]
    return ScoredLists(*(array[:, :depth] for array in sort_with_scores(np.array(candidates), scores)))


def assert_similar_lists(lists, expected):
    """Allow for a few near ties that rounding swaps."""
    assert (lists == expected).mean() > 0.99


def assert_similar_results(result, expected):
    """Compare the `lists` and `scores` of a method with those of its reference implementation."""
    assert_similar_lists(result.lists, expected.lists)
    assert result.scores.dtype == np.float32 and np.isfinite(result.scores).all()
    assert (np.diff(result.scores, axis=1) <= 0).all()
    np.testing.assert_allclose(result.scores, expected.scores, rtol=1e-4, atol=1e-12)


def assert_matches_udlf(method, name, min_agreement=0.95):
    """Compare with the UDLF run `name` on Flowers: by MAP, and by the equal fraction of the top 40."""
    cases, arrays, top_lists = load_udlf_reference()
    case = cases[name]
    inputs = [arrays[input_name][:, : case["depth"]].astype(np.int32) for input_name in case["inputs"]]
    parameters = {parameter: case["params"][key] for parameter, key in method.udlf.keys.items()}
    lists = run_on_lists(method, inputs, **parameters)
    assert abs(compute_reference_map(lists, arrays["labels"]) - case["map"]) < 0.1
    assert (lists[:, :40] == top_lists[name]).mean() > min_agreement
