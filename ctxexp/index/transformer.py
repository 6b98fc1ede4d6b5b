"""A scikit-learn transformer that gives the re-ranked neighbors as a sparse graph."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ctxexp.errors import InputError
from ctxexp.index.core import Index
from ctxexp.parameters import Count, check_value

SAMPLE_SIZE = 256
"""The number of training samples that are searched to find the highest score."""

Mode = Literal["distance", "connectivity"]


class RerankTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Transform X into the graph of its re-ranked neighbors, as `KNeighborsTransformer` does for plain ones.

    The graph is for estimators with `metric="precomputed"`, such as `KNeighborsClassifier` and `DBSCAN`.
    Each sample is ranked alone, and a training sample is its own first neighbor.

    Args:
        n_neighbors: The number of neighbors of each sample. With `mode="distance"` there is one more, since
            a training sample counts as its own neighbor.
        mode: "distance" stores the highest score minus each neighbor's score; "connectivity" stores ones.
        rerank: A method that `Index` serves.
        metric: The metric of X, as for `Index.build`.
        rerank_params: The method's parameters.

    Attributes:
        index_: The fitted `Index`, whose ids are the rows of the training data.
        max_score_: The highest score among a sample of the training data, which has the distance 0.
        n_samples_fit_: The number of training samples, which is the number of the graph's columns.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        mode: Mode = "distance",
        rerank: str = "auto",
        metric: str = "euclidean",
        rerank_params: Mapping[str, Any] | None = None,
    ) -> None:
        self.n_neighbors, self.mode, self.rerank = n_neighbors, mode, rerank
        self.metric, self.rerank_params = metric, rerank_params

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the index of the vectors `X` [n, d]. `y` is not used."""
        self._get_neighbor_count()
        vectors = validate_data(self, X, dtype=[np.float32, np.float64])
        self.index_ = Index.build(
            vectors, rerank=self.rerank, metric=self.metric, **(self.rerank_params or {})
        )
        self.max_score_ = float(self.index_.search(vectors[:: len(vectors) // SAMPLE_SIZE + 1], 1)[0].max())
        self.n_samples_fit_ = self._n_features_out = len(vectors)
        return self

    def transform(self, X: Any) -> csr_array | csr_matrix:
        """Return the CSR graph [m, n_samples_fit_] of the vectors `X` [m, d], each row best first."""
        check_is_fitted(self)
        vectors = validate_data(self, X, dtype=[np.float32, np.float64], reset=False)
        if (k := self._get_neighbor_count()) > self.n_samples_fit_:
            raise InputError(
                f"n_neighbors={self.n_neighbors} needs {k} training samples, but there are "
                f"{self.n_samples_fit_}; lower it"
            )
        scores, ids = self.index_.search(vectors, k)
        distances = np.maximum(self.max_score_ - scores.astype(np.float64), 0)
        data = distances if self.mode == "distance" else np.ones_like(distances)
        graph_type = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
        indptr = np.arange(0, ids.size + 1, k, dtype=np.int32 if ids.size < 2**31 else np.int64)
        return graph_type(
            (data.ravel(), ids.ravel().astype(indptr.dtype), indptr), (len(ids), self.n_samples_fit_)
        )

    def _get_neighbor_count(self) -> int:
        is_distance = check_value(self.mode, Mode, "mode") == "distance"
        return check_value(self.n_neighbors, Count, "n_neighbors") + is_distance
