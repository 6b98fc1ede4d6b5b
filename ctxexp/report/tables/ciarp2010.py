"""Published and measured results for Contextual Re-Ranking (Pedronette and Torres, CIARP 2010)."""

from collections.abc import Sequence

from ctxexp.report.tables.grid import Grid
from ctxexp.report.tables.table import ResultTable
from ctxexp.runs import Run

PAPER_PARAMETERS = {"k": 7, "side": 25, "iterations": 5}
TOLERANCE = 1.0
"""A measured MAP within this many points of the published one counts as reproducing it."""

PUBLISHED_MAP = {
    ("mpeg7", "MPEG-7", "shape"): {
        "SS": (37.67, 43.23),
        "BAS": (71.52, 75.88),
        "IDSC+DP": (81.70, 86.65),
        "CFD": (80.71, 91.28),
    },
    ("soccer", "Soccer", "colour"): {"GCH": (32.24, 32.52), "ACC": (37.23, 39.05), "BIC": (39.26, 41.80)},
    ("brodatz", "Brodatz", "texture"): {
        "LBP (published form)": (48.40, 49.59),
        "CCOM": (57.57, 63.48),
        "LAS": (75.15, 78.39),
    },
}
PUBLISHED_BULLS_EYE: dict[str, dict[str, float | None]] = {
    "CFD": {"none": 84.33, "Distance Optimization": 92.56, "ContextRR": 94.55},
    "IDSC+DP": {
        "none": 85.40,
        "Graph Transduction": 91.00,
        "Constrained Diffusion Process": 93.32,
        "Mutual kNN Graph": 93.40,
        "ContextRR": None,
    },
}
CFD_NOTE = (
    "CFD's definition is not known, so it is not reproduced; a matrix of it can be run as dataset=distances."
)


def build_descriptor_table(grids: Sequence[Grid]) -> ResultTable | None:
    """Return MAP before and after re-ranking by descriptor, or None if no run has the paper's settings."""
    if not (runs := _find_paper_runs(grids)):
        return None
    groups = [
        [
            [name, kind, title, *_format_comparison(published, runs.get((dataset, name)), name)]
            for name, published in rows.items()
        ]
        for (dataset, title, kind), rows in PUBLISHED_MAP.items()
    ]
    header = ["Descriptor", "Type", "Dataset", "MAP, published", "MAP, ours", "Re-ranked, published"]
    header += ["Re-ranked, ours", "Gain %, published", "Gain %, ours", "Reproduced"]
    notes = [
        "Full lists, the query counted. Gains are relative.",
        "ContextRR runs at its defaults: K=7, side 25, 5 iterations.",
        f"Reproduced: both figures are within {TOLERANCE:g} point of the published ones, "
        "and re-ranking gains.",
        "LBP's published figure needs its published form, which imitates a fault in reading the features.",
        "The paper prints a gain of 4.83% for IDSC+DP, which would make its re-ranked MAP 85.65.",
        CFD_NOTE,
    ]
    return ResultTable("contextrr", "Contextual Re-Ranking: MAP in percent", header, groups, notes, 3)


def build_bulls_eye_table(grids: Sequence[Grid]) -> ResultTable | None:
    """Return Recall@40 on MPEG-7, or None if no run on MPEG-7 has the paper's settings."""
    runs = _find_paper_runs(grids)
    if not any(dataset == "mpeg7" for dataset, _ in runs):
        return None

    def build_row(name: str, method: str, published: float | None) -> list[str]:
        run, stage = runs.get(("mpeg7", name)), {"none": "baseline", "ContextRR": "rerank"}.get(method)
        value = run and stage and run.stages[stage]["values"].get("Recall@40")
        measured = f"{value:.2f}" if value else "not reproduced" if stage and name == "CFD" else "not run"
        return [name, method, f"{published:.2f}" if published else "", measured]

    groups = [
        [build_row(name, *entry) for entry in entries.items()]
        for name, entries in PUBLISHED_BULLS_EYE.items()
    ]
    notes = ["Other methods' scores are quoted as the paper publishes them.", CFD_NOTE]
    title = "MPEG-7: bull's-eye score (Recall@40) in percent"
    header = ["Descriptor", "Re-ranking", "Published", "Ours"]
    return ResultTable("bulls-eye", title, header, groups, notes, 2)


def _find_paper_runs(grids: Sequence[Grid]) -> dict[tuple[str, str], Run]:
    """Return the runs with the paper's settings, by dataset and descriptor."""
    return {
        (grid.dataset, run.record["feature"]): run
        for grid in grids
        for run in grid.runs
        if any(grid.dataset == dataset for dataset, _, _ in PUBLISHED_MAP)
        and [(step["method"], step["parameters"]) for step in run.record["steps"]]
        == [("contextrr", PAPER_PARAMETERS)]
        and (run.record["depth"], run.record["protocol"]) == (run.record["items"], "udlf")
        and not (run.record["projection"] or run.record["config"]["ranking"]["metric"])
    }


def _format_comparison(published: tuple[float, float], run: Run | None, descriptor: str) -> list[str]:
    """Return the published and measured MAP before and after, both relative gains, and the status."""
    published_before, published_after = published
    published_gain = f"{100 * (published_after / published_before - 1):+.2f}"
    if not run:
        status = "no" if descriptor == "CFD" else "not run"
        return [f"{published_before:.2f}", "", f"{published_after:.2f}", "", published_gain, "", status]
    before, after = (run.stages[stage]["values"]["MAP"] for stage in ("baseline", "rerank"))
    status = "yes" if abs(after - published_after) <= TOLERANCE and after > before else "baseline only"
    return [
        *(f"{value:.2f}" for value in (published_before, before, published_after, after)),
        published_gain,
        f"{100 * (after / before - 1):+.2f}",
        status if abs(before - published_before) <= TOLERANCE else "no",
    ]
