"""Projections of vectors to fewer dimensions."""

import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import numpy as np

from ctxexp.errors import InputError, format_parameter
from ctxexp.neighbors.scaling import compute_max_exponent, normalize_l2
from ctxexp.neighbors.search import search_neighbors
from ctxexp.parameters import Count, Fraction, Iterations, Range
from ctxexp.space import VectorSpace
from ctxexp.utils.parallel import limit_blas_threads
from ctxexp.utils.progress import logger


def project_umap(
    space: VectorSpace,
    seed: int = 0,
    *,
    dimensions: Count = 2,
    neighbors: Annotated[int, Range(2)] = 15,
    min_dist: Fraction = 0.1,
    epochs: Iterations | None = None,
) -> np.ndarray:
    """Return umap-learn's layout of the exact neighbor lists. Duplicate vectors share one point.

    umap-learn's own function computes the listed distances, since their last bit decides the layout.
    """
    vectors, metric = space.vectors, space.metric
    unique_rows, inverse = _find_unique_rows(vectors)
    if len(unique_rows) < dimensions + 3:
        raise InputError(
            f"{format_parameter('projection', 'umap')} needs {dimensions + 3} distinct items for "
            f"{dimensions} dimensions, and there are {len(unique_rows)}; use no projection"
        )
    vectors = _scale_extreme_values(vectors if len(unique_rows) == len(vectors) else vectors[unique_rows])
    lists = search_neighbors(VectorSpace(vectors, metric), min(neighbors, len(unique_rows) - 1))

    if "umap" not in sys.modules:
        logger.info("loading umap-learn, which compiles its code: up to a minute the first time")
    with warnings.catch_warnings():
        # These concern unused features: its TensorFlow variant, threads, and `transform`.
        warnings.filterwarnings(
            "ignore", "Tensorflow not installed|n_jobs value|precomputed_knn|gradient func"
        )
        warnings.filterwarnings("ignore", "Graph is not fully connected")  # distant groups are valid input
        from umap import UMAP
        from umap.distances import named_distances

        name = "manhattan" if metric == "cityblock" else metric
        pairs = (named_distances[name](vectors[q], vectors[j]) for q, row in enumerate(lists) for j in row)
        distances = np.fromiter(pairs, np.float32, lists.size).reshape(lists.shape)
        model = UMAP(
            n_components=dimensions,
            n_neighbors=lists.shape[1],
            min_dist=min_dist,
            metric=name,
            n_epochs=epochs,
            precomputed_knn=(lists, distances),
            random_state=seed,
            compatibility_layout=True,  # the algorithm that the paper used
        )
        with limit_blas_threads():
            return np.ascontiguousarray(model.fit_transform(vectors)[inverse], np.float32)


def project_pca(
    space: VectorSpace, seed: int = 0, *, dimensions: Count = 64, whiten: bool = False
) -> np.ndarray:
    """Return the leading principal components, or all of them if there are fewer than `dimensions`."""
    from sklearn.decomposition import PCA

    vectors = normalize_l2(space.vectors) if space.metric == "cosine" else space.vectors
    centered = np.subtract(vectors, vectors.mean(axis=0, dtype=np.float64), out=np.empty(vectors.shape, "f"))
    model = PCA(min(dimensions, vectors.shape[1], len(vectors) - 1), whiten=whiten, random_state=seed)
    with limit_blas_threads():
        return np.ascontiguousarray(model.fit(centered).transform(centered), np.float32)


def _scale_extreme_values(vectors: np.ndarray) -> np.ndarray:
    """Scale huge or tiny values by a power of two, since umap-learn squares them in float32."""
    exponent = compute_max_exponent(vectors)
    return vectors if abs(exponent) < 20 else np.ldexp(vectors, -exponent)


def _find_unique_rows(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each distinct vector, in order, and each row's index among those."""
    rows = (vectors + 0).view(f"V{vectors.strides[0]}").ravel()  # adding 0 turns -0 into 0
    _, first_rows, groups = np.unique(rows, return_index=True, return_inverse=True)
    return np.unique(first_rows[groups], return_inverse=True)


PROJECTIONS: dict[str, Callable[..., np.ndarray]] = {"umap": project_umap, "pca": project_pca}
LIBRARIES = {"umap": "umap-learn", "pca": "scikit-learn"}
"""The library whose version decides each projection's output."""
