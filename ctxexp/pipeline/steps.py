"""What the pipeline needs from re-ranking methods, and the checks of a chain of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ctxexp.pipeline.options import InputShape
from ctxexp.space import Ranking


@dataclass(frozen=True, kw_only=True)
class ProblemSize:
    """The size of a method's input, for its memory estimate."""

    item_count: int
    """The number of lists, including those of separate queries."""
    depth: int
    dimension_count: int = 0
    """0 without vectors."""
    input_count: int = 1
    query_count: int = 0
    thread_count: int = 1


class RerankStep(Protocol):
    """A method with checked parameters, on some backend."""

    @property
    def label(self) -> str: ...

    @property
    def warnings(self) -> Sequence[str]: ...

    @property
    def independent(self) -> bool:
        """Whether it ranks each separate query alone."""

    @property
    def is_identity(self) -> bool:
        """Whether it returns its input by definition, and so need not run."""

    def estimate_memory(self, size: ProblemSize) -> float:
        """Return the peak bytes that `run` allocates."""

    def run(self, inputs: Sequence[Ranking]) -> Ranking: ...


class RerankMethod[Step: RerankStep](Protocol):
    def check_size(self, gallery_size: int, query_count: int, group: str) -> None: ...

    def configure(
        self, values: Mapping[str, Any], depth: int, input_count: int, has_vectors: bool, group: str, /
    ) -> Step: ...


def get_step_key(index: int) -> str:
    """Return the config group of a chain's step: `rerank`, `then`, `then2` and so on."""
    return ("rerank", "then")[index] if index < 2 else f"then{index}"


def configure_steps[Step: RerankStep](
    methods: Mapping[str, tuple[RerankMethod[Step], Mapping[str, Any]]], shape: InputShape, depth: int
) -> list[Step]:
    """Check each method's parameters, given by its config group. The first method takes all the inputs."""

    def configure_for_depth(depth: int) -> list[Step]:
        return [
            method.configure(
                values, depth, 1 if index else shape.input_count, shape.dimension_count > 0, group
            )
            for index, (group, (method, values)) in enumerate(methods.items())
        ]

    for group, (method, _) in methods.items():
        method.check_size(shape.gallery_size, shape.query_count, group)
    steps = configure_for_depth(depth)
    if depth > shape.gallery_size and all(step.independent for step in steps):
        return configure_for_depth(shape.gallery_size)  # their lists contain no query
    return steps
