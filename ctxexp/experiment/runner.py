"""Runs a plan's pipeline, and caches, times and scores its stages."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from ctxexp.datasets import PrecomputedInput
from ctxexp.errors import collect_warnings
from ctxexp.evaluation.estimates import DEFAULT_K, compute_estimates
from ctxexp.experiment.plan import ExperimentPlan
from ctxexp.experiment.sources import FeatureSource, get_metric
from ctxexp.kernels import notify_on_compile
from ctxexp.pipeline.inputs import PipelineInput
from ctxexp.pipeline.stages import Computed, Observer, Stage
from ctxexp.space import ListedSpace, MatrixSpace, RankSpace, VectorSpace
from ctxexp.utils.cache import Metadata
from ctxexp.utils.progress import format_duration, logger, track_progress
from ctxexp.validation import as_bit_vectors, as_vectors, check_nonzero_rows

STAGE_VERSIONS = {"distances": 2, "projections": 3, "lists": 2}
"""Increment a stage's version when its output changes, so that older cache entries are not used."""


@dataclass(frozen=True)
class EvaluatedStage:
    stage: Stage
    values: dict[str, float]
    per_query: dict[str, np.ndarray]


@dataclass
class ExperimentResult:
    plan: ExperimentPlan
    inputs: list[PipelineInput] = field(default_factory=list)
    stages: list[EvaluatedStage] = field(default_factory=list)
    features: list[Metadata] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def baseline(self) -> Stage:
        return self.stages[0].stage

    @property
    def final(self) -> Stage:
        return self.stages[-1].stage

    @property
    def projected_inputs(self) -> list[PipelineInput]:
        stages = (evaluated.stage for evaluated in self.stages)
        return [stage.source for stage in stages if stage.source and stage.name.startswith("projection")]


def run_plan(plan: ExperimentPlan, quiet: bool = False) -> ExperimentResult:
    """Run every stage of `plan`. With `quiet`, the stages' times are not logged."""
    observer = _ExperimentObserver(plan, quiet)
    result = observer.result
    if plan.dataset.summary and not quiet:
        logger.info(plan.dataset.summary)
    with collect_warnings() as warnings:
        result.inputs = [observer.load_input(source) for source in plan.sources]
        plan.pipeline.run(result.inputs, observer)
    result.warnings = list(dict.fromkeys([*plan.warnings, *warnings]))
    return result


class _ExperimentObserver(Observer):
    def __init__(self, plan: ExperimentPlan, quiet: bool) -> None:
        self.plan, self.quiet, self.result = plan, quiet, ExperimentResult(plan)

    def load_input(self, source: FeatureSource) -> PipelineInput:
        """Return the pipeline's input for `source`, after extracting its features if necessary."""
        dataset, metric = self.plan.dataset, get_metric(source, self.plan.settings.ranking.metric)
        if isinstance(source, PrecomputedInput):
            name, array, key = source.name, source.array, source.fingerprint
            self.result.features.append({"model": name})
            if source.kind == "lists":
                space = RankSpace(array) if source.distances is None else ListedSpace(array, source.distances)
                return PipelineInput(space, lists=array, name=name, key=key)
            if source.kind == "distances":
                return PipelineInput.from_stacked(MatrixSpace(array), dataset.query_count, name, key)
        else:
            with self._measure_time("features", "features", is_cached=not source.count_missing_images()):
                array, metadata = source.load_features()
            name, key = metadata["model"], source.key
            self.result.features.append(metadata)
            if callable(metric):
                return self._match_descriptors(name, array, key, metric)
            array = as_vectors(array, name, dataset.names)
        if metric == "cosine":
            check_nonzero_rows(array, name, dataset.names)
        vectors = VectorSpace(as_bit_vectors(array, name) if metric == "hamming" else array, metric)
        return PipelineInput.from_stacked(vectors, dataset.query_count, name, f"{key} {metric}")

    def compute_array(
        self, kind: str, title: str, request: Mapping[str, Any], compute: Callable[[], Computed]
    ) -> tuple[np.ndarray, Metadata, str]:
        entry = self.plan.cache.get_entry(kind, {**request, "version": STAGE_VERSIONS[kind]})
        with self._measure_time(kind, title, entry.exists()):
            return *entry.get_or_compute(compute), entry.key

    def time_stage(self, name: str, title: str) -> AbstractContextManager[None]:
        return self._measure_time(name, title)

    def observe_stage(self, create_stage: Callable[[], Stage]) -> None:
        stage, evaluated = create_stage(), self.result.stages
        if evaluated and evaluated[-1].stage.lists is stage.lists:
            evaluated.append(EvaluatedStage(stage, evaluated[-1].values, evaluated[-1].per_query))
        elif self.plan.scorer:
            with self._measure_time("evaluate"):
                scores = self.plan.scorer(stage.lists, (stage.source or self.result.inputs[0]).score_gallery)
            evaluated.append(EvaluatedStage(stage, scores.values, scores.per_query))
        else:
            lists = stage.lists[:, :DEFAULT_K]
            if self.plan.shape.query_count:
                lists = np.vstack([stage.get_gallery_lists()[:, : lists.shape[1]], lists])
            with self._measure_time("evaluate"):
                per_query = {
                    name: array[-len(stage.lists) :] for name, array in compute_estimates(lists).items()
                }
            means = {name: float(array.mean(dtype=np.float64)) for name, array in per_query.items()}
            evaluated.append(EvaluatedStage(stage, means, per_query))

    def _match_descriptors(
        self, name: str, descriptors: np.ndarray, key: str, match: Callable[..., np.ndarray]
    ) -> PipelineInput:
        """Return the input of a descriptor whose distance is a matching."""

        def compute_matrix() -> Computed:
            pair_count = len(descriptors) * (len(descriptors) - 1) // 2
            with track_progress(f"matching by {name}", pair_count, "pairs") as advance_progress:
                return match(descriptors, advance_progress), {}

        matrix, _, key = self.compute_array("distances", "distances", {"of": key}, compute_matrix)
        return PipelineInput.from_stacked(MatrixSpace(matrix), self.plan.shape.query_count, name, key)

    @contextmanager
    def _measure_time(self, name: str, title: str | None = None, is_cached: bool = False) -> Iterator[None]:
        start = perf_counter()
        with notify_on_compile(lambda: logger.info(f"{title or name}: compiling, on the first run only")):
            yield
        seconds = perf_counter() - start
        self.result.seconds[name] = self.result.seconds.get(name, 0) + seconds
        if title and not self.quiet:
            logger.info(f"{title}: {'cached' if is_cached else format_duration(seconds)}")
