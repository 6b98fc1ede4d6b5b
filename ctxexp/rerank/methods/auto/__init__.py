"""auto: random walks at a scale that is estimated from the lists, on a graph that the walks refine.

docs/auto.md describes it.
"""

from collections.abc import Sequence

import numpy as np

from ctxexp.errors import emit_warning, format_parameter
from ctxexp.kernels.ranks import make_ranks
from ctxexp.kernels.sorting import ScoredLists
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.method import method
from ctxexp.rerank.methods.auto.graph import fuse_lists
from ctxexp.rerank.methods.auto.metric import MAX_DIMENSIONS
from ctxexp.rerank.methods.auto.model import AutoModel, PlainModel, rank_fused_queries
from ctxexp.rerank.methods.auto.rounds import SEARCH_DEPTH, refine_lists, truncate_lists
from ctxexp.rerank.methods.auto.scale import AutoParameters
from ctxexp.rerank.models import get_gallery, get_queries, prepend_gallery
from ctxexp.space import Ranking

MIN_ITEMS = 64
"""Smaller collections give too little context for a reliable gain."""
MIN_DEPTH = 3
MIN_MIXING = 0.5
"""The minimum fraction of gallery items among the queries' ten nearest, relative to chance."""


def fit_model(gallery: Ranking, **_: object) -> AutoModel | PlainModel:
    """Fit `auto` to a `gallery` with vectors."""
    return AutoModel.fit(gallery) if _check_context([gallery]) else PlainModel.fit(gallery)


def estimate_memory(size: ProblemSize, **_: object) -> float:
    """Return the peak bytes: the result, a round's lists and profiles, and each input's points and edges."""
    list_bytes = (12 if size.input_count > 1 else 8) * size.depth + 20 * min(size.depth, SEARCH_DEPTH)
    input_bytes = 4 * min(size.dimension_count, MAX_DIMENSIONS) + 400
    return size.item_count * (list_bytes + (size.input_count + 1) * input_bytes) + size.thread_count * 2e7


@method(
    prefers_vectors=True,
    fuses=True,
    independent=True,
    joint_parameter="joint",
    memory=estimate_memory,
    fit=fit_model,
    fit_depth=lambda depth, **_: min(depth, SEARCH_DEPTH),
)
def auto(inputs: Sequence[Ranking], *, joint: bool = False) -> ScoredLists:
    """Rank by the overlap of random walks on the nearest-neighbor graph, with nothing to tune.

    Args:
        joint: Rank separate queries together with the gallery, so that they give each other context.
            By default each query is ranked alone.

    Scores:
        From 0 to 1: the overlap of the two walks, plus a term for mutual nearest neighbors. Items with a
        score of 0 share no context with the query. The scores of a query that is ranked alone fall towards 0
        if it is far from every item.
    """
    if inputs[0].queries:
        return prepend_gallery(inputs[0].lists[: inputs[0].gallery_size], _rank_queries_alone(inputs))
    lists = fuse_lists([ranking.lists for ranking in inputs], [1] * len(inputs))
    if not _check_context(inputs) or not _check_mixing(lists, inputs[0].joint_query_count):
        return _score_by_rank(lists)
    return refine_lists(inputs, lists, AutoParameters.from_lists(truncate_lists(lists), len(inputs)))


def _rank_queries_alone(inputs: Sequence[Ranking]) -> ScoredLists:
    """Fit to the gallery of `inputs`, and return the lists [query_count, L] of their separate queries."""
    first = inputs[0]
    if len(inputs) > 1 or first.space.vectors is None:
        lists = fuse_lists([ranking.lists for ranking in inputs], [1] * len(inputs), first.queries)
        return rank_fused_queries(inputs, lists) if _check_context(inputs) else _score_by_rank(lists)
    model, (queries, lists) = fit_model(get_gallery(first)), get_queries(first)
    if isinstance(model, PlainModel):
        return model.rerank_lists(queries, lists)
    mask = np.ones(first.gallery_size, bool)
    return model.search(queries, first.depth, mask, mask)


def _check_context(inputs: Sequence[Ranking]) -> bool:
    """Return whether there are enough items and ranks for re-ranking, and warn if not."""
    item_count, depth = inputs[0].gallery_size, inputs[0].depth
    result = "left the lists unchanged" if len(inputs) == 1 else "only fused the lists"
    if item_count < MIN_ITEMS:
        emit_warning(f"auto {result}: it needs at least {MIN_ITEMS} items, and there are {item_count}.")
    elif depth < MIN_DEPTH:
        emit_warning(f"auto {result}: it needs {format_parameter('ranking.depth', MIN_DEPTH)} or more.")
    return item_count >= MIN_ITEMS and depth >= MIN_DEPTH


def _check_mixing(lists: np.ndarray, query_count: int) -> bool:
    """Return whether walks from the joint queries can reach the gallery, and warn if not."""
    gallery_size = len(lists) - query_count
    threshold = MIN_MIXING * gallery_size / len(lists)
    if not query_count or float((lists[gallery_size:, 1:11] < gallery_size).mean()) >= threshold:
        return True
    emit_warning(
        "auto left the lists unchanged: the queries are much nearer to each other than to the gallery, as if "
        "from another domain. Subtract each set's mean from its vectors."
    )
    return False


def _score_by_rank(lists: np.ndarray) -> ScoredLists:
    """Return a copy of `lists` with their reciprocal ranks."""
    return ScoredLists(lists.copy(), np.tile(1 / make_ranks(lists.shape[1]), (len(lists), 1)))
