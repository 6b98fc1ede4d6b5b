"""Projection of vectors to directions, and a metric that is fitted to the estimated groups."""

from dataclasses import dataclass, replace

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import map_rows
from ctxexp.kernels.dots import compute_dot
from ctxexp.kernels.sparse import build_knn_graph
from ctxexp.neighbors.scaling import normalize_l2
from ctxexp.space import Metric, Space, VectorSpace
from ctxexp.utils.parallel import limit_blas_threads

MAX_DIMENSIONS = 256
MIN_EFFECTIVE_DIMENSIONS = 8
"""In fewer effective dimensions, as after UMAP, a vector's length is as informative as its direction."""
SAMPLE_SIZE = 8192
MAX_COORDINATE = 1e12
"""Keeps the squared distances of a far outlier within float32."""


@dataclass(frozen=True)
class Projection:
    """A map from vectors to float32 points, whose Euclidean distance is the one that `auto` searches by."""

    metric: Metric
    center: np.ndarray
    """float64 [d]."""
    components: np.ndarray
    """float32 [q, d]: the linear map of the centered vectors."""
    uses_directions: bool
    """Whether points have unit length. Otherwise the vectors' lengths are kept, divided by `scale`."""
    scale: float

    def project_gallery(self, vectors: np.ndarray) -> np.ndarray:
        """Return the points [n, q] of many `vectors`, by matrix products."""
        basis = np.ascontiguousarray(self.components.T)

        def project_block(rows: np.ndarray) -> np.ndarray:
            return self._normalize_points(self._center_vectors(vectors[rows]) @ basis)

        with limit_blas_threads():
            return map_rows(project_block, len(vectors), len(self.components), np.float32)

    def project_queries(self, vectors: np.ndarray) -> np.ndarray:
        """Return the points [m, q] of `vectors`. A row's result does not depend on the other rows."""
        return self._normalize_points(_multiply_rows(self._center_vectors(vectors), self.components))

    def append_whitening(self, whitening: np.ndarray | None) -> Projection:
        """Return the projection that also multiplies each point by `whitening` [q, q]."""
        if whitening is None:
            return self
        with limit_blas_threads():
            return replace(self, components=whitening.T @ self.components)

    def _center_vectors(self, vectors: np.ndarray) -> np.ndarray:
        centered = _map_to_euclidean(vectors, self.metric) - self.center
        if self.uses_directions:
            return normalize_l2(centered)
        return np.clip(centered / self.scale, -MAX_COORDINATE, MAX_COORDINATE).astype(np.float32)

    def _normalize_points(self, points: np.ndarray) -> np.ndarray:
        return normalize_l2(points) if self.uses_directions else points


@limit_blas_threads()
def fit_projection(space: Space) -> Projection | None:
    """Return the projection of the space's vectors to their leading components, or None without vectors."""
    vectors = space.vectors
    if vectors is None:
        return None
    metric = get_metric(space)
    sample = _map_to_euclidean(vectors[sample_rows(len(vectors))], metric)
    center = sample.mean(axis=0, dtype=np.float64)
    sample = sample - center
    directions = normalize_l2(sample)
    basis = _compute_leading_basis(directions)
    uses_directions = _compute_effective_dimensions(directions @ basis) >= MIN_EFFECTIVE_DIMENSIONS
    scale = float(max(sample.max(), -sample.min())) or 1.0
    return Projection(metric, center, np.ascontiguousarray(basis.T), uses_directions, scale)


@limit_blas_threads()
def fit_whitening(points: np.ndarray, pseudo_positives: np.ndarray, shrinkage: float) -> np.ndarray | None:
    """Return the matrix [q, q] that whitens each point's difference from the mean of its group.

    Args:
        points: float32 [n, q].
        pseudo_positives: int32 [s, m]: for each of `sample_rows(n)`, the items assumed to share its class.
        shrinkage: This multiple of a typical variance is added to every variance.

    Returns:
        The float32 matrix, or None if nothing varies within the groups.
    """
    sample, positive_count = sample_rows(len(points)), pseudo_positives.shape[1]
    averaging = build_knn_graph(pseudo_positives, np.full(positive_count, 1 / positive_count), len(points))
    residuals = map_rows(
        lambda rows: points[sample[rows]] - averaging[rows] @ points, len(sample), points.shape[1], np.float32
    )
    variances, axes = np.linalg.eigh((residuals.T @ residuals).astype(np.float64))
    if variances[-1] <= 0:
        return None
    variances = np.maximum(variances / variances[-1], 0)
    # Unlike the unweighted mean, this is not lowered by dimensions without variance.
    typical_variance = np.average(variances, weights=variances)
    return (axes / np.sqrt(variances + shrinkage * typical_variance)).astype(np.float32)


@limit_blas_threads()
def whiten_points(points: np.ndarray, whitening: np.ndarray | None) -> np.ndarray:
    """Return `points @ whitening` at unit length, or `points` without a `whitening`."""
    if whitening is None:
        return points
    return map_rows(
        lambda rows: normalize_l2(points[rows] @ whitening), len(points), len(whitening), np.float32
    )


def get_metric(space: Space) -> Metric:
    """Return the metric of the space's vectors. Those from an earlier step of a chain are Euclidean."""
    return space.metric if isinstance(space, VectorSpace) else "euclidean"


def sample_rows(row_count: int) -> np.ndarray:
    """Return up to `SAMPLE_SIZE` evenly spaced row indices."""
    return np.linspace(0, row_count, min(row_count, SAMPLE_SIZE), endpoint=False, dtype=np.int64)


def _map_to_euclidean(vectors: np.ndarray, metric: str) -> np.ndarray:
    """Return vectors whose Euclidean distance approximates `metric`: Hellinger's distance for histograms."""
    if metric == "euclidean":
        return vectors
    return normalize_l2(vectors) if metric == "cosine" else np.copysign(np.sqrt(np.abs(vectors)), vectors)


def _compute_leading_basis(sample: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis that approximates the leading components, by subspace iteration."""
    if sample.shape[1] <= MAX_DIMENSIONS:
        return np.eye(sample.shape[1], dtype=np.float32)
    basis = sample[np.linspace(0, len(sample) - 1, min(len(sample), MAX_DIMENSIONS), dtype=np.int64)].T
    for _ in range(2):
        basis = np.linalg.qr(sample.T @ (sample @ basis)).Q
    return basis


def _compute_effective_dimensions(points: np.ndarray) -> float:
    """Return the participation ratio (Σλ)² / Σλ² of the points' second moments."""
    moments = points.T @ points
    return float(np.trace(moments) ** 2 / np.sum(moments**2)) if moments.any() else 0


@kernel
def _multiply_rows(vectors: np.ndarray, components: np.ndarray) -> np.ndarray:
    """Return `vectors @ components.T`, with the same arithmetic for any number of rows."""
    result = np.empty((len(vectors), len(components)), np.float32)
    for component in range(len(components)):
        for i in range(len(vectors)):
            result[i, component] = compute_dot(vectors[i], components[component])
    return result
