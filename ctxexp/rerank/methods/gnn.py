"""Re-ranking as a graph neural network.

Zhang, Jiang, Zheng, Tan, Ding and Yang, 2020, arXiv:2012.07620.
"""

import numpy as np

from ctxexp.kernels.blocks import compute_locality_order
from ctxexp.kernels.dots import compute_listed_dots, make_dot_scorer
from ctxexp.kernels.graphs import normalize_rows_l2
from ctxexp.kernels.product import Product
from ctxexp.kernels.sorting import ScoredLists
from ctxexp.kernels.sparse import build_knn_graph, transpose_csr
from ctxexp.parameters import Fraction, Neighbours, Top
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.base_scores import get_unit_vectors, sort_by_blended_score
from ctxexp.rerank.common.graph_memory import compute_array_bytes, estimate_peak
from ctxexp.rerank.common.sparsity import SYMMETRIC_FACTOR, estimate_union_size
from ctxexp.rerank.method import method
from ctxexp.space import Ranking

LAYER_COUNT = 2


def estimate_memory(size: ProblemSize, *, k: int, k2: int, lam: float) -> float:
    """Return the peak bytes of `gnn`."""
    input_entries = entries = float(k)
    for _ in range(LAYER_COUNT if k2 > 1 else 0):
        input_entries, entries = entries, estimate_union_size(size, SYMMETRIC_FACTOR * entries, k2)
    # A layer has its input, the symmetrized input, and its output both in blocks and assembled.
    layer_width = 2 * (1 + SYMMETRIC_FACTOR) * input_entries + 4 * entries
    # The encodings, their values before normalization, their transpose, and the result.
    sort_width = 5 * entries + 2 * size.depth
    width = size.dimension_count + 2 * k2 + max(layer_width, sort_width)
    return estimate_peak(size, compute_array_bytes(size, width), tile_items=size.item_count / 2)


@method(needs="vectors", memory=estimate_memory)
def gnn(ranking: Ranking, *, k: Neighbours = 26, k2: Top = 7, lam: Fraction = 0.3) -> ScoredLists:
    """Encode each item by its nearest neighbors, and propagate the encodings twice over the kNN graph.

    Args:
        k: Number of top ranks, including the query, in an item's initial encoding.
        k2: Number of top ranks over which the encodings are aggregated. 1 disables propagation.
        lam: Weight of the input vectors' cosine similarity in the score.

    Scores:
        (1 − lam)·(cosine of the encodings) + lam·(cosine of the vectors), at most 1. With `k2=1` the first
        term is the number of common neighbors instead.
    """
    lists, vectors, order = ranking.lists, get_unit_vectors(ranking), compute_locality_order(ranking.lists)
    edge_weights = build_knn_graph(lists, compute_listed_dots(vectors, lists[:, :k2].copy()) ** 2)
    encodings = build_knn_graph(lists, np.ones(k))
    for _ in range(LAYER_COUNT if k2 > 1 else 0):
        encodings = normalize_rows_l2(
            Product(edge_weights, encodings + transpose_csr(encodings)).to_csr(order)
        )
    similarity = Product(encodings, transpose_csr(encodings))
    return sort_by_blended_score(lists, similarity.find_candidates, make_dot_scorer(vectors), lam)
