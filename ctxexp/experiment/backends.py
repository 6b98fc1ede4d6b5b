"""The choice of the backend that runs a step: native, or the UDLF binary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ctxexp.errors import InputError
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.method import Step
from ctxexp.space import Ranking, RankSpace


@dataclass(frozen=True, kw_only=True)
class UdlfBinaryStep(Step):
    """A step that the UDLF binary runs."""

    binary: Path

    @property
    def independent(self) -> bool:
        return False

    def estimate_memory(self, size: ProblemSize) -> float:
        """Return the bytes for reading its lists. UDLF's own memory is in another process."""
        return 12 * size.item_count * size.depth

    def run(self, inputs: Sequence[Ranking]) -> Ranking:
        from ctxexp.udlf.binary import run_binary

        lists = run_binary(self.binary, self, inputs).lists
        return replace(inputs[0], lists=lists, space=RankSpace(lists, inputs[0].space.vectors), scores=None)


def get_backend_name(step: Step) -> str:
    return "udlf" if isinstance(step, UdlfBinaryStep) else "native"


def select_backend(backend: str, step: Step, depth: int, item_count: int, input_count: int) -> Step:
    """Return `step` on `backend`. With `auto`, a step that UDLF cannot run stays native."""
    if backend == "native":
        return step
    from ctxexp.udlf.binary import check_step, find_binary

    binary = find_binary()
    try:
        if not binary:
            raise InputError("backend=udlf: no UDLF binary was found; set UDLF_BIN, or use backend=native")
        if step.exports_embeddings:
            raise InputError("export=embeddings needs backend=native; change either")
        check_step(step, depth, item_count, input_count)
    except InputError:
        if backend == "udlf":
            raise
        return step
    return step if step.is_identity else UdlfBinaryStep(**vars(step), binary=binary)
