"""The tables that apply to any runs."""

from collections.abc import Sequence

import numpy as np

from ctxexp.report.measures import NO_TEST_NOTE, describe_measures, describe_query_groups, load_stage_values
from ctxexp.report.tables.grid import MODEL_ABBREVIATIONS, CellKey, Grid
from ctxexp.report.tables.table import ResultTable
from ctxexp.report.text import Bold, format_mean_std

TITLES = {"flowers": "Table I. Flowers", "corel5k": "Table II. Corel5k", "dogs": "Table III. Dogs"}
SIGNIFICANCE_MARKS = {"baseline": "*", "projection": "†"}
"""The mark of a significant gain, by the stage that it is measured against."""
SIGNIFICANCE_LEVEL = 0.05


def build_measure_table(grid: Grid) -> ResultTable:
    """Return a row for each method and measure and a column for each feature, as in the SIBGRAPI paper."""
    measures = list(dict.fromkeys(name for run in grid.runs for name in load_stage_values(run, "baseline")))
    suffixes = [
        "",
        " sd",
        *(f" p of gain over {stage}" for stage in SIGNIFICANCE_MARKS if grid.has_ground_truth),
    ]
    groups, csv_rows = [], []
    for method in grid.methods:
        keys = [(method, feature) for feature in grid.features]
        rows: list[list[str]] = []
        for measure in measures:
            rows.append(
                ["" if rows else method, measure, *(_format_cell(grid, key, measure) for key in keys)]
            )
            statistics = np.transpose([_get_statistics(grid, key, measure) for key in keys])[
                : len(suffixes)
            ].ravel()
            csv_rows.append(
                [
                    method,
                    measure,
                    *("" if np.isnan(value) else round(float(value), 4) for value in statistics),
                ]
            )
        groups.append(rows)
    csv_header = [
        "Method",
        "Measure",
        *(feature + suffix for suffix in suffixes for feature in grid.features),
    ]
    title, header = f"{TITLES.get(grid.name, grid.name)}, in percent", ["Method", "Measure", *grid.features]
    return ResultTable(grid.name, title, header, groups, _build_notes([grid]), 2, (csv_header, csv_rows))


def build_overview(grids: Sequence[Grid]) -> ResultTable | None:
    """Return each method's main measure for every collection and feature.

    With ground truth the rows are sorted by descending mean. The result is None
    if there is only one column, or if the grids have different main measures.
    """
    columns = [(grid, feature) for grid in grids for feature in grid.features]
    measures = {grid.main_measure for grid in grids}
    if len(columns) < 2 or len(measures) > 1:
        return None
    measure, entries = measures.pop(), []
    for method in dict.fromkeys(method for grid in grids for method in grid.methods):
        mean = np.mean([_get_statistics(grid, (method, feature), measure)[0] for grid, feature in columns])
        cells = [
            _format_cell(grid, (method, feature), measure, is_overview=True) for grid, feature in columns
        ]
        entries.append((np.nan_to_num(mean), [method, *cells, "" if np.isnan(mean) else f"{mean:.2f}"]))
    if grids[0].has_ground_truth:
        entries.sort(key=lambda entry: -entry[0])
    rows = [row for _, row in entries]
    header = ["Method", *(f"{grid.name} {feature}" for grid, feature in columns), "Mean"]
    return ResultTable(
        "overview", f"{measure} in percent", header, [rows], _build_notes(grids, is_overview=True)
    )


def _get_statistics(grid: Grid, key: CellKey, measure: str) -> list[float]:
    """Return the mean, the standard deviation and the two p-values, with NaN for missing values."""
    mean_std = grid.cells[key].aggregate_measure(measure) if key in grid.cells else None
    is_tested = measure == grid.main_measure
    return [
        *(mean_std or (np.nan, np.nan)),
        *(grid.p_values.get((key, stage), np.nan) if is_tested else np.nan for stage in SIGNIFICANCE_MARKS),
    ]


def _format_cell(grid: Grid, key: CellKey, measure: str, is_overview: bool = False) -> str:
    mean, std, *p_values = _get_statistics(grid, key, measure)
    if np.isnan(mean):
        return ""
    marks = [
        mark for mark, p in zip(SIGNIFICANCE_MARKS.values(), p_values, strict=True) if p < SIGNIFICANCE_LEVEL
    ]
    text = " ".join(filter(None, ["".join(marks), format_mean_std(mean, 0 if is_overview else std)]))
    if not grid.has_ground_truth:
        return text
    maximum = np.nanmax([_get_statistics(grid, (method, key[1]), measure)[0] for method in grid.methods])
    return Bold(text) if f"{mean:.2f}" == f"{maximum:.2f}" else text


def _build_notes(grids: Sequence[Grid], is_overview: bool = False) -> list[str]:
    runs = [run for grid in grids for run in grid.runs]
    notes = list(
        dict.fromkeys(
            f"{grid.name}: " * (is_overview and grid.has_ground_truth) + describe_measures(grid.runs[0])
            for grid in grids
        )
    )
    if grids[0].has_ground_truth:
        notes.append("The best of each measure and feature is in bold.")
    if seed_counts := sorted({len(cell.runs) for grid in grids for cell in grid.cells.values()} - {1}):
        seed_range = " to ".join(map(str, dict.fromkeys([seed_counts[0], seed_counts[-1]])))
        statistic = "mean" if is_overview else "mean ± standard deviation"
        notes.append(f"Projected rows give the {statistic} over {seed_range} seeds.")
    notes += _describe_significance(grids)
    models = {feature["model"] for run in runs for feature in run.record["features"]}
    if definitions := [
        f"{name} is {model}" for model, name in MODEL_ABBREVIATIONS.items() if model in models
    ]:
        notes.append("; ".join(definitions) + ".")
    steps = [step for run in runs for step in run.record["steps"] if step["parameters"].get("k")]
    k_values = sorted({(step["method"].upper(), step["parameters"]["k"]) for step in steps})
    if not is_overview and k_values and len(dict(k_values)) == len(k_values):
        notes.append("K is " + ", ".join(f"{k} for {method}" for method, k in k_values) + ".")
    return notes + sorted({note for run in runs for note in run.record["notes"]})


def _describe_significance(grids: Sequence[Grid]) -> list[str]:
    """Return the note that defines the marks, and one for each evaluated grid that has no test."""
    notes = []
    units = [describe_query_groups(grid.grouped_run) for grid in grids if grid.grouped_run]
    if unit_names := " or ".join(dict.fromkeys(filter(None, units))):
        has_projection = any(run.record["projection"] for grid in grids for run in grid.runs)
        notes.append(
            f"A gain in {grids[0].main_measure} is marked where it is significant: * over the baseline"
            f"{', † over the projection alone' * has_projection} (a paired test that resamples {unit_names}, "
            f"p < {SIGNIFICANCE_LEVEL} after Holm's correction by dataset)."
        )
    untested_grids = [grid for grid in grids if grid.has_ground_truth and not grid.grouped_run]
    return notes + [f"{grid.name}: " * (len(grids) > 1) + NO_TEST_NOTE for grid in untested_grids]
