"""ECN: expanded cross neighborhoods.

Sarfraz, Schumann, Eberle and Stiefelhagen, CVPR 2018, arXiv:1711.10378.
"""

import numpy as np

from ctxexp.kernels.blocks import compute_locality_order
from ctxexp.kernels.candidates import sort_behind_query_with_scores
from ctxexp.kernels.product import Product
from ctxexp.kernels.ranks import make_ranks
from ctxexp.kernels.sorting import ScoredLists
from ctxexp.kernels.sparse import build_knn_graph, transpose_csr
from ctxexp.parameters import Neighbours, Others
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.graph_memory import compute_array_bytes, estimate_peak
from ctxexp.rerank.common.sparsity import estimate_union_size
from ctxexp.rerank.method import method
from ctxexp.space import Ranking


def estimate_memory(size: ProblemSize, *, k: int, t: int, m: int) -> float:
    """Return the peak bytes of `ecn`."""
    expanded_count = t * (m + 1)
    factor_entries = k + estimate_union_size(size, k, expanded_count)
    # Both factors exist alone, transposed, and in the two stacks of `Product.from_sum`.
    width = 8 * factor_entries + 2 * min(expanded_count, size.item_count) + 2 * size.depth
    return estimate_peak(size, compute_array_bytes(size, width), tile_items=size.item_count / 2)


@method(memory=estimate_memory)
def ecn(ranking: Ranking, *, k: Neighbours = 25, t: Others = 3, m: Others = 8) -> ScoredLists:
    """Score a pair by the similarity of each item's list to the lists of the other's expanded neighbors.

    Args:
        k: Number of top ranks, including the query, on which two lists are compared.
        t: Number of nearest neighbors that start an item's expanded neighborhood.
        m: Number of nearest neighbors that each of those `t` items adds to it.

    Scores:
        The sum of rank-weighted list overlaps over both expanded neighborhoods. It is 0 without any overlap,
        and its scale grows with `k`, `t` and `m`.
    """
    lists = ranking.lists
    rank_weights = build_knn_graph(lists, k + 1 - make_ranks(k))
    neighbors = build_knn_graph(lists[:, 1:], np.ones(t))
    expanded = neighbors + neighbors @ build_knn_graph(lists[:, 1:], np.ones(m))
    expanded_weights = Product(expanded, rank_weights).to_csr(compute_locality_order(lists))
    # With F = rank_weights, Y = expanded, ρ = FFᵀ and G = YF, the score Yρ + (Yρ)ᵀ is GFᵀ + FGᵀ.
    similarity = Product.from_sum(
        (expanded_weights, transpose_csr(rank_weights)), (rank_weights, transpose_csr(expanded_weights))
    )
    return sort_behind_query_with_scores(lists, similarity.find_candidates)
