"""The table of one run."""

from ctxexp.report.measures import collect_notes, has_ground_truth, load_stage_values
from ctxexp.report.text import TextTable
from ctxexp.runs import Run


def _format_title(run: Run) -> str:
    record = run.record
    queries = f" and {record['queries']:,} queries" if record["queries"] else ""
    neighborhood_sizes = [
        f"{step['method']} k={step['parameters']['k']}"
        for step in record["steps"]
        if "k" in step["parameters"]
    ]
    backend = ["by UDLF"] if record["backend"] == "udlf" else []
    collection = f"{record['dataset']} ({record['items'] - record['queries']:,} items{queries})"
    return ", ".join([collection, record["feature"], *neighborhood_sizes, *backend])


def build_run_table(run: Run) -> TextTable:
    """Return a row for each stage. With ground truth it ends with the gain in the main measure."""
    baseline = load_stage_values(run, "baseline")
    header, rows = ["Method", *baseline, *[f"{run.headline} gain"] * has_ground_truth(run)], []
    for name, stage in run.distinct_stages.items():
        values = load_stage_values(run, name)
        rows.append([stage["label"], *(f"{value:.2f}" for value in values.values())])
        if has_ground_truth(run):
            rows[-1].append(
                "" if name == "baseline" else f"{values[run.headline] - baseline[run.headline]:+.2f}"
            )
    return TextTable(_format_title(run), header, rows, collect_notes([run]))


def format_run_table(run: Run, markdown: bool = False) -> str:
    """Return the run's title, table and notes, as Markdown or for the terminal."""
    return build_run_table(run).to_text(markdown)
