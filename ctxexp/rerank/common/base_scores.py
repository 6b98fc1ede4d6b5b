"""The input's distances and cosines, for the methods that blend them into their scores."""

from collections.abc import Callable

import numpy as np

from ctxexp.kernels.blocks import TILE, map_rows, split_rows
from ctxexp.kernels.candidates import sort_behind_query_with_scores
from ctxexp.kernels.dots import compute_dots
from ctxexp.kernels.sorting import CandidateFunction, ScoredLists, ScoreFunction, select_top_k
from ctxexp.neighbors.scaling import Scaler, normalize_l2
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.space import ListedSpace, MatrixSpace, Ranking, Space, VectorSpace
from ctxexp.utils.parallel import limit_blas_threads, map_parallel

MAX_EXACT_ITEM_COUNT = 2048
"""Up to this number of vectors, a row's maximum distance is taken over all items."""
PROBE_COUNT = 256
OUTLIERS_PER_PROBE = 8
"""Above it, the maximum is over this many farthest items of each of `PROBE_COUNT` evenly spaced items."""

BlockFunction = Callable[[np.ndarray], np.ndarray]
"""Maps a block of rows [m] to their distances [m, w] to a fixed set of columns."""


def get_unit_vectors(ranking: Ranking) -> np.ndarray:
    """Return the L2-normalized float32 vectors [n, d] of `ranking`, which must have vectors."""
    assert ranking.space.vectors is not None
    return normalize_l2(ranking.space.vectors)


def sort_by_blended_score(
    lists: np.ndarray, find_candidates: CandidateFunction, compute_base_scores: ScoreFunction, lam: float
) -> ScoredLists:
    """Return lists shaped like `lists`, scored by (1 − `lam`)·candidate score + `lam`·base score."""

    def blend_candidates(rows: np.ndarray, listed_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ids, scores = find_candidates(rows, listed_ids)
        np.multiply(scores, 1 - lam, out=scores, where=scores > -np.inf)
        return ids, scores + lam * compute_base_scores(rows, ids) if lam else scores

    return sort_behind_query_with_scores(lists, blend_candidates)


def make_relative_distance(space: Space) -> ScoreFunction:
    """Return the function D: the squared distance divided by the maximum of its row.

    With the cosine metric, the distance is the Euclidean distance between the unit vectors.
    """
    if isinstance(space, VectorSpace):
        return _make_relative_vector_distance(space)
    if isinstance(space, MatrixSpace):
        return _normalize_by_maxima(space.between, space.matrix.max(axis=1), 2)
    item_count, depth = space.lists.shape
    if not isinstance(space, ListedSpace):
        maxima = np.full(item_count, min(depth, item_count - 1), np.float32)
    elif depth < item_count:  # every row has an unlisted pair at about the largest listed distance
        maxima = np.full(item_count, space.distances.max())
    else:
        maxima = space.distances.max(axis=1)
    return _normalize_by_maxima(space.between, maxima, 2)


def estimate_relative_distance_bytes(size: ProblemSize) -> float:
    """Return the bytes of `make_relative_distance`: the centered vectors, and each thread's probe rows."""
    probe_width = 3 * TILE * min(size.thread_count, PROBE_COUNT // TILE) if size.dimension_count else 0
    return 4 * size.item_count * (size.dimension_count + probe_width)


def _normalize_by_maxima(
    compute_distances: ScoreFunction, maxima: np.ndarray, exponent: int
) -> ScoreFunction:
    divisors = np.where(maxima > 0, maxima, np.inf)
    return lambda rows, ids: (compute_distances(rows, ids) / divisors[rows, None]) ** exponent


def _make_relative_vector_distance(space: VectorSpace) -> ScoreFunction:
    item_count = len(space.vectors)
    if space.metric not in ("euclidean", "cosine"):
        maxima = _estimate_row_maxima(
            lambda ids: lambda rows: space.between(rows, np.tile(ids, (len(rows), 1))), item_count
        )
        return _normalize_by_maxima(space.between, maxima, 2)

    _, points = Scaler.fit_transform(space.vectors, space.metric)
    half_norms = np.einsum("ij,ij->i", points, points) / 2

    def to_half_squares(rows: np.ndarray, ids: np.ndarray, dots: np.ndarray) -> np.ndarray:
        return np.maximum(half_norms[rows, None] + half_norms[ids] - dots, 0)

    def bind_columns(ids: np.ndarray) -> BlockFunction:
        columns = (points if len(ids) == item_count else points[ids]).T
        return lambda rows: to_half_squares(rows, ids, points[rows] @ columns)

    with limit_blas_threads():
        maxima = _estimate_row_maxima(bind_columns, item_count)
    return _normalize_by_maxima(
        lambda rows, ids: to_half_squares(rows, ids, compute_dots(points[rows], points, ids)), maxima, 1
    )


def _estimate_row_maxima(bind_columns: Callable[[np.ndarray], BlockFunction], item_count: int) -> np.ndarray:
    """Return each row's maximum in linear time: a few outliers are the farthest items of nearly all rows."""
    ids = np.arange(item_count, dtype=np.int32)
    if item_count > MAX_EXACT_ITEM_COUNT:
        probes, compute_full_rows = (
            np.linspace(0, item_count - 1, PROBE_COUNT, dtype=np.int32),
            bind_columns(ids),
        )

        def find_outliers(rows: np.ndarray) -> np.ndarray:
            return select_top_k(compute_full_rows(probes[rows]), OUTLIERS_PER_PROBE)

        ids = np.unique(map_rows(find_outliers, PROBE_COUNT, OUTLIERS_PER_PROBE))
    compute_block, blocks = bind_columns(ids), split_rows(item_count, len(ids))
    return np.concatenate(list(map_parallel(lambda rows: compute_block(rows).max(axis=1), blocks)))
