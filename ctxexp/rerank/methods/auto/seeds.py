"""The links from a separate query to the gallery: its nearest items, and the weights of those edges."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import map_rows
from ctxexp.kernels.pairs import compute_pair_distances
from ctxexp.rerank.methods.auto.cells import CellIndex
from ctxexp.rerank.methods.auto.graph import weight_edges
from ctxexp.rerank.methods.auto.metric import Projection, sample_rows
from ctxexp.rerank.methods.auto.profile_index import Seeds
from ctxexp.rerank.methods.auto.scale import MIN_EDGE_COUNT, AutoParameters
from ctxexp.space import Metric, Ranking

COPY_TOLERANCE = 0.01
"""A query is a copy of an item within this fraction of the gallery's median distance to a nearest item."""
COPY_ANCHOR = 4
"""The anchor term of such an item, which exceeds every other score."""
OUTLIER_QUANTILE = 0.99
TYPICALITY_EXPONENT = 4


@dataclass(frozen=True)
class VectorLinker:
    """Links query vectors to the gallery, in the metric that the rounds have learned."""

    projection: Projection
    cells: CellIndex
    fitted_vectors: np.ndarray
    added_vectors: np.ndarray
    median_distance: float
    """The median, over the gallery, of the distance to the nearest different item in the input's metric."""
    outlier_distance: float
    """The `OUTLIER_QUANTILE` of those distances."""

    @staticmethod
    def fit(vectors: np.ndarray, projection: Projection, neighbor_lists: np.ndarray) -> VectorLinker:
        """Fit to the gallery's `vectors` [n, d], whose `neighbor_lists` are sorted in `projection`."""
        quantiles = measure_nearest_distances(vectors, projection.metric, neighbor_lists)
        cells = CellIndex.fit(projection.project_gallery(vectors), neighbor_lists)
        return VectorLinker(projection, cells, vectors, vectors[:0], *quantiles)

    @cached_property
    def point_quantiles(self) -> tuple[float, float]:
        """The counterparts of `median_distance` and `outlier_distance` in the learned metric."""
        squared_distances = self.cells.fitted.neighbor_distances
        return _compute_nearest_quantiles(
            np.sqrt(squared_distances[sample_rows(len(squared_distances)), :MIN_EDGE_COUNT])
        )

    def link_queries(
        self, queries: np.ndarray, points: np.ndarray, parameters: AutoParameters, mask: np.ndarray
    ) -> tuple[Seeds, np.ndarray]:
        """Return the seeds, which are in `mask`, and the typicality [m] of `queries` at `points`."""
        ids, point_distances = self.cells.search(points, parameters.edge_count, mask)
        seeds = build_seeds(ids, self.cells.compute_reverse_ranks(ids, point_distances), parameters)
        distances = self._compute_distances(queries, ids)
        nearest = distances.min(axis=1, keepdims=True)
        seeds.anchors[(distances == nearest) & (nearest <= COPY_TOLERANCE * self.median_distance)] = (
            COPY_ANCHOR
        )
        typicality = _compute_typicality(nearest[:, 0], self.median_distance, self.outlier_distance)
        return seeds, np.minimum(
            typicality, _compute_typicality(np.sqrt(point_distances[:, 0]), *self.point_quantiles)
        )

    def add_vectors(self, vectors: np.ndarray, mask: np.ndarray) -> VectorLinker:
        """Return the linker with `vectors` appended. Their neighbors are among the items of `mask`."""
        cells = self.cells.add_points(self.projection.project_queries(vectors), mask)
        return replace(self, cells=cells, added_vectors=np.vstack([self.added_vectors, vectors]))

    def _compute_distances(self, queries: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return the distances [m, w] from `queries` to `ids` in the input's metric."""
        flat_ids, fitted_count = ids.ravel(), len(self.fitted_vectors)
        vectors, is_added = self.fitted_vectors.take(flat_ids, axis=0, mode="clip"), flat_ids >= fitted_count
        vectors[is_added] = self.added_vectors[flat_ids[is_added] - fitted_count]
        rows, positions = np.arange(len(ids), dtype=np.int32), np.arange(ids.size, dtype=np.int32)
        return compute_pair_distances(
            queries, rows, vectors, positions.reshape(ids.shape), self.projection.metric
        )


def measure_nearest_distances(vectors: np.ndarray, metric: Metric, lists: np.ndarray) -> tuple[float, float]:
    """Return the median and the `OUTLIER_QUANTILE` of the distance to the nearest different item."""
    sample = sample_rows(len(vectors)).astype(np.int32)
    ids = lists[sample, : MIN_EDGE_COUNT + 1]
    distances = map_rows(
        lambda rows: compute_pair_distances(vectors, sample[rows], vectors, ids[rows], metric),
        len(ids),
        ids.shape[1],
        np.float32,
    )
    return _compute_nearest_quantiles(distances)


def _compute_nearest_quantiles(distances: np.ndarray) -> tuple[float, float]:
    nearest = distances.min(axis=1, where=distances > 0, initial=np.inf)
    nearest = nearest[np.isfinite(nearest)]
    median, outlier = np.quantile(nearest if len(nearest) else [0], [0.5, OUTLIER_QUANTILE])
    return float(median), float(outlier)


@kernel
def _compute_typicality(distances: np.ndarray, median: float, outlier: float) -> np.ndarray:
    """Return 1 for `distances` up to `median`, ½ at `outlier`, and values that tend to 0 beyond it."""
    spread = max(outlier - median, COPY_TOLERANCE * median, 1e-30)
    result = np.empty(len(distances), np.float32)
    for i in range(len(distances)):
        result[i] = 1 / (1 + (max(distances[i] - median, 0) / spread) ** TYPICALITY_EXPONENT)
    return result


def link_listed_queries(ranking: Ranking, rows: np.ndarray, parameters: AutoParameters) -> Seeds:
    """Return the seeds of the separate queries in `rows` of a `ranking` without vectors."""
    ids = ranking.lists[rows, : parameters.edge_count]
    flat_ids = ids.ravel()
    neighbor_distances = ranking.space.between(
        flat_ids, ranking.lists[flat_ids, 1 : 4 * parameters.edge_count]
    )
    is_nearer = neighbor_distances <= ranking.space.between(rows, ids).reshape(-1, 1)
    return build_seeds(ids, 1 + is_nearer.sum(axis=1, dtype=np.float32).reshape(ids.shape), parameters)


def build_seeds(ids: np.ndarray, reverse_ranks: np.ndarray, parameters: AutoParameters) -> Seeds:
    """Weight the edges to the nearest items `ids` [m, w] as the rounds weight the gallery's edges."""
    return Seeds(
        np.ascontiguousarray(ids),
        weight_edges(reverse_ranks, parameters.rank_offset),
        parameters.anchor_weight * weight_edges(reverse_ranks, 0),
    )
