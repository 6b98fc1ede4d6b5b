"""LHRR: log-based hypergraph of ranking references.

Pedronette, Valem, Almeida and Torres, IEEE TIP 28, 2019, doi:10.1109/TIP.2019.2920526.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from scipy.sparse import csr_array, eye_array

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import compute_locality_order
from ctxexp.kernels.product import Product
from ctxexp.kernels.ranks import (
    compute_log_weights,
    compute_mutual_scores,
    lookup_ranks,
    sort_by_mutual_rank,
    sort_union,
)
from ctxexp.kernels.sorting import (
    ScoredLists,
    argsort_descending,
    map_scored_rows,
    sort_block_with_scores,
    sort_by,
)
from ctxexp.kernels.sparse import (
    build_knn_graph,
    map_values,
    scale_rows,
    sum_largest_entries,
    transpose_csr,
)
from ctxexp.parameters import Iterations, Neighbours
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.graph_memory import (
    compute_array_bytes,
    count_product_tile_items,
    estimate_peak,
    estimate_two_step_neighbors,
)
from ctxexp.rerank.method import Udlf, method
from ctxexp.space import Ranking

# The neighbor at rank k has weight 0 but is a member of the hyperedge, which determines the unlisted
# candidates. Its weight is replaced by LAST_RANK_WEIGHT, which is too small to change a float32 sum. An entry
# of H up to MIN_MEMBERSHIP comes only from such neighbors.
LAST_RANK_WEIGHT, MIN_MEMBERSHIP = 2.0**-48, 2.0**-36


def estimate_memory(size: ProblemSize, *, k: int, **_: Any) -> float:
    """Return the peak bytes that `lhrr` allocates."""
    lists, edge_size = compute_array_bytes(size, size.depth), estimate_two_step_neighbors(size, k)
    # H and Hᵀ have two arrays each. Their masked forms and diag(w)·H share the indices. The freed
    # blocks that H was stacked from stay partly resident.
    hypergraph = 8 * compute_array_bytes(size, edge_size)
    # The last input is sorted into new lists and scores, beside the results of the other inputs.
    iteration = (size.input_count + 2) * lists + hypergraph
    fusion = (size.input_count + 3) * lists if size.input_count > 1 else 0
    return estimate_peak(size, iteration, fusion, tile_items=count_product_tile_items(size))


@method(fuses=True, memory=estimate_memory, udlf=Udlf("LHRR", {"k": "K", "iterations": "T"}))
def lhrr(
    inputs: Sequence[Ranking],
    *,
    k: Neighbours = 18,
    iterations: Iterations = 2,
    outsiders: Literal["udlf", "rescored"] = "udlf",
) -> ScoredLists:
    """Score a pair by the hyperedges (an item's neighbors and their neighbors) that contain both items.

    Args:
        k: Neighborhood size, including the query.
        iterations: Number of times the hypergraph is built and the lists are sorted. A fusion runs that many
            iterations on every input, and then one on the fused lists.
        outsiders: How unlisted items enter a list. "udlf" ranks them by one of the score's three factors, as
            UDLF does; "rescored" uses all three, which is more accurate on short lists.

    Scores:
        The product of three non-negative hypergraph affinities, with no upper bound. The query has the score
        of its first neighbor. With `outsiders="udlf"`, a previously unlisted item has only the first factor,
        and a score is capped at the score before it.
    """
    if len(inputs) == 1:
        return _run_iteration(_prepare_last_iteration(inputs[0], k, iterations, outsiders), k, outsiders)[0]
    return _run_iteration(_fuse_inputs(inputs, k, iterations, outsiders), k, outsiders)[0]


def _prepare_last_iteration(ranking: Ranking, k: int, iterations: int, outsiders: str) -> np.ndarray:
    """Return the lists after the initial sort and `iterations` − 1 iterations."""
    lists = sort_by_mutual_rank(ranking.lists)
    for _ in range(iterations - 1):
        lists = _run_iteration(lists, k, outsiders)[0].lists
    return lists


def _run_iteration(lists: np.ndarray, k: int, outsiders: str) -> tuple[ScoredLists, np.ndarray]:
    """Return the lists sorted by S = (1 + Hᵀ diag(w) H) ∘ (HHᵀ) ∘ (HH)ᵀ, and the hyperedge weights w."""
    item_count, depth = lists.shape
    order = compute_locality_order(lists)
    members = _build_hypergraph(lists, k, order)
    members_t = transpose_csr(members)
    h, h_t = _mask_zero_weight_members(members), _mask_zero_weight_members(members_t)
    edge_weights = sum_largest_entries(h, k)
    cartesian = Product(members_t, scale_rows(members, edge_weights))
    edge_overlap, two_step_paths = Product(h, h_t), Product(h_t, h_t)

    def score_pairs(rows: np.ndarray, ids: np.ndarray, c: np.ndarray) -> np.ndarray:
        scores = (1 + c) * edge_overlap.compute_entries(rows, ids) * two_step_paths.compute_entries(rows, ids)
        scores[:, 0] = np.inf
        return scores

    def rerank_block(rows: np.ndarray) -> ScoredLists:
        listed = lists[rows]
        c, unlisted, unlisted_c = cartesian.find_top_unlisted(
            rows, listed, depth if depth < item_count else 0
        )
        if outsiders == "rescored":
            ids, c = np.hstack([listed, unlisted]), np.hstack([c, unlisted_c])
            scores = np.where(c < 0, -np.inf, score_pairs(rows, ids, np.maximum(c, 0)))
            return sort_block_with_scores(rows, ids, scores, depth)
        scores = score_pairs(rows, listed, c)
        return ScoredLists(
            *_merge_unlisted(listed, scores, argsort_descending(scores), unlisted, 1 + unlisted_c)
        )

    return map_scored_rows(rerank_block, order, depth), edge_weights


def _build_hypergraph(lists: np.ndarray, k: int, order: np.ndarray) -> csr_array:
    """Return H = I + R·R, with `MIN_MEMBERSHIP` for the members of weight 0."""
    r = build_knn_graph(lists, np.maximum(compute_log_weights(k), LAST_RANK_WEIGHT))
    identity = eye_array(len(lists), dtype=np.float32, format="csr")
    members = Product.from_sum((r, r), (identity, identity)).to_csr(order)
    np.maximum(members.data, MIN_MEMBERSHIP, out=members.data)
    return members


def _mask_zero_weight_members(members: csr_array) -> csr_array:
    return map_values(lambda data: data * (data > MIN_MEMBERSHIP), members)


@kernel
def _merge_unlisted(
    listed: np.ndarray,
    scores: np.ndarray,
    order: np.ndarray,
    unlisted: np.ndarray,
    unlisted_scores: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Merge as UDLF does: an unlisted item gets the first free rank after the *number* of listed items whose
    score is at least its score. `order` sorts `scores`, and `unlisted_scores` is sorted.

    Returns the lists and the running minimum of their scores, because this merge is not sorted by score.
    """
    lists, merged_scores = np.empty(listed.shape, np.int32), np.empty(listed.shape, np.float32)
    depth = listed.shape[1]
    for i in range(len(listed)):
        higher_count = listed_index = unlisted_index = 0
        min_score = np.float32(np.inf)
        for column in range(depth):
            has_candidate = unlisted_index < unlisted.shape[1] and unlisted_scores[i, unlisted_index] > 0
            while (
                has_candidate
                and higher_count < depth
                and scores[i, order[i, higher_count]] >= unlisted_scores[i, unlisted_index]
            ):
                higher_count += 1
            if has_candidate and column >= higher_count:
                lists[i, column], score = unlisted[i, unlisted_index], unlisted_scores[i, unlisted_index]
                unlisted_index += 1
            else:
                lists[i, column], score = listed[i, order[i, listed_index]], scores[i, order[i, listed_index]]
                listed_index += 1
            merged_scores[i, column] = min_score = min(min_score, score)
        merged_scores[i, 0] = merged_scores[i, 1]
    return lists, merged_scores


def _fuse_inputs(inputs: Sequence[Ranking], k: int, iterations: int, outsiders: str) -> np.ndarray:
    """Re-rank every input, and merge the lists with every row weighted by its hyperedge weight."""

    def rerank_input(ranking: Ranking) -> tuple[np.ndarray, np.ndarray]:
        result, edge_weights = _run_iteration(
            _prepare_last_iteration(ranking, k, iterations, outsiders), k, outsiders
        )
        return result.lists, edge_weights

    results, depth = [rerank_input(ranking) for ranking in inputs], inputs[0].depth
    rank_weights = np.append(0, np.log(depth + 2) / np.log(np.arange(2, depth + 2)))

    def compute_affinity(rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        terms = [
            (1 + edge_weights[rows, None]) * rank_weights[lookup_ranks(lists, rows, ids, 0)]
            for lists, edge_weights in results
        ]
        return np.sum(terms, axis=0)

    fused = sort_union([lists for lists, _ in results], compute_affinity)
    mutual_scores = compute_mutual_scores(fused)
    return sort_by(fused, lambda rows, listed: compute_affinity(rows, listed) + mutual_scores[rows])
