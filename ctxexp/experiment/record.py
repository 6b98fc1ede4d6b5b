"""The contents of run.json and details.npz for a result."""

import platform
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from ctxexp.evaluation.scores import Scorer
from ctxexp.experiment.backends import get_backend_name
from ctxexp.experiment.runner import ExperimentResult
from ctxexp.runs import FORMAT_VERSION, TOP_K, RunRecord

LIBRARIES = ("ctxexp", "numpy", "scipy", "numba", "scikit-learn", "umap-learn", "torch", "timm")
MAX_CURVE_QUERIES = 2000
"""The precision curve is the mean over at most this many evenly spaced queries."""


def build_record(result: ExperimentResult, overrides: Mapping[str, str]) -> RunRecord:
    """Return the record of `result`, with an empty list of files."""
    plan, scorer, depth = result.plan, result.plan.scorer, result.baseline.lists.shape[1]
    query_count, is_joint = plan.shape.query_count, plan.pipeline.ranks_jointly
    notes = list(result.warnings)
    if query_count and not is_joint:
        notes.append("Queries did not influence each other: each was ranked alone.")
    unlabeled_description = f"No labels, so nothing here shows whether the lists are better. Depth {depth}."
    return {
        "format": FORMAT_VERSION,
        "dataset": plan.settings.dataset["name"],
        "feature": " + ".join(source.name for source in result.inputs),
        "input": plan.dataset.summary,
        "items": plan.shape.item_count,
        "queries": query_count,
        "queries_influence_each_other": is_joint if query_count else None,
        "depth": depth,
        "seed": plan.settings.seed,
        "projection": plan.pipeline.projection,
        "backend": "udlf" if "udlf" in map(get_backend_name, plan.steps) else "native",
        "steps": [
            {"method": step.method.name, "backend": get_backend_name(step), "parameters": step.parameters}
            for step in plan.steps
        ],
        "protocol": scorer.protocol if scorer else None,
        "description": scorer.description if scorer else unlabeled_description,
        "headline": scorer.headline if scorer else next(iter(result.stages[0].values)),
        "stages": [
            {"name": evaluated.stage.name, "label": evaluated.stage.label, "values": evaluated.values}
            for evaluated in result.stages
        ],
        "notes": notes,
        "seconds": result.seconds,
        "features": result.features,
        "overrides": overrides,
        "config": asdict(plan.settings),
        "versions": {"python": platform.python_version(), **_get_library_versions()},
        "truth": plan.ground_truth_hash,
        "fingerprint": plan.compute_fingerprint(),
        "files": [],
    }


def build_details(result: ExperimentResult) -> dict[str, Any]:
    """Return the arrays that `Run.load_array` describes."""
    ground_truth, scorer = result.plan.dataset.ground_truth, result.plan.scorer
    arrays = {}
    if ground_truth and ground_truth.labels is not None:
        arrays["labels"] = ground_truth.labels
    if scorer:
        arrays["groups"] = scorer.groups
    for source in result.projected_inputs[:1]:
        if source.space.vectors is not None and source.space.vectors.shape[1] == 2:
            arrays["xy"] = source.space.vectors
    for evaluated in result.stages:
        stage = evaluated.stage
        top = arrays[f"top/{stage.name}"] = np.ascontiguousarray(stage.lists[:, :TOP_K])
        is_plain = stage.name.startswith(("baseline", "input", "projection"))
        arrays[f"scores/{stage.name}"] = (stage.compute_distances if is_plain else stage.compute_scores)(
            TOP_K
        )
        arrays |= {f"values/{stage.name}/{name}": values for name, values in evaluated.per_query.items()}
        if scorer:
            arrays[f"hits/{stage.name}"] = scorer.mark_relevance(np.arange(len(top), dtype=np.int32), top)
            arrays[f"curve/{stage.name}"] = _compute_precision_curve(scorer, stage.lists)
    return arrays


@cache
def _get_library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def _compute_precision_curve(scorer: Scorer, lists: np.ndarray) -> np.ndarray:
    rows = np.arange(0, len(lists), -(-len(lists) // MAX_CURVE_QUERIES), dtype=np.int32)
    marks = scorer.mark_relevance(rows, lists[rows])
    if (is_ignored := marks < 0).any():  # close the gaps
        marks = np.take_along_axis(marks, np.argsort(is_ignored, axis=1, kind="stable"), axis=1)
    hit_counts = (marks > 0).sum(axis=0).cumsum()
    return (100 * hit_counts / (len(rows) * np.arange(1, len(hit_counts) + 1))).astype(np.float32)
