"""The rounds of `auto`: each computes walk profiles on the graph, and rebuilds the graph from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels.blocks import map_rows
from ctxexp.kernels.candidates import sort_behind_query, sort_behind_query_with_scores
from ctxexp.kernels.dots import make_dot_scorer
from ctxexp.kernels.product import Product
from ctxexp.kernels.sorting import ScoredLists, sort_block, sort_candidates
from ctxexp.kernels.sparse import lookup_values, transpose_csr
from ctxexp.rerank.methods.auto.graph import (
    build_undirected_graph,
    compute_edge_weights,
    compute_input_weights,
    compute_support,
    fuse_neighbor_lists,
)
from ctxexp.rerank.methods.auto.metric import (
    Projection,
    fit_projection,
    fit_whitening,
    sample_rows,
    whiten_points,
)
from ctxexp.rerank.methods.auto.scale import AutoParameters
from ctxexp.rerank.methods.auto.walks import compute_profiles, make_overlap_scorer
from ctxexp.space import Ranking

SEARCH_DEPTH = 400
"""The length of the prefix of each list that the rounds use. Only the final sort reads the whole list."""


class InputNeighbors(NamedTuple):
    """One input's nearest neighbors in a round."""

    lists: np.ndarray
    """int32 [n, w], deep enough to contain the reverse ranks of most edges."""
    projection: Projection | None
    """The map to the metric that `lists` is sorted by. It is None for an input without vectors."""


class RoundsResult(NamedTuple):
    """What the rounds have fitted."""

    profiles: csr_array
    """The last walk profiles [n, n], with the same number of entries in every row."""
    anchors: csr_array
    """The anchor terms [n, n] of the first round's edges."""
    input_neighbors: list[InputNeighbors]
    input_weights: list[float]


class _Input(NamedTuple):
    ranking: Ranking
    projection: Projection | None
    directions: np.ndarray | None


def truncate_lists(lists: np.ndarray, depth: int = SEARCH_DEPTH) -> np.ndarray:
    """Return the first `depth` columns as a contiguous array."""
    return np.ascontiguousarray(lists[:, :depth])


def refine_lists(
    rankings: Sequence[Ranking], fused_lists: np.ndarray, parameters: AutoParameters
) -> ScoredLists:
    """Return `fused_lists` sorted by the last round's overlap. Unlisted items can enter."""
    profiles, anchors = run_rounds(rankings, fused_lists, parameters)[:2]
    overlaps = _make_gram_product(profiles)
    del profiles

    def find_candidates(rows: np.ndarray, listed_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ids, scores = overlaps.find_candidates(rows, listed_ids)
        return ids, scores + lookup_values(anchors, rows, ids)

    result = sort_behind_query_with_scores(fused_lists, find_candidates)
    np.minimum(result.scores, parameters.max_score, out=result.scores)
    np.divide(result.scores, parameters.max_score, out=result.scores)
    result.scores[:, 0] = 1
    return result


def run_rounds(
    rankings: Sequence[Ranking],
    fused_lists: np.ndarray,
    parameters: AutoParameters,
    links_queries: bool = False,
) -> RoundsResult:
    """Fit the graph and the walk profiles to `rankings`, whose lists were fused into `fused_lists`.

    With `links_queries`, the result's neighbors are in a learned metric even after a single round. A query
    that is ranked alone does not shape the graph, so it depends more on the choice of its own edges.
    """
    inputs, edge_count = [_prepare_input(ranking) for ranking in rankings], parameters.edge_count
    lists, input_weights = truncate_lists(fused_lists), [1.0] * len(inputs)
    sample, group_size = sample_rows(len(lists)).astype(np.int32), round(parameters.group_size)
    input_neighbors = [_find_neighbors(source, parameters) for source in inputs]
    neighbor_lists = fuse_neighbor_lists([neighbors.lists for neighbors in input_neighbors], input_weights)
    anchors = build_undirected_graph(
        neighbor_lists, parameters.anchor_weight / 2 * compute_edge_weights(neighbor_lists, edge_count, 0)
    )
    edge_weights = compute_edge_weights(neighbor_lists, edge_count, parameters.rank_offset)
    profiles = _walk_graph(neighbor_lists, edge_weights, lists, parameters)
    for _ in range(parameters.round_count - 1):
        lists = sort_behind_query(lists, _make_gram_product(profiles).find_candidates)
        pseudo_positives = lists[sample, 1:group_size] if parameters.learns_metric else None
        input_neighbors = [_find_neighbors(source, parameters, pseudo_positives) for source in inputs]
        neighbor_lists, edge_weights, input_weights = _link_neighbors(input_neighbors, profiles, parameters)
        del profiles
        profiles = _walk_graph(neighbor_lists, edge_weights, lists, parameters)
    if links_queries and parameters.round_count == 1 and inputs[0].directions is not None:
        pseudo_positives = _find_groups(profiles, lists, sample, group_size)[:, 1:]
        input_neighbors = [_find_neighbors(inputs[0], parameters, pseudo_positives)]
    return RoundsResult(profiles, anchors, input_neighbors, input_weights)


def _prepare_input(ranking: Ranking) -> _Input:
    projection, vectors = fit_projection(ranking.space), ranking.space.vectors
    if projection is None or vectors is None or not projection.uses_directions:
        return _Input(ranking, projection, None)
    return _Input(ranking, projection, projection.project_gallery(vectors))


def _find_neighbors(
    source: _Input, parameters: AutoParameters, pseudo_positives: np.ndarray | None = None
) -> InputNeighbors:
    """Sort an input's lists by cosine, after whitening within the groups of `pseudo_positives`."""
    ranking, projection, points = source
    depth = min(ranking.depth, 4 * parameters.edge_count)
    if projection is None or points is None:
        return InputNeighbors(truncate_lists(ranking.lists, depth), projection)
    if pseudo_positives is not None:
        whitening = fit_whitening(points, pseudo_positives, parameters.shrinkage)
        points, projection = whiten_points(points, whitening), projection.append_whitening(whitening)
    score = make_dot_scorer(points)
    lists = sort_candidates(truncate_lists(ranking.lists), lambda rows, ids: (ids, score(rows, ids)), depth)
    return InputNeighbors(lists, projection)


def _find_groups(profiles: csr_array, lists: np.ndarray, rows: np.ndarray, group_size: int) -> np.ndarray:
    """Return each of `rows`, followed by its listed items of highest overlap, up to `group_size` in all."""
    score_overlap, candidates = make_overlap_scorer(profiles), lists[rows, : 4 * group_size]

    def sort_rows(block: np.ndarray) -> np.ndarray:
        return sort_block(
            rows[block], candidates[block], score_overlap(rows[block], candidates[block]), group_size
        )

    return map_rows(sort_rows, len(rows), group_size)


def _link_neighbors(
    input_neighbors: Sequence[InputNeighbors], profiles: csr_array, parameters: AutoParameters
) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """Return the fused neighbor lists, the weights of their edges, and the inputs' weights."""
    input_lists, edge_count = [neighbors.lists for neighbors in input_neighbors], parameters.edge_count
    score_overlap = make_overlap_scorer(profiles) if parameters.uses_support else None
    input_weights = compute_input_weights(input_lists, edge_count, score_overlap)
    neighbor_lists = fuse_neighbor_lists(input_lists, input_weights)
    edge_weights = compute_edge_weights(neighbor_lists, edge_count, parameters.rank_offset)
    if score_overlap:
        edge_weights *= compute_support(neighbor_lists, edge_count, score_overlap)
    return neighbor_lists, edge_weights, input_weights


def _walk_graph(
    neighbor_lists: np.ndarray, edge_weights: np.ndarray, lists: np.ndarray, parameters: AutoParameters
) -> csr_array:
    """Return the profiles on the graph of `neighbor_lists`, each solved among the items of `lists`."""
    graph, depth = build_undirected_graph(neighbor_lists, edge_weights), lists.shape[1]
    return compute_profiles(graph, lists, parameters.alpha, min(depth, max(64, depth // 2)))


def _make_gram_product(profiles: csr_array) -> Product:
    """Return the overlaps of all pairs of items: the Bhattacharyya coefficients of their walks."""
    return Product(profiles, transpose_csr(profiles))
