"""The table of `ctxexp compare`: several methods on the same baseline lists."""

from collections.abc import Sequence
from pathlib import Path

from ctxexp.evaluation.significance import adjust_holm, compute_paired_p_value
from ctxexp.report.measures import (
    NO_TEST_NOTE,
    describe_measures,
    describe_query_groups,
    get_main_measure,
    has_ground_truth,
    load_main_value,
)
from ctxexp.report.summary import write_sweep_files
from ctxexp.report.sweeps import sort_runs
from ctxexp.report.text import TextTable
from ctxexp.runs import Run

SECONDS_NOTE = "Seconds include compiling a method's code, the first time that it runs on a machine."


def write_comparison(runs: Sequence[Run], output_directory: Path) -> str:
    """Write summary.md and sweep.csv, and return the table for the terminal.

    With ground truth the methods are sorted by the main measure, and otherwise by name.
    """
    runs = sort_runs(runs, ["rerank"])
    first = runs[0]
    header, rows, notes = _rank_methods(runs) if has_ground_truth(first) else _list_methods(runs)
    notes = [describe_measures(first), *notes, SECONDS_NOTE, *_collect_method_notes(runs)]
    table = TextTable(f"{first.record['dataset']}, {first.record['feature']}", header, rows, notes)
    write_sweep_files(runs, ["rerank"], table, [], output_directory)
    return table.to_text()


def _list_methods(runs: Sequence[Run]) -> tuple[list[str], list[list[str]], list[str]]:
    """Return the header, rows and notes for runs without ground truth."""
    rows = [
        [run.stages["rerank"]["label"], f"{load_main_value(run, 'rerank'):.2f}", _format_seconds(run)]
        for run in runs
    ]
    rows.sort(key=lambda row: row[0].casefold())
    return ["Method", get_main_measure(runs[0]), "Seconds"], rows, ["The methods are in alphabetical order."]


def _rank_methods(runs: Sequence[Run]) -> tuple[list[str], list[list[str]], list[str]]:
    """Return the header, rows and notes for runs with ground truth."""
    headline, baseline = runs[0].headline, runs[0].stages["baseline"]
    setups = [name for name in (f"{headline}-Easy", f"{headline}-Hard") if name in baseline["values"]]
    measures = list(dict.fromkeys([next(iter(baseline["values"])), headline, *setups]))
    p_cells, test_note = _test_gains(runs)

    entries = [(baseline, ["", "", *([""] if p_cells else [])])]
    for index, run in enumerate(runs):
        gain = run.stages["rerank"]["values"][headline] - baseline["values"][headline]
        entries.append(
            (run.stages["rerank"], [f"{gain:+.2f}", _format_seconds(run), *p_cells[index : index + 1]])
        )
    entries.sort(key=lambda entry: -entry[0]["values"][headline])
    rows = [
        [stage["label"], *(f"{stage['values'][name]:.2f}" for name in measures), *cells]
        for stage, cells in entries
    ]
    header = ["Method", *measures, f"{headline} gain", "Seconds", *(["p"] if p_cells else [])]
    return (
        header,
        rows,
        [test_note, "The order is chosen with the test labels, so the best figure is optimistic."],
    )


def _test_gains(runs: Sequence[Run]) -> tuple[list[str], str]:
    """Return each run's formatted p-value (none without query groups), and the note on the test."""
    # The runs share their ground truth, so the groups of any run apply to all.
    grouped_run = next((run for run in runs if run.load_query_groups() is not None), None)
    if grouped_run is None:
        return [], NO_TEST_NOTE
    groups = grouped_run.load_query_groups()
    p_values = adjust_holm(
        [
            compute_paired_p_value(
                run.load_headline_values("baseline"), run.load_headline_values("rerank"), groups
            )
            for run in runs
        ]
    )
    units = describe_query_groups(grouped_run)
    note = f"p: a paired test against the baseline that resamples {units}, with Holm's correction."
    return [f"{p:.3f}" if p >= 0.001 else "<0.001" for p in p_values], note


def _format_seconds(run: Run) -> str:
    return f"{run.record['seconds']['rerank']:.2f}"


def _collect_method_notes(runs: Sequence[Run]) -> list[str]:
    """Return the runs' notes. One that does not apply to all runs starts with its methods."""
    methods_by_note: dict[str, list[str]] = {}
    for run in runs:
        for note in run.record["notes"]:
            methods_by_note.setdefault(note, []).append(run.stages["rerank"]["label"])
    return [
        note if len(methods) == len(runs) else f"{', '.join(methods)}: {note}"
        for note, methods in methods_by_note.items()
    ]
