"""RFE: rank flow embedding.

Valem, Pedronette and Latecki, IEEE TIP 32, 2023, doi:10.1109/TIP.2023.3268868.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import compute_locality_order, map_rows
from ctxexp.kernels.graphs import multiply_by_transpose
from ctxexp.kernels.product import Product
from ctxexp.kernels.ranks import (
    compute_log_weights,
    make_ranks,
    merge_distinct_ids,
    score_reverse_ranks,
    sort_union,
)
from ctxexp.kernels.sorting import (
    ScoredLists,
    map_scored_rows,
    sort_block,
    sort_by,
    sort_by_with_scores,
    sort_candidates_with_scores,
)
from ctxexp.kernels.sparse import (
    build_csr_matrix,
    build_knn_graph,
    find_largest_entries,
    get_csr_arrays,
    lookup_values,
    pad_rows,
    scale_rows,
    sum_largest_entries,
    transpose_csr,
)
from ctxexp.parameters import Fraction, Iterations, Neighbours, Positive, check_parameters
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.graph_memory import (
    compute_array_bytes,
    count_product_tile_items,
    estimate_peak,
    estimate_two_step_neighbors,
)
from ctxexp.rerank.method import Udlf, method
from ctxexp.space import Ranking

UDLF_KEYS = {
    "k": "K",
    "iterations": "T",
    "steepness": "PA",
    "edge_share": "TH_CC",
    "components": "PERFORM_CCS",
    "by_embeddings": "RERANK_BY_EMB",
}

QUERY_SCORE = 2.0**30
"""The score that keeps the query first in the Cartesian product stage."""


class RfeResult(NamedTuple):
    lists: np.ndarray
    scores: np.ndarray
    embeddings: csr_array | None = None
    """float32 [item_count, component_count]: the affinity of every item to every component."""
    components: np.ndarray | None = None
    """[item_count]: every item's component, which is a column of `embeddings`, or -1 for a singleton."""


def estimate_memory(size: ProblemSize, *, k: int, **_: Any) -> float:
    """Return the peak bytes that `rfe` allocates."""
    lists, top_k = compute_array_bytes(size, size.depth), compute_array_bytes(size, k)
    edge_size = estimate_two_step_neighbors(size, k - 1)  # The neighbor at rank k has weight 0.
    entries = compute_array_bytes(size, edge_size)
    return estimate_peak(
        size,
        (2 * size.input_count + 2) * lists,  # A graph of Φ for every input, or two pairs of lists and scores.
        2 * lists + 6.5 * entries,  # H₀, its transpose, and the sparser H while its blocks are stacked.
        2 * lists + 2 * entries + 14 * top_k,  # H, the edges and their sort keys.
        4 * lists + 2 * entries,  # The last sort, with Z, E and Eᵀ.
        tile_items=count_product_tile_items(size),
    )


def embed_with_rfe(inputs: Sequence[Ranking], **parameters: Any) -> RfeResult:
    """Run `rfe` once with `parameters`, and return its lists, scores, embeddings and components."""
    return _run_stages(inputs, **check_parameters(rfe.function, parameters, "rerank"), embed=True)


@method(fuses=True, memory=estimate_memory, embed=embed_with_rfe, udlf=Udlf("RFE", UDLF_KEYS))
def rfe(
    inputs: Sequence[Ranking],
    *,
    k: Neighbours = 20,
    iterations: Iterations = 2,
    steepness: Positive = 0.1,
    edge_share: Fraction = 0.0,
    components: bool = True,
    by_embeddings: bool = False,
) -> ScoredLists:
    """Re-rank on a reciprocal hypergraph, then by the connected components of its most confident edges.

    Args:
        k: Neighborhood size, including the query.
        iterations: Number of times the lists are sorted by the overlap of their hyperedges.
        steepness: Slope of the sigmoid that weights the ranks in the first sort.
        edge_share: Fraction of the top-`k` edges that form the components. 0 uses half of the mean
            hyperedge weight.
        components: Whether to re-rank by the connected components.
        by_embeddings: Whether to finish with a sort by the cosine of the items' embeddings, which are their
            affinities to the components.

    Scores:
        The non-negative hypergraph affinity of the pair. An item that the component stage moves forward has
        that stage's value plus the highest affinity in its list. The query has at least the score of its
        first neighbor, and an outlier has only scores of 0. With `by_embeddings`, the score is
        (1 + cosine) / previous rank.
    """
    result = _run_stages(inputs, k, iterations, steepness, edge_share, components, by_embeddings)
    return ScoredLists(result.lists, result.scores)


def _run_stages(
    inputs: Sequence[Ranking],
    k: int,
    iterations: int,
    steepness: float,
    edge_share: float,
    components: bool,
    by_embeddings: bool,
    embed: bool = False,
) -> RfeResult:
    """Run `rfe` with checked parameters. With `embed`, the result includes embeddings and components."""
    if len(inputs) == 1:
        lists = inputs[0].lists
    else:
        lists = _fuse_inputs([ranking.lists for ranking in inputs], k, steepness)
    lists = sort_by(lists, _compute_reciprocity(lists, k, steepness))
    for _ in range(iterations):
        lists = _sort_by_overlap(lists, k)
    lists, scores = _sort_by_cartesian_product(lists, k)

    edges: list[tuple[np.ndarray, np.ndarray]] = []

    def embed_items() -> tuple[np.ndarray, csr_array, csr_array]:
        """Return the component labels, Z and E. A second call pools the edges of both calls, as in UDLF."""
        nonlocal edge_share
        h = _build_hypergraph(lists, k)
        edge_weights = _compute_edge_weights(h, k)
        edge_share = edge_share or float(edge_weights.mean()) / 2
        edges.append(_score_edges(lists, h, edge_weights, k))
        labels = _compute_component_labels(edges, edge_share)
        z = Product(_build_membership_matrix(labels), h).to_csr()
        return labels, z, Product(h, transpose_csr(z)).to_csr(compute_locality_order(lists))

    if components:
        lists, scores = _sort_by_components(lists, scores, *embed_items()[1:], k)
    if not (embed or by_embeddings):
        return RfeResult(lists, scores)
    labels, _, embeddings = embed_items()
    if by_embeddings:
        lists, scores = _sort_by_embeddings(lists, embeddings)
    return RfeResult(lists, scores, embeddings, labels)


def _compute_reciprocity(lists: np.ndarray, k: int, steepness: float) -> np.ndarray:
    """Return Φ = σ(r_q(j))² · σ(r_j(q)) on listed pairs. σ is rounded as in UDLF, which decides many ties."""
    depth = lists.shape[1]
    sigma = 1 - expit(steepness * (np.arange(depth + 3) - k // 2)).astype(np.float32)
    sigma[1] = 1
    forward_weights = sigma[1 : depth + 1].astype(np.float64) ** 2
    return score_reverse_ranks(lists, depth + 2, lambda reverse: forward_weights * sigma.take(reverse))


def _fuse_inputs(inputs: list[np.ndarray], k: int, steepness: float) -> np.ndarray:
    """Sort the union of the lists by the sum of 1 + Φ over the inputs that list a pair."""
    graphs = [build_knn_graph(lists, 1 + _compute_reciprocity(lists, k, steepness)) for lists in inputs]
    return sort_union(
        inputs, lambda rows, ids: np.sum([lookup_values(graph, rows, ids) for graph in graphs], axis=0)
    )


def _build_hypergraph(lists: np.ndarray, k: int) -> csr_array:
    """Return H = H₀ ∘ H₀ᵀ, with H₀ = R + R·R = R·(I + R)."""
    weights = compute_log_weights(k)[:-1]  # The weight of rank k is 0.
    h0 = Product(build_knn_graph(lists, weights), build_knn_graph(lists, np.append(2, weights[1:]))).to_csr(
        compute_locality_order(lists)
    )
    return multiply_by_transpose(h0)


def _compute_edge_weights(h: csr_array, k: int) -> np.ndarray:
    """Return e: the sum of the `k` largest entries of every row of H, divided by the maximum sum."""
    sums = sum_largest_entries(h, k)
    return (sums / sums.max()).astype(np.float32)


def _sort_by_overlap(lists: np.ndarray, k: int) -> np.ndarray:
    """Sort by (HHᵀ)[q, j] / r_q(j). H is symmetric."""
    h = _build_hypergraph(lists, k)
    overlap, ranks = Product(h, h), make_ranks(lists.shape[1])
    return sort_by(lists, lambda rows, listed: overlap.compute_entries(rows, listed) / ranks)


def _sort_by_cartesian_product(lists: np.ndarray, k: int) -> ScoredLists:
    """Sort by Hᵀ diag(e) H. Unlisted items with a positive score are candidates too."""
    h = _build_hypergraph(lists, k)
    product = Product(h, scale_rows(h, _compute_edge_weights(h, k)))

    def find_candidates(rows: np.ndarray, listed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ids, scores = product.find_candidates(rows, listed)
        scores[:, 0] = QUERY_SCORE
        return ids, scores

    result = sort_candidates_with_scores(lists, find_candidates)
    result.scores[:, 0] = result.scores[:, 1]
    return result


def _score_edges(
    lists: np.ndarray, h: csr_array, edge_weights: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets [n, k − 1] of the edges, which are the ranks 2 to `k`, and their confidences."""
    targets, product = lists[:, 1:k].copy(), Product(h, h)
    order = compute_locality_order(lists)
    overlap = map_rows(lambda rows: product.compute_entries(rows, targets[rows]), order, k - 1, np.float32)
    return targets, overlap * edge_weights[:, None] * edge_weights[targets]


def _compute_component_labels(edges: list[tuple[np.ndarray, np.ndarray]], edge_share: float) -> np.ndarray:
    """Label the components of the most confident `edge_share` of `edges`, by increasing representative.

    A singleton gets -1.
    """
    targets, confidences = (np.hstack(arrays) for arrays in zip(*edges, strict=True))
    order = np.argsort(targets, axis=1)
    targets, confidences = np.take_along_axis(targets, order, 1), np.take_along_axis(confidences, order, 1)
    keys = confidences.ravel().view(np.int32).astype(np.int64) << 32 | np.arange(targets.size)
    dropped_count = targets.size - int(np.ceil(edge_share * targets.size))
    selected = np.sort(np.partition(keys, dropped_count)[dropped_count:])[::-1] & 0xFFFFFFFF
    roots = _find_representatives(selected // targets.shape[1], targets.ravel()[selected], len(targets))
    is_component = np.bincount(roots, minlength=len(roots)) > 1
    return np.where(is_component, np.cumsum(is_component) - 1, -1)[roots]


@kernel
def _find_representatives(sources: np.ndarray, targets: np.ndarray, item_count: int) -> np.ndarray:
    """Run union-find on the edges in order. A merged component keeps the representative of the source."""
    parents = np.empty(item_count, np.int64)
    for item in range(item_count):
        parents[item] = item
    for edge in range(len(sources)):
        parents[_find_root(parents, np.int64(targets[edge]))] = _find_root(parents, sources[edge])
    for item in range(item_count):
        parents[item] = _find_root(parents, item)
    return parents


@kernel
def _find_root(parents: np.ndarray, item: int | np.int64) -> int | np.int64:
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


def _build_membership_matrix(labels: np.ndarray) -> csr_array:
    """Return M, the 0/1 matrix [component_count, item_count]."""
    members = np.argsort(labels, kind="stable")[np.count_nonzero(labels < 0) :].astype(np.int32)
    ones = np.ones(len(members), np.float32)
    return build_csr_matrix(np.bincount(labels[members]), members, ones, len(labels))


def _build_pair_weights(z: csr_array, k: int) -> csr_array:
    """Return √(ab) at (x_a, x_b), where x are the columns of the `k` largest entries of a row of Z.

    A pair has one entry for every component that contains it, in component order; lookups read the last.
    """
    item_count = z.shape[1]
    top_items = find_largest_entries(z, k)[0]
    valid_mask, sqrt_ranks = top_items >= 0, np.sqrt(make_ranks(k))
    weights = (valid_mask * sqrt_ranks)[valid_mask]
    postings = transpose_csr(
        build_csr_matrix(valid_mask.sum(axis=1), top_items[valid_mask], weights, item_count)
    )
    pair_mask = valid_mask[postings.indices]
    pair_counts = np.diff(np.append(0, np.cumsum(pair_mask.sum(axis=1)))[postings.indptr])
    return build_csr_matrix(
        pair_counts,
        top_items[postings.indices][pair_mask],
        (postings.data[:, None] * sqrt_ranks)[pair_mask],
        item_count,
    )


def _sort_by_components(
    lists: np.ndarray, previous_scores: np.ndarray, z: csr_array, embeddings: csr_array, k: int
) -> ScoredLists:
    """Sort by S[x_a, x_b] = (1 + √(ab)·⟨E[x_a], E[x_b]⟩) / r(x_b), for the top `k` items x of a component.

    S is 0 for all other pairs, which keep their order and their `previous_scores`. A positive S is added to
    the row's highest previous score, so that the scores do not increase along a row.
    """
    item_count, depth = lists.shape
    pair_weights = _build_pair_weights(z, k)
    pair_arrays, inner_products = get_csr_arrays(pair_weights), Product(embeddings, transpose_csr(embeddings))

    def sort_rows(rows: np.ndarray) -> ScoredLists:
        paired_ids = np.sort(pad_rows(pair_arrays, rows, 0)[0], axis=1)
        paired_ids = np.where(paired_ids < 0, rows[:, None], paired_ids)
        ids, valid_mask = merge_distinct_ids(rows, [lists[rows], paired_ids], item_count)
        width = valid_mask.sum(axis=1).max()
        ids, valid_mask = ids[:, :width], valid_mask[:, :width]
        weights = lookup_values(pair_weights, rows, ids)
        ranks = np.append(make_ranks(depth), np.full(width - depth, depth + 2, np.float32))
        s = (weights > 0) * (1 + weights * inner_products.compute_entries(rows, ids)) / ranks
        s[~valid_mask] = -np.inf
        scores = s + previous_scores[rows, :1]
        np.copyto(scores[:, :depth], previous_scores[rows], where=s[:, :depth] == 0)
        scores.sort(axis=1)
        return ScoredLists(sort_block(rows, ids, s, depth), scores[:, : -depth - 1 : -1])

    return map_scored_rows(sort_rows, compute_locality_order(lists), depth)


def _sort_by_embeddings(lists: np.ndarray, embeddings: csr_array) -> ScoredLists:
    """Sort by (1 + cos(E[q], E[j])) / r_q(j). The cosine with a zero row is 0."""
    norms = np.sqrt(embeddings.astype(np.float64).power(2).sum(axis=1))
    unit_rows = scale_rows(embeddings, 1 / np.where(norms, norms, 1))
    cosines, ranks = Product(unit_rows, transpose_csr(unit_rows)), make_ranks(lists.shape[1])
    return sort_by_with_scores(
        lists, lambda rows, listed: (1 + cosines.compute_entries(rows, listed)) / ranks
    )
