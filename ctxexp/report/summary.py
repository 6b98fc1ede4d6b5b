"""The summary of a sweep: a table, a CSV file in long format and a plot."""

from collections.abc import Sequence
from pathlib import Path

from ctxexp.io.csv_writer import write_csv
from ctxexp.report.curves import Panel, build_panels
from ctxexp.report.measures import (
    collect_notes,
    get_main_measure,
    has_ground_truth,
    load_main_value,
    load_stage_values,
)
from ctxexp.report.outputs import SUMMARY_FILE_NAMES, FigureFiles, open_output_directory
from ctxexp.report.sweeps import (
    compute_mean_std,
    get_comparison_key,
    get_override,
    group_by,
    select_x_axis,
    sort_runs,
)
from ctxexp.report.text import TextTable, format_mean_std
from ctxexp.runs import Run

STAGE_HEADINGS = {"baseline": "Baseline", "projection": "Projection", "rerank": "Result"}


def write_summary(runs: Sequence[Run], keys: Sequence[str], output_directory: Path) -> str:
    """Write summary.md, sweep.csv and curve.{pdf,png}, and return the table for the terminal."""
    runs = sort_runs(runs, keys)
    table = _build_summary_table(runs, keys)
    write_sweep_files(runs, keys, table, build_panels(runs, keys), output_directory)
    return table.to_text()


def write_sweep_files(
    runs: Sequence[Run],
    keys: Sequence[str],
    table: TextTable,
    panels: Sequence[Panel],
    output_directory: Path,
) -> None:
    """Write `table` to summary.md, every value of `runs` to sweep.csv, and any `panels` to curve.*."""
    rows = [
        [*(get_override(run, key) for key in keys), name, stage["label"], measure, value, run.directory.name]
        for run in runs
        for name, stage in run.stages.items()
        for measure, value in (stage["values"] | load_stage_values(run, name)).items()
    ]
    output = open_output_directory(output_directory)
    curve_files = FigureFiles(output, "curve")
    output.check_writable([*SUMMARY_FILE_NAMES, *(curve_files.names if panels else ())])
    with output.write("sweep.csv") as temporary_path:
        write_csv(temporary_path, [*keys, "stage", "method", "measure", "value", "run"], rows)
    output.write_text("summary.md", table.to_text(markdown=True) + "\n")
    if panels:
        from ctxexp.report.figures.primitives import draw_curves  # imports matplotlib

        draw_curves(panels, curve_files)
    else:  # the plot of an earlier sweep would not match the new table
        for name in curve_files.names:
            output.remove(name)


def _build_summary_table(runs: Sequence[Run], keys: Sequence[str]) -> TextTable:
    """Return a row for each combination of `keys`, averaged over seeds unless only the seed varies."""
    x_key = select_x_axis(runs, keys)
    columns = [key for key in keys if key != "seed" or key == x_key]
    groups = list(group_by(runs, lambda run: tuple(get_override(run, key) for key in columns)).values())
    has_gain = any(map(has_ground_truth, runs))
    stages = [name for name in STAGE_HEADINGS if any(name in run.stages for run in runs)]
    stages = stages if has_gain else stages[1:]  # the baseline's overlap with itself is always 100
    best_indices = _find_best_indices(groups) if x_key != "seed" else []

    header = [*columns, *(STAGE_HEADINGS[name] for name in stages), *["Gain"] * has_gain]
    header += [""] if best_indices else []
    rows = []
    for index, group in enumerate(groups):
        values = {name: _aggregate_stage(group, name) for name in stages if name in group[0].stages}
        row = [get_override(group[0], key) for key in columns]
        row += [format_mean_std(*values[name]) if name in values else "" for name in stages]
        if has_gain:
            row.append(
                f"{values['rerank'][0] - values['baseline'][0]:+.2f}" if has_ground_truth(group[0]) else ""
            )
        if best_indices:
            row.append("best *" if index in best_indices else "")
        rows.append(row)

    notes = collect_notes(runs)
    if "seed" in keys and "seed" not in columns:
        notes.append("Mean ± standard deviation over seeds.")
    if best_indices:
        scope = " There is one for each dataset, protocol and depth." if len(best_indices) > 1 else ""
        notes.append(f"* Chosen with the test labels, so its figure is optimistic.{scope}")
    title = " and ".join(dict.fromkeys(map(get_main_measure, runs))) + " in percent"
    return TextTable(title, header, rows, notes, len(columns))


def _aggregate_stage(group: Sequence[Run], stage: str) -> tuple[float, float]:
    return compute_mean_std([load_main_value(run, stage) for run in group])


def _find_best_indices(groups: Sequence[Sequence[Run]]) -> list[int]:
    """Return the index of the highest result in each set of two or more comparable, evaluated groups."""
    evaluated_indices = [index for index, group in enumerate(groups) if has_ground_truth(group[0])]
    return [
        max(indices, key=lambda index: _aggregate_stage(groups[index], "rerank")[0])
        for indices in group_by(
            evaluated_indices, lambda index: get_comparison_key(groups[index][0])
        ).values()
        if len(indices) > 1
    ]
