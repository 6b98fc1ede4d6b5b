"""The page of a sweep."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ctxexp.report.curves import build_panels
from ctxexp.report.measures import collect_notes, get_main_measure, has_ground_truth, load_stage_values
from ctxexp.report.outputs import PAGE_FILE_NAME
from ctxexp.report.page.render import write_page
from ctxexp.report.privacy import redact_runs
from ctxexp.report.style import BASELINE_COLOR, PALETTE
from ctxexp.report.sweeps import (
    BASELINE_KEYS,
    find_swept_keys,
    get_comparison_key,
    get_override,
    group_by,
    sort_runs,
)
from ctxexp.runs import Run


@dataclass
class Row:
    """A run's final stage, or a baseline that several runs share."""

    overrides: list[str]
    label: str
    values: dict[str, float]
    comparison_key: Hashable | None
    """None without ground truth, where no value is the best."""
    gain: float | None = None
    seconds: float | None = None
    directory: str = ""
    page: str | None = None
    best_measures: list[str] = field(default_factory=list)


def write_sweep_page(runs: Sequence[Run], sweep_directory: Path) -> Path:
    """Write report.html in `sweep_directory`, which contains `runs`, and return its path."""
    runs = redact_runs(runs)
    keys = find_swept_keys(runs)
    runs = sort_runs(runs, keys)
    panels = build_panels(runs, keys)
    rows = [*_build_baseline_rows(runs, keys), *(_build_run_row(run, keys, sweep_directory) for run in runs)]
    _mark_maxima(rows)
    return write_page(
        sweep_directory,
        "sweep.html",
        ["sweep.js"],
        {"panels": [asdict(panel) for panel in panels], "colors": PALETTE, "referenceColor": BASELINE_COLOR},
        datasets=list(dict.fromkeys(run.record["dataset"] for run in runs)),
        run_count=len(runs),
        keys=keys,
        fixed_overrides={key: value for key, value in runs[0].record["overrides"].items() if key not in keys},
        rows=rows,
        measures=list(dict.fromkeys(measure for row in rows for measure in row.values)),
        has_ground_truth=any(map(has_ground_truth, runs)),
        panels=panels,
        notes=collect_notes(runs),
    )


def _build_stage_row(run: Run, stage: str, overrides: list[str]) -> Row:
    values, measure = load_stage_values(run, stage), get_main_measure(run)
    comparison_key = get_comparison_key(run) if has_ground_truth(run) else None
    return Row(overrides, run.stages[stage]["label"], {measure: values[measure]} | values, comparison_key)


def _build_baseline_rows(runs: Sequence[Run], keys: Sequence[str]) -> list[Row]:
    """Return a row for each distinct baseline. The keys that do not affect it have empty cells."""
    rows = [
        _build_stage_row(
            run, "baseline", [get_override(run, key) if key.startswith(BASELINE_KEYS) else "" for key in keys]
        )
        for run in runs
    ]
    return list({(*row.overrides, *row.values.values()): row for row in rows}.values())


def _build_run_row(run: Run, keys: Sequence[str], sweep_directory: Path) -> Row:
    row = _build_stage_row(run, "rerank", [get_override(run, key) for key in keys])
    if has_ground_truth(run):
        row.gain = row.values[run.headline] - run.stages["baseline"]["values"][run.headline]
    row.seconds = run.record["seconds"].get("rerank", 0)
    row.directory = run.directory.relative_to(sweep_directory).as_posix()
    row.page = PAGE_FILE_NAME if (run.directory / PAGE_FILE_NAME).exists() else None
    return row


def _mark_maxima(rows: Sequence[Row]) -> None:
    """Set `best_measures` to the measures in which no comparable row is higher."""
    evaluated_rows = (row for row in rows if row.comparison_key is not None)
    for group in group_by(evaluated_rows, lambda row: row.comparison_key).values():
        for measure in {measure for row in group for measure in row.values}:
            maximum = max(row.values[measure] for row in group if measure in row.values)
            for row in group:
                if row.values.get(measure) == maximum:
                    row.best_measures.append(measure)
