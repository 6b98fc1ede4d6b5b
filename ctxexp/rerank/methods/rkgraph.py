"""RkGraph: a graph whose edge weights are the rank-biased overlaps of ranked lists.

Pedronette, Almeida and Torres, Pattern Recognition Letters 83, 2016, doi:10.1016/j.patrec.2016.05.021.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import map_rows
from ctxexp.kernels.overlap import build_inverted_index, build_rank_biased_overlap
from ctxexp.kernels.ranks import sort_by_mutual_rank
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import ScoredLists, ScoreFunction, sort_by, sort_by_with_scores
from ctxexp.kernels.sparse import CsrArrays
from ctxexp.parameters import Decay, Iterations, Others
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.graph_memory import (
    compute_array_bytes,
    estimate_peak,
)
from ctxexp.rerank.method import Udlf, method
from ctxexp.space import Ranking


def estimate_memory(size: ProblemSize, *, k: int, **_: Any) -> float:
    """Return the peak bytes that `rkgraph` allocates."""
    lists, top_k = compute_array_bytes(size, size.depth), compute_array_bytes(size, k + 1)
    graphs = 5 * size.input_count * top_k  # The top ids, the float64 G and the inverted index of every input.
    construction = 7 * top_k  # The overlap's arrays, and the inverted index before transposition.
    return estimate_peak(size, lists + graphs + construction, 3 * lists + graphs)


@method(
    title="RkGraph",
    fuses=True,
    memory=estimate_memory,
    udlf=Udlf("RKGRAPH", {"k": "K", "iterations": "T", "p": "P"}),
)
def rkgraph(
    inputs: Sequence[Ranking], *, k: Others = 20, iterations: Iterations = 1, p: Decay = 0.95
) -> ScoredLists:
    """Score a pair by the top-`k` lists that contain both items, weighted by rank-biased overlap.

    Args:
        k: Number of neighbors after the query, and the depth of the overlap.
        iterations: Number of times the graph is built and the lists are sorted.
        p: Decay of the rank-biased overlap. A larger value gives later ranks more weight.

    Scores:
        The negated distance −1 / (1 + edge weight): at least −1, for a pair with no list in common, and
        below 0.
    """
    lists = _fuse_inputs(inputs, k, p) if len(inputs) > 1 else sort_by_mutual_rank(inputs[0].lists)
    for _ in range(iterations - 1):
        lists = sort_by(lists, _make_scorer(lists, k, p))
    return sort_by_with_scores(lists, _make_scorer(lists, k, p))


def _make_scorer(lists: np.ndarray, k: int, p: float) -> ScoreFunction:
    """Return −D = −1 / (1 + 2(GᵀG + Q + Qᵀ)). G is the overlap on the top k + 1, Q is G² on the top k."""
    item_count, top_ids = len(lists), lists[:, : k + 1].astype(np.uint32)
    overlap = build_rank_biased_overlap(lists, k, p)
    g = map_rows(lambda rows: overlap.compute_entries(rows, top_ids[rows]), item_count, k + 1, np.float64)
    postings = build_inverted_index(lists, k + 1)
    return lambda rows, ids: _compute_scores(
        top_ids, g, postings, rows, ids.view(np.uint32), get_scratch_buffer("row", item_count, np.float64)
    )


def _fuse_inputs(inputs: Sequence[Ranking], k: int, p: float) -> np.ndarray:
    """Run one iteration on the last input, then sort its lists by the product of 1 + D over all inputs."""
    scorers = []
    for ranking in inputs:
        lists = sort_by_mutual_rank(ranking.lists)
        scorers.append(_make_scorer(lists, k, p))
    lists = sort_by(lists, scorers[-1])
    return sort_by(lists, lambda rows, ids: -np.asarray(prod(1 - scorer(rows, ids) for scorer in scorers)))


@kernel
def _compute_scores(
    top_ids: np.ndarray,
    g: np.ndarray,
    postings: CsrArrays,
    rows: np.ndarray,
    ids: np.ndarray,
    sums: np.ndarray,
) -> np.ndarray:
    """Return −D[rows[i], ids[i, c]]. `sums` is float64, so that pairs with equal terms (duplicates) tie."""
    indptr, list_ids, positions = postings
    result, k = np.empty(ids.shape, np.float32), top_ids.shape[1] - 1
    for i in range(len(rows)):
        x = rows[i]
        for r in range(k):
            sums[top_ids[x, r]] = g[x, r] ** 2
        for p in range(indptr[x], indptr[x + 1]):
            q, edge_weight = list_ids[p], g[list_ids[p], positions[p]]
            sums[q] += edge_weight**2 if positions[p] < k else 0
            for r in range(k + 1):
                sums[top_ids[q, r]] += edge_weight * g[q, r]
        for c in range(ids.shape[1]):
            result[i, c] = -1 / (1 + 2 * sums[ids[i, c]])
        for q in list_ids[indptr[x] : indptr[x + 1]]:
            for j in top_ids[q]:
                sums[j] = 0
    return result
