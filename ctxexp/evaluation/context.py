"""The input of a protocol, and the steps that protocols share."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ctxexp.errors import InputError, format_parameter, format_truncated_list
from ctxexp.evaluation.ground_truth import GroundTruth
from ctxexp.evaluation.measures import Formula, Measure
from ctxexp.evaluation.relevance import LabelRelevance, Relevance, encode_categories
from ctxexp.evaluation.scores import Scorer
from ctxexp.parameters import Count, check_value

MAX_DEFAULT_TAIL_PAIRS = 10**10
"""The tail scores every pair of a query and a gallery item, so past this many it must be requested."""

Cutoffs = Any
"""One rank or a list of ranks, which `EvaluationContext.check_cutoffs` checks."""


@dataclass
class EvaluationContext:
    protocol: str
    ground_truth: GroundTruth
    item_count: int
    query_count: int
    """The number of separate queries. With 0, every item is a query."""
    depth: int
    explicit_keys: Collection[str]
    """The parameters that the user set."""
    has_distances: bool = False
    """Whether the plain order of the whole gallery can be computed."""
    warnings: list[str] = field(default_factory=list)

    @property
    def gallery_size(self) -> int:
        return self.item_count - self.query_count

    @property
    def list_count(self) -> int:
        return self.query_count or self.item_count

    @property
    def name(self) -> str:
        """The protocol, as errors name it."""
        return format_parameter("protocol", self.protocol)

    @cached_property
    def labels(self) -> np.ndarray:
        if self.ground_truth.labels is None:
            raise InputError(
                f"{self.name} needs labels, and there are none; set {format_parameter('dataset.labels')}"
            )
        return self.check_item_values(self.ground_truth.labels, "labels")

    @cached_property
    def classes(self) -> np.ndarray:
        return encode_categories(self.labels)

    def check_item_values(self, values: np.ndarray, name: str) -> np.ndarray:
        if len(values) != self.item_count:
            raise InputError(
                f"{self.name}: {len(values):,} {name} for {self.item_count:,} items; "
                "give one for each item and each query"
            )
        return np.asarray(values)

    def build_label_relevance(
        self, cameras: np.ndarray | None = None, junk_class: int = -1
    ) -> LabelRelevance:
        """Return the relevance that ignores the query itself, or its whole class within its camera."""
        sources = np.arange(self.item_count, dtype=np.int32) if cameras is None else cameras.copy()
        if (gallery_ids := self.ground_truth.query_gallery_ids) is not None:
            queries = np.flatnonzero(gallery_ids >= 0)
            sources[self.gallery_size + queries] = sources[gallery_ids[queries]]
        return LabelRelevance(self.classes, sources, self.query_count, junk_class)

    def count_unmatched(self, is_unmatched: np.ndarray, treatment: str = "are left out of the means") -> int:
        """Return the number of queries without a match, and warn of them. It is an error if none has one."""
        if not self.classes.any():
            self.warnings.append("All items have the same label, so every ranking scores alike.")
        if not is_unmatched.any():
            return 0
        labels = np.unique(self.labels[-len(is_unmatched) :][is_unmatched]).tolist()
        classes = format_truncated_list([repr(label) for label in labels])
        if is_unmatched.all():
            scope = "in the gallery" if self.query_count else "among the other items"
            raise InputError(
                f"{self.name}: no query has a match {scope} (query classes: {classes}); "
                "check the labels and any cameras, or run without labels"
            )
        unmatched_count = int(is_unmatched.sum())
        self.warnings.append(
            f"Queries with no match {treatment}: {unmatched_count:,} of {len(is_unmatched):,} "
            f"(classes: {classes})."
        )
        return unmatched_count

    def check_cutoffs(self, name: str, cutoffs: Cutoffs, spare: int = 0) -> list[int]:
        """Return the `cutoffs` up to the depth minus `spare`. A deeper one is an error, unless a default."""
        key = f"protocol.{name}"
        values = cutoffs if isinstance(cutoffs, Iterable) and not isinstance(cutoffs, str) else [cutoffs]
        ranks = sorted({check_value(rank, Count, key) for rank in values})
        too_deep = [rank for rank in ranks if rank + spare > self.depth]
        if too_deep and name in self.explicit_keys:
            raise InputError(
                f"{format_parameter(key, too_deep[-1])} needs lists of {too_deep[-1] + spare}, but they have "
                f"{self.depth} items; lower it, or raise {format_parameter('ranking.depth')} if there are "
                "enough items"
            )
        if too_deep:
            self.warnings.append(
                f"{format_parameter(key)} leaves out {format_truncated_list(too_deep)}: "
                f"the lists have {self.depth} items."
            )
        return ranks[: len(ranks) - len(too_deep)]

    def build_measures(
        self, relevance: Relevance, spare: int = 0, **series: tuple[str, Formula, Cutoffs]
    ) -> list[Measure]:
        """Return a measure for each cutoff of each parameter, which is given as (title, formula, cutoffs)."""
        return [
            Measure(f"{title}@{k}", formula, k, relevance)
            for name, (title, formula, cutoffs) in series.items()
            for k in self.check_cutoffs(name, cutoffs, spare)
        ]

    def resolve_ranked_depth(self, tail: bool | None) -> int:
        """Return the depth of MAP and MRR: the gallery's size if the plain order follows the lists."""
        if tail is False or self.depth >= self.gallery_size:
            return self.depth
        key = format_parameter("protocol.tail", True)
        if tail and not self.has_distances:
            raise InputError(f"{key} needs vectors or a distance matrix, and there are only lists; remove it")
        is_small = self.list_count * self.gallery_size <= MAX_DEFAULT_TAIL_PAIRS
        if self.has_distances and (tail or is_small):
            return self.gallery_size
        remedy = f"set {key}" if self.has_distances else "give the vectors, or full lists"
        self.warnings.append(
            f"MAP counts only the first {self.depth:,} of {self.gallery_size:,} ranks, so it is below that "
            f"of the published protocol; for that figure, {remedy}."
        )
        return self.depth

    def create_scorer(
        self, measures: list[Measure], rules: str, unmatched_count: int, headline: str = "MAP"
    ) -> Scorer:
        uses_tail = any(measure.cutoff > self.depth for measure in measures)
        description = (
            f"Protocol {self.protocol}: {rules}; lists of {self.depth:,}"
            f"{', followed by the plain order' if uses_tail else ''}; "
            f"{unmatched_count:,} of {self.list_count:,} queries with no match."
        )
        return Scorer(self.protocol, measures, headline, description, self.depth, uses_tail, self.warnings)
