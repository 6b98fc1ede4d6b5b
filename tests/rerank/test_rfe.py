import numpy as np
import pytest
from formulas import (
    assert_similar_results,
    make_log_weight_matrix,
    make_rank_matrix,
    make_top_k_matrix,
    run_method,
    sort_all_items,
    sort_descending,
    sort_with_scores,
)
from support import compute_reference_map, make_blobs

from ctxexp import rank
from ctxexp.kernels.sorting import ScoredLists
from ctxexp.rerank import rfe
from ctxexp.rerank.methods.rfe import _compute_component_labels, embed_with_rfe
from ctxexp.space import Ranking


def make_inputs(input_count, depth):
    """Rank noisy views without duplicates, whose ties in Z would be decided by rounding."""
    points, rng = make_blobs((40, 30, 25, 15, 10), 8)[0], np.random.default_rng(0)
    return [rank(points + rng.normal(0, 0.5, points.shape), depth=depth) for _ in range(input_count)]


def make_ranks(lists):
    return make_rank_matrix(lists, lists.shape[1] + 2)


def compute_reciprocity(lists, k, steepness):
    ranks = make_ranks(lists)
    sigma = np.where(ranks == 1, 1.0, 1 - np.float32(1 / (1 + np.exp(-steepness * (ranks - k // 2)))))
    return np.float32(sigma.astype(np.float64) ** 2 * sigma.T)


def build_hypergraph(lists, k):
    """Return H and the hyperedge weights e."""
    r = make_log_weight_matrix(lists, k)
    h = (r + r @ r) * (r + r @ r).T
    sums = np.sort(h, axis=1)[:, -k:].sum(axis=1)
    return h, sums / sums.max()


def list_edges(lists, k, h, e):
    confidences = h @ h.T * np.outer(e, e)
    return [(confidences[q, j], q, j) for q in range(len(lists)) for j in lists[q, 1:k]]


def embed_items(h, edges, edge_share, labels):
    """Check that `labels` are the connected components of the selected edges, and return Z and E.

    The specification leaves the order of the components to rounding, so it is taken from `labels`.
    """
    roots = np.arange(len(h))
    for _, q, j in sorted(edges, reverse=True)[: int(np.ceil(edge_share * len(edges)))]:
        roots[roots == roots[j]] = roots[q]
    expected = np.flatnonzero(np.bincount(roots) > 1)[:, None] == roots
    m = np.arange(labels.max() + 1)[:, None] == labels
    assert sorted(m.tolist()) == sorted(expected.tolist())
    return m @ h, h @ (m @ h).T


def sort_by_components(previous, z, embeddings, k):
    ranks, inner_products = make_ranks(previous.lists), embeddings @ embeddings.T
    s, previous_scores = np.zeros(ranks.shape), np.zeros(ranks.shape)
    for row in z:
        top_items = np.argsort(-row, kind="stable")[: min(k, np.count_nonzero(row))]
        pairs, positions = np.ix_(top_items, top_items), np.arange(1, len(top_items) + 1)
        s[pairs] = (1 + np.sqrt(np.outer(positions, positions)) * inner_products[pairs]) / ranks[pairs]
    np.put_along_axis(previous_scores, previous.lists, previous.scores, axis=1)
    scores = np.where(s > 0, s + previous.scores[:, :1], previous_scores)
    return ScoredLists(
        sort_all_items([previous.lists], s).lists, sort_all_items([previous.lists], scores).scores
    )


def run_reference(inputs, labels, k, components, by_embeddings, iterations=2, steepness=0.1, edge_share=0):
    """Return the scored lists and the embeddings. `labels` number the components of stages 4 and 5."""
    lists = inputs[0]
    if len(inputs) > 1:
        terms = [
            (1 + compute_reciprocity(ids, k, steepness)) * np.float32(make_top_k_matrix(ids, ids.shape[1]))
            for ids in inputs
        ]
        lists = sort_all_items(inputs, sum(terms)).lists
    lists = sort_descending(lists, compute_reciprocity(lists, k, steepness))
    for _ in range(iterations):
        h, e = build_hypergraph(lists, k)
        lists = sort_descending(lists, h @ h.T / make_ranks(lists))

    h, e = build_hypergraph(lists, k)
    s = h.T * e @ h
    np.fill_diagonal(s, 2**30)
    result = sort_all_items([lists], s)
    result.scores[:, 0] = result.scores[:, 1]

    h, e = build_hypergraph(result.lists, k)
    edge_share, edges = edge_share or e.mean() / 2, list_edges(result.lists, k, h, e)
    if components:
        result = sort_by_components(result, *embed_items(h, edges, edge_share, labels[0]), k)
        h, e = build_hypergraph(result.lists, k)
        edges += list_edges(result.lists, k, h, e)
    embeddings = embed_items(h, edges, edge_share, labels[1])[1]
    if by_embeddings:
        unit_rows = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-300)
        result = sort_with_scores(result.lists, (1 + unit_rows @ unit_rows.T) / make_ranks(result.lists))
    return result, embeddings


@pytest.mark.parametrize("by_embeddings", [False, True])
@pytest.mark.parametrize("components", [False, True])
@pytest.mark.parametrize(
    ("input_count", "depth", "parameters"),
    [
        (1, 40, {"k": 10}),
        (1, 120, {"k": 15, "iterations": 1, "steepness": 0.5}),
        (1, 12, {"k": 12, "iterations": 3, "edge_share": 0.1}),
        (3, 30, {"k": 9}),
    ],
)
def test_rfe_matches_dense_reference(input_count, depth, parameters, components, by_embeddings):
    inputs = make_inputs(input_count, depth)
    parameters = {**parameters, "components": components, "by_embeddings": by_embeddings}
    rankings = [Ranking.of(lists) for lists in inputs]
    result = embed_with_rfe(rankings, **parameters)
    first_labels = embed_with_rfe(rankings, **parameters | {"components": False}).components
    expected, expected_embeddings = run_reference(inputs, (first_labels, result.components), **parameters)
    assert_similar_results(run_method(rfe, inputs, **parameters), expected)
    assert_similar_results(result, expected)
    np.testing.assert_allclose(result.embeddings.toarray(), expected_embeddings, rtol=1e-4)


def test_embed_with_rfe_labels_items_by_embedding_column():
    vectors, labels = make_blobs(spread=0.3)
    lists = rank(vectors, depth=90)
    result = embed_with_rfe([Ranking.of(lists)], edge_share=1.0)
    assert len(set(zip(result.components, labels, strict=True))) == result.embeddings.shape[1] == 6
    assert (result.embeddings.toarray().argmax(axis=1) == result.components).all()
    assert (result.lists == rfe(lists, edge_share=1.0)).all()
    assert compute_reference_map(rfe(lists, by_embeddings=True), labels) == pytest.approx(100)


def test_component_labels_follow_the_source_of_the_last_merging_edge():
    targets = np.array([[4], [2], [1], [0], [0]], np.int32)
    confidences = np.array([[2], [3], [1], [0], [4]], np.float32)
    # The edges 4 → 0 and 1 → 2 come first, so the representatives are 4 and 1. The edge 3 → 0 is dropped.
    assert list(_compute_component_labels([(targets, confidences)], 0.8)) == [1, 0, 0, -1, 1]
