"""Figures for papers: selecting the runs, stages and query of each figure."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ctxexp.errors import InputError, format_truncated_list
from ctxexp.report.collection_map import build_collection_map
from ctxexp.report.curves import build_panels
from ctxexp.report.measures import has_ground_truth
from ctxexp.report.outputs import FigureFiles, open_output_directory
from ctxexp.report.privacy import redact_runs
from ctxexp.report.queries import LabeledStage, QueryResults
from ctxexp.report.sweeps import find_swept_keys, group_by, sort_runs
from ctxexp.runs import Run

MAX_MAP_POINTS = 25_000


def write_figures(runs: Sequence[Run], directory: Path, query_name: str | None) -> list[Path]:
    """Write the figures of a run or a sweep to `directory`/figures, and return the paths of the PDF files.

    `query_name` is a query's name or a unique substring of it; None selects the default query. Nothing is
    written if a figure would replace a file of the user.
    """
    output = open_output_directory(directory)
    figures = [
        (FigureFiles(output, f"figures/{stem}"), draw)
        for stem, draw in _prepare_figures(redact_runs(runs), query_name).items()
    ]
    output.check_writable(name for files, _ in figures for name in files.names)
    for files, draw in figures:
        draw(files)
    return [directory / f"{files.stem}.pdf" for files, _ in figures]


def _prepare_figures(runs: Sequence[Run], query_name: str | None) -> dict[str, Callable[[FigureFiles], None]]:
    """Return the function that draws each figure, by file stem."""
    from ctxexp.report.figures import primitives  # imports matplotlib

    keys = find_swept_keys(runs)
    selected_runs = _select_runs(sort_runs(runs, keys))
    collections = list(
        group_by(selected_runs, lambda run: (run.record["dataset"], *run.items["names"])).values()
    )
    results = [QueryResults(_select_run(collection)) for collection in collections]
    figures: dict[str, Callable[[FigureFiles], None]] = {}
    for index, (row, caption) in enumerate(_select_queries(results, query_name)):
        queries, stages = results[index], _collect_stages(collections[index], is_sweep=len(runs) > 1)
        record = queries.run.record
        suffix = re.sub(r"\W+", "-", f"-{index + 1}-{record['dataset']}") if len(collections) > 1 else ""
        collection_map = build_collection_map(queries, _sample_item_ids(record["items"]))
        figures[f"query{suffix}"] = partial(
            primitives.draw_query, stages, row, queries.first_id + row, caption
        )
        figures[f"map{suffix}"] = partial(primitives.draw_map, queries, collection_map)
        if evaluated_stages := [stage for stage in stages if has_ground_truth(stage.run)]:
            figures[f"precision{suffix}"] = partial(primitives.draw_precision, evaluated_stages)
    if panels := build_panels(runs, keys):
        figures["curves"] = partial(primitives.draw_curves, panels)
    return figures


def _select_queries(results: Sequence[QueryResults], query_name: str | None) -> list[tuple[int, str]]:
    """Return a query row and its caption for each collection: `query_name` if present, or the default."""
    rows = [None if query_name is None else queries.find_row(query_name) for queries in results]
    if query_name is not None and rows.count(None) == len(rows):
        examples = format_truncated_list(results[0].names, 3)
        raise InputError(f"--query {query_name}: no query has that name; pass one such as {examples}")
    return [
        _select_default_query(queries) if row is None else (row, "")
        for queries, row in zip(results, rows, strict=True)
    ]


def _select_default_query(queries: QueryResults) -> tuple[int, str]:
    value_name = queries.describe_values()
    if has_ground_truth(queries.run):
        return queries.find_highest_row(), f"The query with the highest {value_name}, not a typical one"
    return queries.find_median_row(), f"The query with the median {value_name}" if value_name else ""


def _select_run(runs: Sequence[Run]) -> Run:
    """Return the run with the highest main measure, or the first run if none has ground truth."""
    evaluated_runs = filter(has_ground_truth, runs)
    return max(evaluated_runs, key=lambda run: run.stages["rerank"]["values"][run.headline], default=runs[0])


def _select_runs(runs: Sequence[Run]) -> list[Run]:
    """Return one run for each dataset, feature and method."""
    groups = group_by(
        runs, lambda run: (run.record["dataset"], run.record["feature"], run.stages["rerank"]["label"])
    )
    return [_select_run(group) for group in groups.values()]


def _collect_stages(runs: Sequence[Run], is_sweep: bool) -> list[LabeledStage]:
    """Return each distinct stage once, with a unique label."""
    has_multiple_features = len({run.record["feature"] for run in runs}) > 1
    stages: dict[tuple[str, str], LabeledStage] = {}
    for run in runs:
        feature = run.record["feature"]
        for name, stage in run.distinct_stages.items():
            label, k = stage["label"], run.record["steps"][-1]["parameters"].get("k")
            label += f", k={k}" if is_sweep and name == "rerank" and k else ""
            if name == "rerank" or (feature, stage["label"]) not in stages:
                label = f"{feature}: {label}" if has_multiple_features else label
                stages[feature, stage["label"]] = LabeledStage(label, run, name)
    return list(stages.values())


def _sample_item_ids(item_count: int) -> np.ndarray:
    return np.sort(
        np.random.default_rng(0).choice(item_count, min(item_count, MAX_MAP_POINTS), replace=False)
    )
