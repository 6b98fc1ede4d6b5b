"""Grouping and sorting the runs of a sweep by their overrides."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from ctxexp.report.measures import describe_measures, get_main_measure
from ctxexp.runs import Run

BASELINE_KEYS = ("dataset", "feature", "fuse", "ranking", "protocol")
"""Prefixes of the config keys that change the baseline."""


def group_by[T, H: Hashable](items: Iterable[T], key: Callable[[T], H]) -> dict[H, list[T]]:
    """Return the items for each value of `key`, in order of first occurrence."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def compute_mean_std(values: Sequence[float]) -> tuple[float, float]:
    """Return the mean and the sample standard deviation, which is 0 for one value."""
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def get_override(run: Run, key: str) -> str:
    """Return the value of the override `key` as it was typed, or "default" if the run has none."""
    return run.record["overrides"].get(key, "default")


def get_comparison_key(run: Run) -> Hashable:
    """Return a key that is equal for runs with the same items, ground truth, protocol and depth."""
    record = run.record
    collection = record["config"]["dataset"]["name"], record["items"], record["truth"]
    return *collection, record["depth"], describe_measures(run), get_main_measure(run)


def parse_number(text: str) -> float | None:
    """Return the value of a decimal literal, or None for any other string."""
    return float(text) if re.fullmatch(r"-?[\d.]*\d(e[-+]?\d+)?", text) and text.count(".") < 2 else None


def find_swept_keys(runs: Sequence[Run]) -> list[str]:
    """Return the override keys whose values differ among `runs`, except output and cache locations."""
    keys = dict.fromkeys(key for run in runs for key in run.record["overrides"])
    experiment_keys = [key for key in keys if not key.startswith(("hydra", "out", "cache_dir"))]
    return [key for key in experiment_keys if len({get_override(run, key) for run in runs}) > 1]


def sort_runs(runs: Iterable[Run], keys: Sequence[str]) -> list[Run]:
    """Sort `runs` by the overrides `keys`, comparing numbers numerically."""
    return sorted(
        runs, key=lambda run: [(parse_number(value := get_override(run, key)) or 0, value) for key in keys]
    )


def select_x_axis(runs: Sequence[Run], keys: Sequence[str]) -> str | None:
    """Return the key for a plot's x axis: preferably numeric, and `seed` only if there is no other."""

    def get_priority(key: str) -> tuple[bool, bool, bool, int]:
        values = {get_override(run, key) for run in runs}
        is_numeric = None not in map(parse_number, values)
        return key != "seed", is_numeric, not key.startswith(BASELINE_KEYS), len(values)

    return max(keys, key=get_priority, default=None)
