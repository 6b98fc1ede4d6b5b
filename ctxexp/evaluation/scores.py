"""A protocol that is bound to one dataset, and its results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctxexp.evaluation.measures import Measure, compute_measures
from ctxexp.evaluation.relevance import Relevance
from ctxexp.evaluation.tail import PlainScorer


@dataclass(frozen=True)
class Scores:
    values: dict[str, float]
    """The means in percent, in the order of a table's columns."""
    per_query: dict[str, np.ndarray]
    """float32, in percent. NaN for a query with no match."""


@dataclass(frozen=True)
class Scorer:
    """Call it on int32 lists [query_count, depth] of gallery ids. A query's number is its row."""

    protocol: str
    measures: Sequence[Measure]
    headline: str
    """The name of the main measure."""
    description: str
    """One line: the protocol, the AP rule, the depth of the lists and the number of queries with no match."""
    depth: int
    uses_tail: bool
    """Whether each list is followed by the plain order, so that a call needs `score_gallery`."""
    warnings: list[str]

    def __call__(self, lists: np.ndarray, score_gallery: PlainScorer | None = None) -> Scores:
        expected = (len(self._relevance.relevant_counts), self.depth)
        if lists.shape != expected:
            raise ValueError(f"lists has the shape {lists.shape}; this scorer expects {expected}")
        assert score_gallery or not self.uses_tail
        per_query = compute_measures(self.measures, lists, score_gallery if self.uses_tail else None)
        means = {
            measure.name: self._compute_mean(measure, per_query[measure.name]) for measure in self.measures
        }
        return Scores(means, per_query)

    @cached_property
    def groups(self) -> np.ndarray:
        """Each query's group for significance tests: its class, or the queries that share matches."""
        return self._relevance.group_queries()

    def mark_relevance(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return the int8 marks of ids[i] for the query rows[i]: 1 relevant, 0 irrelevant, -1 ignored."""
        return self._relevance(np.asarray(rows), np.ascontiguousarray(ids, np.int32))

    def find_relevant(self, row: int) -> np.ndarray:
        """Return all the gallery ids that are relevant to a query, listed or not."""
        return self._relevance.find_relevant(row)

    def find_grades(self, row: int) -> np.ndarray:
        """Return the grade of each id of `find_relevant`."""
        return self._relevance.find_grades(row)

    @property
    def _relevance(self) -> Relevance:
        return next(measure.relevance for measure in self.measures if measure.name == self.headline)

    def _compute_mean(self, measure: Measure, values: np.ndarray) -> float:
        if measure.is_class_mean:
            values = np.bincount(self.groups, values) / np.bincount(self.groups)
        return float(np.nanmean(values, dtype=np.float64))
