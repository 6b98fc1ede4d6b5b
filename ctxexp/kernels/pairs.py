"""Distances between vectors, summed term by term so that nothing cancels."""

import numpy as np

from ctxexp.kernels import kernel

METRICS = ("euclidean", "cosine", "cityblock", "braycurtis", "hamming")
_EUCLIDEAN, _COSINE, _BRAY_CURTIS = map(METRICS.index, ("euclidean", "cosine", "braycurtis"))


def compute_pair_distances(
    queries: np.ndarray,
    rows: np.ndarray,
    gallery: np.ndarray,
    ids: np.ndarray,
    metric: str,
    scale: float = 1.0,
) -> np.ndarray:
    """Return the float32 distances [m, w] from queries[rows[i]] to each of gallery[ids[i]].

    `hamming` expects vectors of 0 and 1. If `queries` is `gallery`, an item's distance to itself is 0.
    Euclidean distances are multiplied by `scale` before they are rounded.
    """
    ids = np.ascontiguousarray(ids)
    return _compute_distances(queries, rows, gallery, ids, METRICS.index(metric), scale, queries is gallery)


# The sums may be reordered into SIMD lanes. Each pair still gets the same operations every time.
@kernel(fastmath={"reassoc"})
def _compute_distances(
    queries: np.ndarray,
    rows: np.ndarray,
    gallery: np.ndarray,
    ids: np.ndarray,
    metric: int,
    scale: float,
    is_one_set: bool,
) -> np.ndarray:
    distances = np.empty(ids.shape, np.float32)
    for i in range(len(rows)):
        a = queries[rows[i]]
        for r in range(ids.shape[1]):
            b = gallery[ids[i, r]]
            total = norm_a = norm_b = 0.0
            if metric == _EUCLIDEAN:
                for t in range(len(a)):
                    total += (np.float64(a[t] - b[t]) * scale) ** 2
                total = np.sqrt(total)
            elif metric == _COSINE:
                for t in range(len(a)):
                    x, y = np.float64(a[t]), np.float64(b[t])
                    total, norm_a, norm_b = total + x * y, norm_a + x * x, norm_b + y * y
                total = max(0.0, 1 - total / np.sqrt(norm_a * norm_b))
            else:
                for t in range(len(a)):
                    total, norm_a, norm_b = total + abs(a[t] - b[t]), norm_a + abs(a[t]), norm_b + abs(b[t])
                if metric == _BRAY_CURTIS:
                    total = total / (norm_a + norm_b) if norm_a and norm_b else 1.0
            distances[i, r] = 0 if is_one_set and rows[i] == ids[i, r] else total
    return distances


@kernel
def compute_negative_squared_distances(points: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return minus the squared distance from each of `points` [m, d] to each of `columns` [d, n]."""
    scores = np.zeros((len(points), columns.shape[1]), np.float32)
    for i in range(len(points)):
        for t in range(len(columns)):
            value = points[i, t]
            for j in range(columns.shape[1]):
                difference = value - columns[t, j]
                scores[i, j] -= difference * difference
    return scores
