"""The per-query results of a run."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctxexp.errors import InputError, format_truncated_list
from ctxexp.report.measures import get_query_measure, has_ground_truth, load_query_values
from ctxexp.runs import Run


class LabeledStage(NamedTuple):
    """One stage of one run, with its label in a figure."""

    label: str
    run: Run
    name: str


class ClassMean(NamedTuple):
    name: str
    query_count: int
    value: float


class QueryResults:
    """A run's queries, indexed by their row in the lists. A query's item id is `first_id` + row."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.stages = list(run.distinct_stages)
        self.query_count = run.record["queries"] or run.record["items"]
        self.first_id = run.record["items"] - self.query_count
        self.has_later_stage = len(self.stages) > 1
        """Whether a stage follows the baseline."""
        self.has_gain = self.has_later_stage and has_ground_truth(run)

    @cached_property
    def names(self) -> list[str]:
        return self.run.items["names"][self.first_id :]

    @cached_property
    def top_lists(self) -> dict[str, np.ndarray]:
        """The first item ids of every list, by stage: int32 [query_count, top_k]."""
        return {stage: top for stage in self.stages if (top := self.run.load_array("top", stage)) is not None}

    @cached_property
    def values(self) -> np.ndarray:
        """One value for each query, in percent, or NaN if it has no match.

        With ground truth it is the final stage's gain in the main measure, or the baseline's value if there
        is no other stage. Without ground truth it is the share of the baseline's top results that the final
        stage replaced.
        """
        final = load_query_values(self.run, self.stages[-1])
        if not has_ground_truth(self.run):
            return 100 - final
        return final - load_query_values(self.run, "baseline") if self.has_gain else final

    def find_extreme_rows(self, row_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return at most `row_count` rows with the highest `values`, and as many with the lowest."""
        highest, lowest = (np.argsort(sign * self.values, kind="stable")[:row_count] for sign in (-1, 1))
        upper_bound = 0 if self.has_gain else np.inf
        lower_bound = 0 if self.has_later_stage else -np.inf
        return highest[self.values[highest] > lower_bound], lowest[self.values[lowest] < upper_bound]

    def find_highest_row(self) -> int:
        """Return the row with the highest of `values`."""
        return int(np.nanargmax(self.values))

    def find_median_row(self) -> int:
        """Return the first row with the median of `values`; of two middle values, the lower."""
        return int(np.argmax(self.values == np.sort(self.values)[(np.isfinite(self.values).sum() - 1) // 2]))

    def describe_values(self) -> str | None:
        """Return the name of `values`, or None if they are all 0 for lack of labels and a later stage."""
        if has_ground_truth(self.run):
            return f"{'gain in ' * self.has_gain}{get_query_measure(self.run)}"
        return "change" if self.has_later_stage else None

    def find_row(self, name: str) -> int | None:
        """Return the row of the query called `name`, or of the only one whose name contains it."""
        if name in self.names:
            return self.names.index(name)
        matches = {row: other for row, other in enumerate(self.names) if name.casefold() in other.casefold()}
        if len(matches) > 1:
            raise InputError(
                f"--query {name} matches {format_truncated_list([*matches.values()], 3)}; pass one of them"
            )
        return next(iter(matches), None)

    def compute_class_means(self) -> list[ClassMean]:
        """Return the mean of `values` in each class, highest first. The list is empty without labels."""
        labels, has_value = self.run.load_query_classes(), ~np.isnan(self.values)
        if labels is None or not has_ground_truth(self.run):
            return []
        names, class_indices, sizes = np.unique(labels[has_value], return_inverse=True, return_counts=True)
        means = np.bincount(class_indices, self.values[has_value]) / sizes
        order = np.argsort(-means, kind="stable")
        return [ClassMean(str(names[index]), int(sizes[index]), float(means[index])) for index in order]
