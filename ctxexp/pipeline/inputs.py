"""One input of a pipeline: a gallery, and its separate queries if there are any."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ctxexp.neighbors.base import NeighborIndex
from ctxexp.neighbors.scaling import compute_max_exponent
from ctxexp.neighbors.search import create_index, get_rows
from ctxexp.space import MatrixSpace, Space, VectorSpace

MAX_EXPONENT = 30
"""Vectors beyond 2**±30 are rescaled, so that distances and their squares fit float32."""


@dataclass(frozen=True)
class PipelineInput:
    gallery: Space
    queries: np.ndarray | None = None
    """The separate queries' vectors, or for a `MatrixSpace` their distances to the gallery."""
    lists: np.ndarray | None = None
    """The gallery's ranked lists, if they are an input and need no search."""
    name: str = ""
    key: str = ""
    """Identifies the content to an observer that caches stages."""
    stacked: Space | None = field(default=None, repr=False)
    """The gallery followed by the queries, if they are stored so."""

    @staticmethod
    def from_stacked(
        space: VectorSpace | MatrixSpace, query_count: int, name: str, key: str
    ) -> PipelineInput:
        """Return the input for a space whose last `query_count` items are separate queries."""
        if not query_count:
            return PipelineInput(space, name=name, key=key)
        gallery: Space
        if isinstance(space, MatrixSpace):
            rows = space.matrix[:, :-query_count]
            gallery = MatrixSpace(rows[:-query_count])
        else:
            rows = space.vectors
            gallery = VectorSpace(rows[:-query_count], space.metric)
        return PipelineInput(gallery, rows[-query_count:], name=name, key=key, stacked=space)

    @property
    def query_count(self) -> int:
        return 0 if self.queries is None else len(self.queries)

    def score_gallery(self, rows: np.ndarray) -> np.ndarray:
        """Return the float32 scores [m, gallery_size] of the queries `rows`. Higher is nearer."""
        index = self._exact_index
        return index.score_gallery((index.gallery if self.queries is None else self.queries)[rows])

    @cached_property
    def _exact_index(self) -> NeighborIndex:
        assert isinstance(self.gallery, VectorSpace | MatrixSpace)
        return create_index(self.gallery, len(self.gallery), "exact").fit(get_rows(self.gallery))

    @cached_property
    def space(self) -> Space:
        """The space of all items, with the queries after the gallery."""
        if self.queries is None or self.stacked is not None:
            return self.gallery if self.stacked is None else self.stacked
        assert isinstance(self.gallery, VectorSpace)
        return VectorSpace(np.vstack([self.gallery.vectors, self.queries]), self.gallery.metric)

    @cached_property
    def scaled_space(self) -> Space:
        """`space`, with extreme vectors multiplied by a power of two."""
        if not isinstance(space := self.space, VectorSpace):
            return space
        exponent = compute_max_exponent(space.vectors)
        if abs(exponent) <= MAX_EXPONENT:
            return space
        # The maximum becomes 8 to 16, since fusions by 1 + distance weigh distances near 1 unevenly.
        return VectorSpace(np.ldexp(space.vectors, 4 - exponent), space.metric)
