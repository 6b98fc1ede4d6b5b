"""Published and measured results for UMAP with CPRR, LHRR and RFE (SIBGRAPI 2024)."""

from ctxexp.report.tables.grid import Cell, Grid
from ctxexp.report.tables.table import ResultTable
from ctxexp.report.text import format_mean_std

PAPER_K = {"flowers": 80, "corel5k": 100, "dogs": 120}

_MEASURES = ("P@10", "P@20", "P@30", "P@50", "P@80", "Recall@40", "MAP")
_TABLE_I = {
    ("Baseline", "Resnet152"): (81.47, 74.41, 68.88, 60.28, 49.19, 32.18, 51.62),
    ("UMAP", "Resnet152"): (84.38, 81.85, 80.20, 77.38, 69.45, 39.45, 73.39),
    ("UMAP + CPRR", "Resnet152"): (84.28, 82.50, 81.28, 78.29, 70.47, 39.95, 74.42),
    ("UMAP + LHRR", "Resnet152"): (85.33, 83.04, 81.87, 78.90, 71.07, 40.21, 75.83),
    ("UMAP + RFE", "Resnet152"): (84.29, 82.92, 81.73, 79.00, 71.78, 40.32, 76.47),
    ("Baseline", "SwinTF"): (98.73, 97.87, 97.16, 96.21, 90.59, 48.32, 92.91),
    ("UMAP", "SwinTF"): (99.49, 99.40, 99.36, 99.28, 98.88, 49.67, 99.25),
    ("UMAP + CPRR", "SwinTF"): (99.57, 99.54, 99.49, 99.35, 99.04, 49.69, 99.43),
    ("UMAP + LHRR", "SwinTF"): (99.62, 99.57, 99.42, 99.36, 99.06, 49.70, 99.42),
    ("UMAP + RFE", "SwinTF"): (99.65, 99.64, 99.55, 99.51, 99.14, 49.78, 99.53),
    ("Baseline", "DinoV2"): (99.96, 99.82, 99.64, 99.30, 97.27, 49.75, 98.77),
    ("UMAP", "DinoV2"): (100.00, 99.64, 99.49, 99.37, 98.60, 49.71, 98.84),
    ("UMAP + CPRR", "DinoV2"): (99.37, 99.43, 99.46, 99.23, 98.26, 49.70, 99.00),
    ("UMAP + LHRR", "DinoV2"): (99.46, 99.49, 99.47, 99.29, 98.31, 49.70, 98.87),
    ("UMAP + RFE", "DinoV2"): (100.00, 99.64, 99.49, 99.37, 98.60, 49.71, 98.84),
}
PUBLISHED = {
    "flowers": {key: dict(zip(_MEASURES, row, strict=True)) for key, row in _TABLE_I.items()},
    "corel5k": {("Baseline", "SwinTF"): {"MAP": 73.92}, ("UMAP + LHRR", "SwinTF"): {"MAP": 92.69}},
    "dogs": {("Baseline", "DinoV2"): {"MAP": 55.18}, ("UMAP + LHRR", "DinoV2"): {"MAP": 69.58}},
}


def build_published_table(grid: Grid) -> ResultTable | None:
    """Compare the published values with runs of the paper's model and settings; None for other datasets."""
    record = grid.runs[0].record
    if grid.dataset not in PUBLISHED or (record["protocol"], record["depth"]) != ("udlf", 1000):
        return None
    measured_cells = {
        (cell.first_run.stages[cell.stage]["label"], feature.partition(" (")[0]): cell
        for (_, feature), cell in grid.cells.items()
        if _has_paper_settings(cell, PAPER_K[grid.dataset])
    }
    published = PUBLISHED[grid.dataset]
    keys = [key for key in published if key in measured_cells] or list(published)
    groups = []
    for method, feature in keys:
        rows: list[list[str]] = []
        for measure, published_value in published[method, feature].items():
            cell = measured_cells.get((method, feature))
            mean_std = cell.aggregate_measure(measure) if cell else None
            comparison = (
                [format_mean_std(*mean_std), f"{mean_std[0] - published_value:+.2f}"]
                if mean_std
                else ["not run", ""]
            )
            rows.append(
                [*(("", "") if rows else (feature, method)), measure, f"{published_value:.2f}", *comparison]
            )
        groups.append(rows)

    notes = sorted({note for run in grid.runs for note in run.record["notes"]})
    if missing_features := sorted(
        {feature for _, feature in published} - {feature for _, feature in measured_cells}
    ):
        notes.append(
            f"Not run with the paper's weights and settings, so not compared: {', '.join(missing_features)}."
        )
    if grid.dataset != "flowers":
        notes.append("These are the figures that the paper's text quotes.")
    elif ("UMAP + RFE", "DinoV2") in keys:
        notes.append("The published DinoV2 row for UMAP + RFE repeats that for UMAP, which may be a slip.")
    header = ["Feature", "Method", "Measure", "Published", "Ours", "Difference"]
    title = f"{grid.name}: published and measured, in percent"
    return ResultTable(f"{grid.name}-published", title, header, groups, notes, 3)


def _has_paper_settings(cell: Cell, k: int) -> bool:
    record = cell.first_run.record
    config, feature = record["config"], record["config"]["feature"]
    if config["ranking"]["metric"] not in (None, "euclidean") or feature.get("size") not in (None, 224):
        return False
    if "dinov2" in record["feature"] and (feature.get("size"), feature.get("crop")) != (224, 0.875):
        return False
    expected: dict[str, object] = {"dimensions": 2, "neighbors": 15, "min_dist": 0.1, "epochs": None}
    actual = {} if cell.stage == "baseline" else dict(record["projection"] or {})
    if cell.stage not in ("baseline", "projection"):
        expected |= {"k": k, "iterations": 2, "outsiders": "udlf", "components": True, "by_embeddings": False}
        expected |= {"steepness": 0.1, "edge_share": 0.0}
        actual |= record["steps"][0]["parameters"]
    return all(actual.get(key, value) == value for key, value in expected.items())
