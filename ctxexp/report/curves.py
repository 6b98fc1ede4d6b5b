"""The data of a sweep's plots: the main measure against a swept key."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ctxexp.report.measures import get_main_measure, has_ground_truth, load_main_value
from ctxexp.report.sweeps import (
    BASELINE_KEYS,
    compute_mean_std,
    get_override,
    group_by,
    parse_number,
    select_x_axis,
    sort_runs,
)
from ctxexp.runs import Run


@dataclass(frozen=True)
class Series:
    """One line of a plot."""

    label: str
    x: list[float] | list[str]
    mean: list[float]
    std: list[float]
    """The standard deviation over seeds; 0 with one seed."""
    is_reference: bool = False
    """Whether the series is the baseline or the projection alone, not a final stage."""


@dataclass(frozen=True)
class Panel:
    """One plot, of the runs that share a baseline."""

    title: str
    x_key: str
    measure: str
    series: list[Series]


def build_panels(runs: Sequence[Run], keys: Sequence[str]) -> list[Panel]:
    """Return a panel for each baseline among `runs`, or none if the swept `keys` are empty."""
    if not (x_key := select_x_axis(runs, keys)):
        return []
    other_keys = [key for key in keys if key not in (x_key, "seed")]
    panel_keys = [key for key in other_keys if key.startswith(BASELINE_KEYS)]
    series_keys = [key for key in other_keys if key not in panel_keys]
    projection_keys = [key for key in series_keys if key.startswith("projection.")]
    is_numeric = all(parse_number(get_override(run, x_key)) is not None for run in runs)

    def build_series(label: str, series_runs: Sequence[Run], stage: str) -> Series:
        points = group_by(series_runs, lambda run: get_override(run, x_key))
        values_by_seed = [
            {run.record["seed"]: load_main_value(run, stage) for run in point_runs}
            for point_runs in points.values()
        ]
        mean, std = zip(*(compute_mean_std(list(values.values())) for values in values_by_seed), strict=True)
        x = [float(value) for value in points] if is_numeric else list(points)
        return Series(label, x, list(mean), list(std), stage != "rerank")

    def build_panel(title: str, measure: str, panel_runs: Sequence[Run]) -> Panel:
        final = group_by(panel_runs, lambda run: _format_label(run, series_keys, x_key, "rerank"))
        projected = group_by(
            sort_runs((run for run in panel_runs if "projection" in run.stages), [x_key]),
            lambda run: _format_label(run, projection_keys, x_key, "projection"),
        )
        series = [build_series(label, group, "rerank") for label, group in final.items()]
        series += [build_series(f"{label} alone", group, "projection") for label, group in projected.items()]
        if has_ground_truth(panel_runs[0]):  # the baseline's overlap with itself is always 100
            series.append(build_series("Baseline", sort_runs(panel_runs, [x_key]), "baseline"))
        return Panel(title, x_key, measure, series)

    groups = group_by(
        sort_runs(runs, [*panel_keys, *series_keys, x_key]),
        lambda run: (_format_title(run, panel_keys, x_key), get_main_measure(run)),
    )
    return [build_panel(title, measure, panel_runs) for (title, measure), panel_runs in groups.items()]


def _format_title(run: Run, keys: Sequence[str], x_key: str) -> str:
    names = [run.record[field] for field in ("dataset", "feature") if not x_key.startswith((field, "fuse"))]
    overrides = [f"{key}={get_override(run, key)}" for key in keys if key not in ("dataset", "feature")]
    return ", ".join(names + overrides)


def _format_label(run: Run, keys: Sequence[str], x_key: str, stage: str) -> str:
    """Use the stage's label, which names its projection and methods, unless `x_key` varies those."""
    varies_label = x_key == "projection" or (stage == "rerank" and re.fullmatch(r"rerank|then\d?", x_key))
    overrides = [
        f"{key}={get_override(run, key)}" for key in keys if varies_label or "." in key or key == "backend"
    ]
    return ", ".join(([] if varies_label else [run.stages[stage]["label"]]) + overrides) or stage.capitalize()
