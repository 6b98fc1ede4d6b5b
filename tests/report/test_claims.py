"""Tables claim only what the ground truth supports."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import make_blobs

from ctxexp.evaluation.significance import adjust_holm, compute_paired_p_value
from ctxexp.report.comparison import write_comparison
from ctxexp.report.measures import get_main_measure, load_query_values
from ctxexp.report.run_table import format_run_table
from ctxexp.report.summary import write_summary
from ctxexp.report.tables import build_tables
from ctxexp.runs import Run

CLAIMS = re.compile(r"\bgain|\bbest\b|better|Authority|\| +\*\*", re.IGNORECASE)


def compute_reference_overlaps(run):
    baseline, final = (run.load_array("top", stage)[:, 1:11].tolist() for stage in ("baseline", "rerank"))
    return [10 * len({*before} & {*after}) for before, after in zip(baseline, final, strict=True)]


def parse_rows(table_text):
    """Return the header and the rows of a terminal table, as lists of non-empty cells."""
    header, _, *rows = table_text.split("\n\n")[1].splitlines()
    return [re.split(r"\s{2,}", line.strip()) for line in (header, *rows)]


@pytest.mark.parametrize(
    ("query_count", "baseline", "final", "measure", "expected"),
    [
        (0, [[0, 1, 2], [1, 2, 3]], [[0, 2, 1], [1, 0, 3]], "Top-2 overlap", [100, 50]),
        (0, [[2, 0, 1], [2, 3, 1]], [[0, 1, 2], [1, 0, 3]], "Top-2 overlap", [100, 50]),
        (2, [[0, 1], [1, 2]], [[0, 2], [0, 3]], "Top-2 overlap", [50, 0]),
        (0, [[0], [1]], [[0], [1]], "Top-1 overlap", [100, 100]),
    ],
    ids=["query first", "query not first", "separate queries", "depth 1"],
)
def test_overlap_excludes_only_the_query_itself(tmp_path, query_count, baseline, final, measure, expected):
    np.savez(tmp_path / "details.npz", **{"top/baseline": baseline, "top/rerank": final})
    run = Run(tmp_path, {"protocol": None, "queries": query_count, "depth": len(final[0])})
    assert get_main_measure(run) == measure and load_query_values(run, "rerank").tolist() == expected


def test_tables_without_labels_report_overlap_and_no_winner(unlabeled_runs, tmp_path):
    runs = Run.find_all(unlabeled_runs)
    compared_runs = [run for run in runs if run.record["overrides"]["rerank.k"] == "5"]
    comparison = write_comparison(compared_runs[::-1], tmp_path)
    summary = write_summary(runs, ["rerank", "rerank.k"], tmp_path)
    (table,) = build_tables(runs)
    for text in (comparison, summary, format_run_table(runs[0]), table.to_markdown(), table.to_latex()):
        assert not CLAIMS.search(text) and "textbf" not in text and "labels are needed" in text
    assert not CLAIMS.search(" ".join(table.csv_content[0]))

    overlaps = {run.directory.name: np.mean(compute_reference_overlaps(run)) for run in runs}
    assert [row[:2] for row in parse_rows(comparison)[1:]] == [
        [label, f"{overlaps[run.directory.name]:.2f}"]
        for label, run in zip(["CPRR", "LHRR"], compared_runs, strict=True)
    ]
    assert sorted(row[2] for row in parse_rows(summary)[1:]) == sorted(
        f"{value:.2f}" for value in overlaps.values()
    )
    rows = [
        row
        for row in csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines())
        if row["stage"] == "rerank"
    ]
    assert {row["measure"] for row in rows} == {"Authority@20", "Reciprocal density@20", "Top-10 overlap"}


def test_summary_marks_one_best_row_over_two_keys(image_runs, tmp_path):
    runs = Run.find_all(image_runs.root / "sweep")
    rows = parse_rows(write_summary(runs, ["rerank", "rerank.k"], tmp_path))[1:]
    (best_row,) = [row for row in rows if row[-1] == "best *"]
    assert best_row[3] == f"{max(run.stages['rerank']['values']['MAP'] for run in runs):.2f}"


def test_summary_marks_a_best_row_for_each_ground_truth(image_runs, tmp_path):
    runs = Run.find_all(image_runs.root / "sweep")
    for run in runs:
        run.record["truth"] = run.record["overrides"]["rerank"]
    summary = write_summary(runs, ["rerank", "rerank.k"], tmp_path)
    assert summary.count("best *") == 2 and "one for each dataset" in summary


@pytest.fixture
def judged_runs(run_cli):
    """Two methods on 24 queries, in 4 groups that share their relevant items."""
    vectors, labels = make_blobs((46,) * 4, spread=1.5)
    query_ids = np.concatenate([np.flatnonzero(labels == label)[:6] for label in range(4)])
    gallery_labels = np.delete(labels, query_ids)
    np.save("gallery.npy", np.delete(vectors, query_ids, axis=0))
    np.save("queries.npy", vectors[query_ids])
    relevant_ids = [np.flatnonzero(gallery_labels == label).tolist() for label in labels[query_ids]]
    judgements = [{"easy": ids[:20], "hard": ids[20:], "junk": []} for ids in relevant_ids]
    Path("judgements.json").write_text(json.dumps(judgements))
    files = ["dataset.path=gallery.npy", "dataset.queries=queries.npy", "dataset.judgements=judgements.json"]
    run_cli("compare", "dataset=embeddings", *files, "rerank=cprr,lhrr", "out=runs")
    return Run.find_all(Path("runs"))


def test_comparison_resamples_query_groups_and_shows_easy_and_hard(judged_runs, tmp_path):
    text = write_comparison(judged_runs, tmp_path)
    header, *rows = parse_rows(text)
    assert header == ["Method", "MAP", "MAP-Easy", "MAP-Hard", "MAP gain", "Seconds", "p"]
    values = [[run.load_headline_values(stage) for stage in ("baseline", "rerank")] for run in judged_runs]
    expected = adjust_holm([compute_paired_p_value(*pair, np.repeat(range(4), 6)) for pair in values])
    assert min(compute_paired_p_value(*pair) for pair in values) < 0.01 and expected.min() > 0.05
    assert {row[0]: row[6] for row in rows if row[0] != "Baseline"} == {
        "CPRR": f"{expected[0]:.3f}",
        "LHRR": f"{expected[1]:.3f}",
    }
    table = build_tables(judged_runs)[0]
    for notes in (text, " ".join(table.notes)):
        assert "resamples groups of queries that share relevant items" in notes
    assert not any("*" in cell for row in table.rows for cell in row)


def test_judged_runs_without_groups_claim_no_significance(judged_runs, edit_details, tmp_path):
    for run in judged_runs:
        edit_details(run, {"groups": None})
    text, table = write_comparison(judged_runs, tmp_path), build_tables(judged_runs)[0]
    assert "p" not in parse_rows(text)[0] and not any("*" in cell for row in table.rows for cell in row)
    for notes in (text, " ".join(table.notes)):
        assert "Significance is not tested" in notes and "resamples" not in notes
