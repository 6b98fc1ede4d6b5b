"""The values that reports show for a run.

With ground truth these are the protocol's measures. Without it they are the overlap with the baseline's
lists. The statistics of estimates.csv are never shown: they also rise when the lists become less accurate.
"""

from collections.abc import Iterable

import numpy as np

from ctxexp.runs import Run

OVERLAP_DEPTH = 10
NO_TEST_NOTE = (
    "Significance is not tested: the runs do not record which queries share relevant items. "
    "Repeat them in a new directory to test it."
)


def has_ground_truth(run: Run) -> bool:
    """Return whether the run was evaluated with labels or relevance judgments."""
    return run.record["protocol"] is not None


def get_overlap_depth(run: Run) -> int:
    """Return `OVERLAP_DEPTH`, or the number of results other than the query if the lists are shorter."""
    return max(1, min(OVERLAP_DEPTH, run.record["depth"] - (not run.record["queries"])))


def get_main_measure(run: Run) -> str:
    """Return the name of the protocol's headline measure, or of the overlap without ground truth."""
    return run.headline if has_ground_truth(run) else f"Top-{get_overlap_depth(run)} overlap"


def get_query_measure(run: Run) -> str:
    """Return the name of the main measure for one query, such as AP for MAP."""
    return get_main_measure(run).replace("MAP", "AP")


def load_query_values(run: Run, stage: str) -> np.ndarray:
    """Return the main measure of each query at `stage`, in percent; NaN for a query with no match."""
    if has_ground_truth(run):
        return run.load_headline_values(stage)
    baseline, results = _load_top_results(run, "baseline"), _load_top_results(run, stage)
    is_retained = np.zeros(baseline.shape, bool)
    for column in results.T:
        is_retained |= baseline == column[:, None]
    return 100 * is_retained.mean(axis=1)


def load_stage_values(run: Run, stage: str) -> dict[str, float]:
    """Return the mean of each reported measure at `stage`, in percent."""
    if has_ground_truth(run):
        return run.stages[stage]["values"]
    return {get_main_measure(run): float(load_query_values(run, stage).mean())}


def load_main_value(run: Run, stage: str) -> float:
    """Return the mean of the main measure at `stage`, in percent."""
    return load_stage_values(run, stage)[get_main_measure(run)]


def describe_measures(run: Run) -> str:
    """Return the note that defines the run's measures."""
    if has_ground_truth(run):
        return run.record["description"]
    depth = get_overlap_depth(run)
    return (
        "No labels: labels are needed to judge whether the lists improved (set dataset.labels). "
        f"{get_main_measure(run)} is the percentage of the baseline's first {depth} results that remain "
        f"in the first {depth}: it measures change, not quality."
    )


def collect_notes(runs: Iterable[Run]) -> list[str]:
    """Return the descriptions of the measures and the runs' notes, without duplicates."""
    return list(
        dict.fromkeys(note for run in runs for note in (describe_measures(run), *run.record["notes"]))
    )


def describe_query_groups(run: Run) -> str | None:
    """Return the units that a significance test resamples, or None if the run stores no query groups."""
    groups, classes = run.load_query_groups(), run.load_query_classes()
    if groups is None:
        return None
    group_count = len(np.unique(groups))
    if classes is not None:
        pair_count = len(set(zip(groups.tolist(), classes.tolist(), strict=True)))
        if pair_count == group_count == len(np.unique(classes)):
            return "classes"
    return "groups of queries that share relevant items"


def _load_top_results(run: Run, stage: str) -> np.ndarray:
    """Return the first `get_overlap_depth` item ids of each list, without the query itself."""
    top, depth = run.load_array("top", stage), get_overlap_depth(run)
    assert top is not None
    top = top[:, : depth + 1]
    if not run.record["queries"] and top.shape[1] > depth:
        is_query_passed = np.logical_or.accumulate(top[:, :-1] == np.arange(len(top))[:, None], axis=1)
        return np.where(is_query_passed, top[:, 1:], top[:, :-1])
    return top[:, :depth]
