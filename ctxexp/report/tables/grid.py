"""Grouping runs into grids: for one collection, methods against features, aggregated over seeds."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, cast

import numpy as np

from ctxexp.evaluation.significance import adjust_holm, compute_paired_p_value
from ctxexp.report.measures import get_main_measure, has_ground_truth, load_stage_values
from ctxexp.report.sweeps import compute_mean_std, get_comparison_key, group_by
from ctxexp.runs import Run, StepRecord

MODEL_ABBREVIATIONS = {
    "resnet152.tv_in1k": "Resnet152",
    "resnet50.a1_in1k": "ResNet-50",
    "swin_base_patch4_window7_224.ms_in22k_ft_in1k": "SwinTF",
    "swin_tiny_patch4_window7_224.ms_in1k": "Swin-T",
    "vit_base_patch14_dinov2.lvd142m": "DinoV2",
}
"""Column names. A table's notes state the full model names."""
RESERVED_NAMES = ("tables", "overview", "contextrr", "bulls-eye")
"""The file stems of the tables that span collections."""

type CellKey = tuple[str, str]
"""A method label and a feature label."""
type LabeledSettings = tuple[str, dict[str, Any]]


@dataclass
class Cell:
    stage: str
    runs: dict[int, Run] = field(default_factory=dict)
    """The runs by seed. A stage that follows no projection is independent of the seed, and has one run."""

    @property
    def first_run(self) -> Run:
        return next(iter(self.runs.values()))

    def aggregate_measure(self, measure: str) -> tuple[float, float] | None:
        """Return the mean and standard deviation over seeds, or None if a run lacks `measure`."""
        values = [load_stage_values(run, self.stage).get(measure) for _, run in sorted(self.runs.items())]
        return None if None in values else compute_mean_std(cast(list[float], values))

    def average_query_values(self, stage: str) -> np.ndarray:
        """Return the main measure of each query at `stage` of the same runs, averaged over seeds."""
        return np.mean([run.load_headline_values(stage) for _, run in sorted(self.runs.items())], axis=0)


@dataclass(frozen=True)
class Grid:
    name: str
    runs: Sequence[Run]
    cells: Mapping[CellKey, Cell]

    @property
    def dataset(self) -> str:
        return self.runs[0].record["dataset"]

    @property
    def main_measure(self) -> str:
        return get_main_measure(self.runs[0])

    @property
    def has_ground_truth(self) -> bool:
        return has_ground_truth(self.runs[0])

    @cached_property
    def grouped_run(self) -> Run | None:
        """A run that stores the query groups, which all runs share; None if there are none to test with."""
        runs = self.runs if self.has_ground_truth else []
        return next((run for run in runs if run.load_query_groups() is not None), None)

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(method for method, _ in self.cells))

    @property
    def features(self) -> list[str]:
        """The abbreviated models in their listed order, then the other features alphabetically."""
        abbreviations = list(MODEL_ABBREVIATIONS.values())
        return sorted(
            {feature for _, feature in self.cells},
            key=lambda name: ([*abbreviations, name].index(name), name),
        )

    @cached_property
    def p_values(self) -> dict[tuple[CellKey, str], float]:
        """The p-value of each positive gain over `baseline` or `projection`, adjusted over the grid."""
        if self.grouped_run is None:
            return {}
        groups = self.grouped_run.load_query_groups()
        p_values, positive_keys = {}, set()
        for key, cell in self.cells.items():
            stages = list(cell.first_run.stages)
            for reference in {"baseline", "projection"}.intersection(stages[: stages.index(cell.stage)]):
                before, after = cell.average_query_values(reference), cell.average_query_values(cell.stage)
                p_values[key, reference] = compute_paired_p_value(before, after, groups)
                if np.nanmean(after - before) > 0:
                    positive_keys.add((key, reference))
        adjusted = zip(p_values, adjust_holm(list(p_values.values())), strict=True)
        return {comparison: float(p) for comparison, p in adjusted if comparison in positive_keys}


def build_grids(runs: Sequence[Run]) -> list[Grid]:
    """Return a grid for each set of comparable runs: those with equal items, labels, protocol and depth."""
    grids: list[Grid] = []
    sorted_runs = sorted(runs, key=lambda run: (run.record["items"], run.record["depth"]))
    for group in group_by(sorted_runs, lambda run: (run.record["dataset"], get_comparison_key(run))).values():
        stem = re.sub(r"[^a-z0-9]+", "-", group[0].record["dataset"].lower()).strip("-") or "dataset"
        used_names = {*RESERVED_NAMES, *(grid.name for grid in grids)}
        candidates = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        grids.append(
            Grid(next(name for name in candidates if name not in used_names), group, _build_cells(group))
        )
    return grids


def _build_cells(runs: Sequence[Run]) -> dict[CellKey, Cell]:
    stages = [
        (run, name)
        for run in runs
        for name in run.distinct_stages
        if not re.fullmatch(r"(input|projection)\d+", name)
    ]
    stages.sort(key=lambda stage: _get_sort_key(*stage))
    methods = _disambiguate_labels([_describe_method(run, name) for run, name in stages])
    features = _disambiguate_labels([_describe_feature(run) for run, _ in stages])
    cells: dict[CellKey, Cell] = {}
    for (run, name), method, feature in zip(stages, methods, features, strict=True):
        cell = cells.setdefault((method, feature), Cell(name))
        if cell.stage == name:
            cell.runs[run.record["seed"] if name != "baseline" and run.record["projection"] else 0] = run
    return cells


def _get_steps(run: Run, stage: str) -> list[StepRecord]:
    """Return the re-ranking steps that ran up to `stage`."""
    step_count = None if stage == "rerank" else int(stage[4:]) if stage.startswith("step") else 0
    return [step for step in run.record["steps"][:step_count] if step["method"] != "none"]


def _get_sort_key(run: Run, stage: str) -> tuple[Any, ...]:
    """Order the rows: the baseline, the projection with its methods, then the methods alone."""
    if stage == "baseline":
        return (False, False, [], [])
    steps = _get_steps(run, stage)
    numeric_parameters = [
        value for step in steps for value in step["parameters"].values() if isinstance(value, int | float)
    ]
    return (True, not run.record["projection"], [step["method"] for step in steps], numeric_parameters)


def _describe_method(run: Run, stage: str) -> LabeledSettings:
    if stage == "baseline":
        return "Baseline", {}
    settings = dict(run.record["projection"] or {})
    for index, step in enumerate(_get_steps(run, stage)):
        parameters = {**step["parameters"], "backend": step["backend"]}
        settings |= {f"{step['method']}.{key}" if index else key: value for key, value in parameters.items()}
    label = settings["name"].upper() if stage == "projection" else run.stages[stage]["label"]
    return label, settings


def _describe_feature(run: Run) -> LabeledSettings:
    config = run.record["config"]
    settings = {**(config["feature"] or {}), **config["ranking"], "path": config["dataset"].get("path")}
    settings = {key: value for key, value in settings.items() if key not in ("batch_size", "depth")}
    if isinstance(settings["path"], str):
        settings["path"] = "/".join(Path(settings["path"]).parts[-3:])
    models = [feature["model"] for feature in run.record["features"]]
    return " + ".join(MODEL_ABBREVIATIONS.get(model, model) for model in models), settings


def _disambiguate_labels(entries: Sequence[LabeledSettings]) -> Iterable[str]:
    """Yield each label, followed by the settings that differ among the entries with that label."""
    differing_keys = {
        label: [
            key for key, value in group[0][1].items() if any(other.get(key) != value for _, other in group)
        ]
        for label, group in group_by(entries, lambda entry: entry[0]).items()
    }
    for label, settings in entries:
        suffix = ", ".join(f"{key}={settings.get(key)}" for key in differing_keys[label])
        yield f"{label} ({suffix})" if suffix else label
