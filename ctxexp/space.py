"""The data model. A `Ranking` contains ranked lists and the `Space` that computes their distances."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from ctxexp.kernels.pairs import compute_pair_distances
from ctxexp.kernels.ranks import lookup_ranks

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Metric = Literal["euclidean", "cosine", "cityblock", "braycurtis", "hamming"]


@dataclass(frozen=True)
class VectorSpace:
    """Vectors [n, d] with a metric. For `hamming` their values are 0 and 1."""

    vectors: np.ndarray
    metric: Metric = "euclidean"

    def __len__(self) -> int:
        return len(self.vectors)

    def between(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return the float32 distances [m, w] from item rows[i] to each of the items ids[i]."""
        return compute_pair_distances(self.vectors, rows, self.vectors, ids, self.metric)


@dataclass(frozen=True)
class MatrixSpace:
    """A float32 matrix [n, n] of all distances."""

    matrix: np.ndarray
    vectors: None = None

    def __len__(self) -> int:
        return len(self.matrix)

    def between(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        return self.matrix[rows[:, None], ids]


@dataclass(frozen=True)
class RankSpace:
    """Ranked lists [n, L]. The distance is the rank minus 1, and L for an unlisted item."""

    lists: np.ndarray
    vectors: np.ndarray | None = None
    """The vectors that an earlier step of a chain passed on."""

    def __len__(self) -> int:
        return len(self.lists)

    def between(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        return np.subtract(lookup_ranks(self.lists, rows, ids, self.lists.shape[1] + 1), 1, dtype=np.float32)


@dataclass(frozen=True)
class ListedSpace:
    """Ranked lists [n, L] with their float32 distances [n, L], as a search engine returns them.

    An unlisted pair has the greater of its two items' last distances, which is a lower bound.
    """

    lists: np.ndarray
    distances: np.ndarray
    vectors: None = None

    def __len__(self) -> int:
        return len(self.lists)

    def between(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        columns = lookup_ranks(self.lists, rows, ids, 0) - 1
        distances = self.distances[rows[:, None], columns]  # column -1 is the last distance
        return np.where(columns < 0, np.maximum(distances, self.distances[ids, -1]), distances)


Space = VectorSpace | MatrixSpace | RankSpace | ListedSpace


class Embeddings(NamedTuple):
    """A method's own representation of the items."""

    matrix: csr_array
    """Each item's affinity to each component."""
    components: np.ndarray
    """Each item's component, which is a column of `matrix`, or -1."""


@dataclass(frozen=True)
class Ranking:
    """Ranked lists, and the space of their items."""

    lists: np.ndarray
    """int32 [n, L], without repeats in a row. Row q starts with q, unless q is a separate query."""
    space: Space
    queries: int = 0
    """The number of last rows that are separate queries, which no list contains."""
    joint_query_count: int = 0
    """The number of last rows that are separate queries, but are ranked as gallery items."""
    scores: np.ndarray | None = None
    """float32 [n, L]: the values that `lists` was sorted by, which do not increase along a row."""
    embeddings: Embeddings | None = None

    @property
    def depth(self) -> int:
        return self.lists.shape[1]

    @property
    def gallery_size(self) -> int:
        return len(self.lists) - self.queries

    @staticmethod
    def of(lists: np.ndarray, vectors: np.ndarray | None = None, queries: int = 0) -> Ranking:
        """Return the ranking of `lists` in which ranks are the distances."""
        return Ranking(lists, RankSpace(lists, vectors), queries)
