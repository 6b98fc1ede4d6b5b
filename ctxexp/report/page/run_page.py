"""The page of one run."""

from collections.abc import Mapping
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ctxexp.report.collection_map import CollectionMap, build_collection_map
from ctxexp.report.measures import (
    get_main_measure,
    get_overlap_depth,
    get_query_measure,
    has_ground_truth,
    load_main_value,
    load_query_values,
)
from ctxexp.report.page.render import to_json_numbers, write_page
from ctxexp.report.page.sample import EXTREME_QUERY_COUNT, Sample, select_sample
from ctxexp.report.page.thumbnails import encode_thumbnails
from ctxexp.report.privacy import redact_runs, shorten_names
from ctxexp.report.queries import QueryResults
from ctxexp.report.run_table import build_run_table
from ctxexp.report.style import (
    IRRELEVANT_COLOR,
    PALETTE,
    encode_classes,
    make_class_colors,
    make_stage_colors,
)
from ctxexp.report.text import escape_plain_text
from ctxexp.runs import Run
from ctxexp.utils.progress import format_duration, logger

IMAGE_BLOCK_SIZE = 256
"""Thumbnails per HTML element. The script parses a block only when it shows one of its thumbnails."""
MAX_CLASS_BARS = 500
SCORE_DIGITS = 4


def write_run_page(run: Run) -> Path:
    """Write report.html in the run's directory, and return its path."""
    (run,) = redact_runs([run])
    names = shorten_names(run.items["names"])
    queries = QueryResults(run)
    sample = select_sample(queries)
    has_all_queries = len(sample.rows) == queries.query_count
    collection_map = build_collection_map(
        queries, sample.ids if has_all_queries else sample.rows + queries.first_id
    )
    images = encode_thumbnails(run, sample.ids.tolist()) if run.items["pictures"] else []
    notices = [*_describe_sample(queries, sample), *_describe_missing_images(names, sample, images)]
    for notice in notices:
        logger.info(escape_plain_text(notice))
    data = (
        _serialize_items(run, names, sample, collection_map)
        | _serialize_results(queries, sample)
        | _serialize_classes(queries)
    )
    _shorten_class_names(data)
    return write_page(
        run.directory,
        "run.html",
        ["focus.js", "map.js", "browser.js", "run.js"],
        data | {"imageBlockSize": IMAGE_BLOCK_SIZE, "hasImages": bool(images)},
        run=run,
        queries=queries,
        measure=get_main_measure(run),
        main_values={stage: load_main_value(run, stage) for stage in queries.stages},
        query_measure=get_query_measure(run),
        overlap_depth=get_overlap_depth(run),
        score_kinds={stage["scoreKind"] for stage in data["stages"] if stage["scores"]},
        table=build_run_table(run),
        colors=make_stage_colors(len(queries.stages)),
        notices=notices,
        map=collection_map,
        has_ground_truth=has_ground_truth(run),
        has_classes=bool(data["classMeans"]),
        settings=_describe_settings(run),
        config=yaml.safe_dump(run.record["config"], sort_keys=False, allow_unicode=True),
        image_blocks=[
            " ".join(images[start : start + IMAGE_BLOCK_SIZE])
            for start in range(0, len(images), IMAGE_BLOCK_SIZE)
        ],
    )


def _describe_sample(queries: QueryResults, sample: Sample) -> list[str]:
    item_count = queries.run.record["items"]
    if len(sample.rows) < queries.query_count:
        return [
            f"The query browser and the map show a sample: {len(sample.rows):,} of {queries.query_count:,} "
            "queries, drawn at random apart from the extremes. The table and the charts do not depend on it."
        ]
    if len(sample.ids) < item_count:
        return [
            "The map shows a sample: the queries and their results, "
            f"{len(sample.ids):,} of {item_count:,} items."
        ]
    return []


def _describe_missing_images(names: list[str], sample: Sample, images: list[str]) -> list[str]:
    if not (missing_count := images.count("")):
        return []
    name = names[sample.ids[images.index("")]]
    return [
        f"{missing_count:,} of {len(images):,} images have moved or cannot be read, such as {name}; "
        "placeholders replace them."
    ]


def _serialize_items(
    run: Run, names: list[str], sample: Sample, collection_map: CollectionMap
) -> dict[str, Any]:
    """On the page, items and queries are identified by their index in the sample."""
    class_names, class_indices = encode_classes(run, sample.ids)
    return {
        "names": [names[item_id] for item_id in sample.ids],
        "classNames": class_names,
        "classIndices": class_indices.tolist(),
        "classColors": make_class_colors(max(len(class_names), 1)),
        "mapItems": sample.ids.searchsorted(collection_map.ids).tolist(),
        "xy": to_json_numbers(collection_map.xy, 5),
    }


def _serialize_results(queries: QueryResults, sample: Sample) -> dict[str, Any]:
    run, rows = queries.run, sample.rows
    stages = []
    for (name, top), color in zip(
        queries.top_lists.items(), make_stage_colors(len(queries.stages)), strict=True
    ):
        hits, curve = run.load_array("hits", name), run.load_array("curve", name)
        scores = run.load_array("scores", name)
        stages.append(
            {
                "label": run.stages[name]["label"],
                "color": color,
                "top": sample.ids.searchsorted(top[rows]).ravel().tolist(),
                "hits": None if hits is None else hits[rows].ravel().tolist(),
                "values": to_json_numbers(load_query_values(run, name)[rows]),
                "scores": None if scores is None else _round_scores(scores[rows]),
                "scoreKind": "score" if name.startswith(("step", "rerank")) else "distance",
                "curve": None if curve is None else to_json_numbers(curve),
            }
        )
    highest_rows, lowest_rows = queries.find_extreme_rows(EXTREME_QUERY_COUNT)
    return {
        "measure": get_main_measure(run),
        "queryMeasure": get_query_measure(run),
        "hasGroundTruth": has_ground_truth(run),
        "hasGain": queries.has_gain,
        "hasSeparateQueries": bool(queries.first_id),
        "queries": sample.ids.searchsorted(rows + queries.first_id).tolist(),
        "queryValues": to_json_numbers(queries.values[rows]),
        "defaultRow": int(rows.searchsorted(queries.find_median_row())),
        "valueName": queries.describe_values(),
        "highestRows": rows.searchsorted(highest_rows).tolist(),
        "lowestRows": rows.searchsorted(lowest_rows).tolist(),
        "stages": stages,
    }


def _round_scores(scores: np.ndarray) -> list[float | None]:
    """Flatten and round to `SCORE_DIGITS` significant digits, since the methods' scales differ widely."""
    return [
        float(f"{score:.{SCORE_DIGITS}g}") if isfinite(score) else None for score in scores.ravel().tolist()
    ]


def _serialize_classes(queries: QueryResults) -> dict[str, Any]:
    means, half = queries.compute_class_means(), MAX_CLASS_BARS // 2
    return {
        "classMeans": means if len(means) <= MAX_CLASS_BARS else means[:half] + means[-half:],
        "classCount": len(means),
        "improvedClassCount": int(np.count_nonzero([mean.value > 0 for mean in means])),
        "barColors": [PALETTE[0], IRRELEVANT_COLOR],
    }


def _shorten_class_names(data: dict[str, Any]) -> None:
    """Shorten paths among the class names of the items and of the chart alike, since a bar lists by name."""
    names = [*data["classNames"], *(mean.name for mean in data["classMeans"])]
    short_names = dict(zip(names, shorten_names(names), strict=True))
    data["classNames"] = [short_names[name] for name in data["classNames"]]
    data["classMeans"] = [mean._replace(name=short_names[mean.name]) for mean in data["classMeans"]]


def _describe_settings(run: Run) -> dict[str, str]:
    record = run.record
    settings = {"Overrides": _format_pairs(record["overrides"]) or "none", "Features": record["feature"]}
    if input_summary := record.get("input"):
        settings["Input"] = input_summary
    if record["projection"]:
        settings["Projection"] = _format_pairs(record["projection"])
    for number, step in enumerate(record["steps"], 1):
        name = f"Re-ranking {number}" if len(record["steps"]) > 1 else "Re-ranking"
        settings[name] = _format_pairs(
            {"method": step["method"], **step["parameters"], "backend": step["backend"]}
        )
    return settings | {
        "Depth of the lists": f"{record['depth']:,}",
        "Seed": str(record["seed"]),
        "Time": ", ".join(
            f"{stage} {format_duration(seconds)}" for stage, seconds in record["seconds"].items()
        ),
        "Versions": ", ".join(f"{name} {version}" for name, version in record["versions"].items()),
    }


def _format_pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())
