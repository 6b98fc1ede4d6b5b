"""The options of the first ranking, and the size of a pipeline's input."""

from dataclasses import dataclass
from typing import Annotated

from ctxexp.errors import InputError, emit_warning, format_parameter
from ctxexp.neighbors.euclidean import EUCLIDEAN_METRICS
from ctxexp.neighbors.search import IndexKind
from ctxexp.parameters import Range
from ctxexp.space import Metric


@dataclass(frozen=True, kw_only=True)
class RankingOptions:
    """The keys of the config group `ranking`."""

    depth: Annotated[int, Range(2)] | None = None
    metric: Metric | None = None
    index: IndexKind = "auto"

    def check_metric(self, metric: str | None) -> None:
        """Reject options that do not apply to vectors with `metric`, or for None, to other input."""
        metric_key, index_key = format_parameter("ranking.metric"), format_parameter("ranking.index")
        needs_vectors = self.index in ("balltree", "faiss")
        if not metric and (self.metric or needs_vectors):
            raise InputError(
                f"{metric_key} and {index_key} need vectors, and this input has none; remove them"
            )
        if needs_vectors and metric not in EUCLIDEAN_METRICS:
            raise InputError(
                f"{format_parameter('ranking.index', self.index)} cannot search by {metric}; "
                f"use {format_parameter('ranking.index', 'exact')}"
            )


@dataclass(frozen=True, kw_only=True)
class InputShape:
    """What is known about a pipeline's input before it is loaded or extracted."""

    gallery_size: int
    query_count: int = 0
    """The number of separate queries. With 0, every gallery item is a query."""
    input_count: int = 1
    dimension_count: int = 0
    """The greatest length of the inputs' vectors, or 0 if an input has none."""
    list_depth: int | None = None
    """The length of the shortest ranked lists among the inputs, if any input is lists."""

    @property
    def item_count(self) -> int:
        return self.gallery_size + self.query_count

    @property
    def max_depth(self) -> int:
        return min(self.item_count, self.list_depth or self.item_count)

    def resolve_depth(self, requested: int | None) -> int:
        """Return the depth of the lists. None requests the greatest possible one."""
        if requested and requested > self.max_depth:
            cause = (
                f"there are {self.item_count:,} items"
                if self.max_depth == self.item_count
                else "that is the length of the input lists"
            )
            key = format_parameter("ranking.depth")
            emit_warning(f"{key} is capped from {requested:,} to {self.max_depth:,}: {cause}.")
        return min(requested or self.max_depth, self.max_depth)
