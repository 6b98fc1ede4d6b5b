"""The one wiring of the stages: projection, neighbor search and re-ranking."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import numpy as np

from ctxexp.errors import collect_warnings, emit_warning, format_parameter
from ctxexp.neighbors.search import IndexKind
from ctxexp.pipeline.inputs import PipelineInput
from ctxexp.pipeline.options import InputShape
from ctxexp.pipeline.plain_lists import PlainLists
from ctxexp.pipeline.stages import Computed, Observer, Stage, remove_queries
from ctxexp.pipeline.steps import ProblemSize, RerankStep
from ctxexp.projection import LIBRARIES, PROJECTIONS
from ctxexp.space import Ranking, VectorSpace
from ctxexp.utils.memory import check_available_memory
from ctxexp.utils.parallel import get_thread_count

JOINT_WARNING = "Queries influenced each other: they were ranked together with the gallery."


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """Checked settings for the stages. Every front end builds one and calls `run`."""

    depth: int
    """The length L of the lists, at most the number of items."""
    steps: Sequence[RerankStep] = ()
    index: IndexKind = "auto"
    device: str | None = None
    """The torch device for exact search, or None for the CPU."""
    projection: Mapping[str, Any] | None = None
    """The projection's `name` and its parameters."""
    seed: int = 0

    @property
    def ranks_jointly(self) -> bool:
        """Whether separate queries join the gallery, and so influence each other."""
        return bool(self.projection) or not all(step.independent for step in self.steps)

    def run(self, inputs: Sequence[PipelineInput], observer: Observer | None = None) -> Stage:
        """Rank each of `inputs`, run the steps on them, and return the last stage.

        Warnings go to `emit_warning`. Several inputs are fused by the first step.
        """
        observer = observer or Observer()
        is_joint = bool(inputs[0].query_count) and self.ranks_jointly
        for message in [*(m for step in self.steps for m in step.warnings), *[JOINT_WARNING] * is_joint]:
            emit_warning(message)

        plain = [PlainLists(source, self.depth, self.index, self.device, observer) for source in inputs]
        baseline, labels = plain[0], []
        create_stage = _observe_plain_stages(observer, plain, "baseline", None)
        if self.projection:
            labels.append(self.projection["name"].upper())
            projected = (self._project_input(source, self.projection, observer) for source in inputs)
            plain = [
                PlainLists(source, self.depth, self.index, self.device, observer) for source in projected
            ]
            create_stage = _observe_plain_stages(observer, plain, "projection", labels[0])

        rankings: list[Ranking] = []
        for number, step in enumerate(self.steps, 1):
            name = "rerank" if number == len(self.steps) else f"step{number}"
            if step.is_identity:
                create_stage = partial(_rename_stage, create_stage, name)
            else:
                rankings = rankings or [lists.create_ranking(is_joint) for lists in plain]
                with observer.time_stage(name, step.label):
                    rankings = [_run_step(step, rankings)]
                labels.append(step.label)
                create_stage = cache(partial(_create_stage, name, " + ".join(labels), rankings[0], baseline))
            observer.observe_stage(create_stage)
        return create_stage()

    def check_memory(self, shape: InputShape, input_bytes: float = 0) -> None:
        """Raise InputError if a run on input of `shape`, which takes `input_bytes` more, does not fit."""
        check_available_memory(
            input_bytes + self.estimate_memory(shape),
            f"{format_parameter('ranking.depth', self.depth)} on {shape.item_count:,} items",
            f"lower {format_parameter('ranking.depth')} or the method's k, or use fewer items",
        )

    def estimate_memory(self, shape: InputShape) -> float:
        """Return the peak bytes of `run`, beyond its inputs."""
        steps = [step for step in self.steps if not step.is_identity]
        row_count = shape.item_count if steps or not shape.query_count else shape.query_count
        list_bytes = 4 * row_count * self.depth
        # The search holds centered points, and 64-bit keys for about twice the depth.
        peak: float = 0 if shape.list_depth else 4 * shape.item_count * shape.dimension_count
        peak += 0 if shape.list_depth or shape.dimension_count < 64 else 3 * list_bytes
        for index, step in enumerate(steps):
            size = ProblemSize(
                item_count=shape.item_count,
                depth=self.depth,
                dimension_count=min(shape.dimension_count, (self.projection or {}).get("dimensions", np.inf)),
                input_count=1 if index else shape.input_count,
                query_count=0 if self.ranks_jointly else shape.query_count,
                thread_count=get_thread_count(),
            )
            peak = max(peak, step.estimate_memory(size) + 2 * index * list_bytes)
        return peak + shape.input_count * (2 if self.projection else 1) * list_bytes

    def _project_input(
        self, source: PipelineInput, projection: Mapping[str, Any], observer: Observer
    ) -> PipelineInput:
        parameters = dict(projection)
        name = parameters.pop("name")
        request = {"of": source.key, **projection, "seed": self.seed, "library": version(LIBRARIES[name])}

        def compute_projection() -> Computed:
            return PROJECTIONS[name](source.scaled_space, self.seed, **parameters), {}

        points, _, key = observer.compute_array("projections", name.upper(), request, compute_projection)
        return PipelineInput.from_stacked(VectorSpace(points), source.query_count, source.name, key)


def _observe_plain_stages(
    observer: Observer, plain: Sequence[PlainLists], name: str, projection_label: str | None
) -> Callable[[], Stage]:
    """Show the observer each input's lists, and return the function that creates the first one's stage."""

    def create_stage(index: int) -> Stage:
        lists = plain[index]
        parts = [lists.source.name if len(plain) > 1 else None, projection_label]
        return Stage(
            f"{name.replace('baseline', 'input')}{index + 1}" if index else name,
            ", ".join(filter(None, parts)) or "Baseline",
            lists.query_lists,
            lambda: lists.gallery_lists,
            lists.source,
        )

    for index in range(len(plain)):
        observer.observe_stage(partial(create_stage, index))
    return partial(create_stage, 0)


def _rename_stage(create_stage: Callable[[], Stage], name: str) -> Stage:
    return replace(create_stage(), name=name)


def _create_stage(name: str, label: str, ranking: Ranking, baseline: PlainLists) -> Stage:
    gallery_size = len(baseline.source.gallery)
    if ranking.joint_query_count:
        lists, scores = remove_queries(ranking, baseline.query_lists)
    else:
        rows = slice(gallery_size if ranking.queries else 0, None)
        lists, scores = ranking.lists[rows], None if ranking.scores is None else ranking.scores[rows]
    return Stage(name, label, lists, lambda: ranking.lists[:gallery_size], None, scores, ranking.embeddings)


def _run_step(step: RerankStep, inputs: Sequence[Ranking]) -> Ranking:
    with collect_warnings() as messages:
        result = step.run(inputs)
    is_unchanged = len(inputs) == 1 and all(
        np.array_equal(result.lists[rows], inputs[0].lists[rows]) for rows in (slice(-64, None), slice(None))
    )
    for message in messages or [f"{step.label} left the lists unchanged."] * is_unchanged:
        emit_warning(message)
    return result
