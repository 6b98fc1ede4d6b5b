"""Matplotlib figures: a query's results, the collection map, precision curves and a sweep's curves."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import ScalarFormatter
from PIL import Image, ImageOps

from ctxexp.report.collection_map import CollectionMap
from ctxexp.report.curves import Panel
from ctxexp.report.measures import get_query_measure, has_ground_truth, load_query_values
from ctxexp.report.outputs import FigureFiles
from ctxexp.report.privacy import shorten_names
from ctxexp.report.queries import LabeledStage, QueryResults
from ctxexp.report.style import (
    BASELINE_COLOR,
    IRRELEVANT_COLOR,
    MAX_PIXELATED_SIDE,
    PALETTE,
    encode_classes,
    load_thumbnail,
    make_class_colors,
    make_stage_colors,
)
from ctxexp.report.text import escape_plain_text
from ctxexp.runs import Run

RESULT_COUNT = 10
TILE_PIXELS = 224
TILE_INCHES = 0.62
"""The side of an image in the query figure, which then spans a two-column page."""
COLUMN_STRIDE, ROW_STRIDE = 1.07, 1.4
"""The distances between the images of the query figure, in image sides."""
MAX_LEGEND_CLASSES = 20


@contextmanager
def create_figure(files: FigureFiles, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` × `height` inches, then save it to `files`.

    Text is not parsed as TeX, and the PDF embeds its fonts.
    """
    with rc_context({"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42, "font.size": 9}):
        figure = Figure((width, height), layout="constrained")
        yield figure
        png_name, pdf_name = files.names
        with files.output.write(png_name) as png_path, files.output.write(pdf_name) as pdf_path:
            figure.savefig(png_path, format="png", dpi=250)
            figure.savefig(pdf_path, format="pdf", dpi=300, metadata={"CreationDate": None})


def draw_query(
    stages: Sequence[LabeledStage], query_row: int, query_id: int, caption: str, files: FigureFiles
) -> None:
    """Draw a row for each stage: the query, then its first `RESULT_COUNT` results other than itself."""
    names = shorten_names(stages[0].run.items["names"])
    left, right, bottom = -1.35, COLUMN_STRIDE * RESULT_COUNT, ROW_STRIDE * len(stages)
    with create_figure(files, TILE_INCHES * (right - left), TILE_INCHES * (bottom + 0.25)) as figure:
        figure.set_layout_engine(None)
        axes = figure.add_axes((0, 0, 1, 1))
        for stage_index, (label, run, stage) in enumerate(stages):
            top, value = ROW_STRIDE * stage_index + 0.35, load_query_values(run, stage)[query_row]
            _draw_tile(axes, run, query_id, names[query_id], left + 0.08, top, PALETTE[0])
            axes.text(left + 0.08, top - 0.08, "Query", size=8, color=PALETTE[0])
            axes.text(0, top - 0.08, escape_plain_text(label), size=8, weight="bold")
            value_text = "no match to find" if np.isnan(value) else f"{get_query_measure(run)} {value:.1f}"
            if has_ground_truth(run) or stage != "baseline":
                axes.text(right - 0.07, top - 0.08, value_text, size=8, ha="right")
            for column, (item_id, relevance) in enumerate(_load_results(run, stage, query_row, query_id)):
                border_color = {0: IRRELEVANT_COLOR, -1: BASELINE_COLOR}.get(relevance)
                _draw_tile(axes, run, item_id, names[item_id], COLUMN_STRIDE * column, top, border_color)
                if relevance < 1:
                    _draw_badge(axes, COLUMN_STRIDE * column + 0.88, top + 0.12, is_irrelevant=relevance == 0)
        query_name = escape_plain_text(names[query_id])
        axes.text(left + 0.08, bottom + 0.17, query_name, size=6, color=BASELINE_COLOR)
        axes.text(right - 0.07, bottom + 0.17, caption, size=6, color=BASELINE_COLOR, ha="right")
        axes.set(xlim=(left, right), ylim=(bottom + 0.25, 0))
        axes.set_axis_off()


def _load_results(run: Run, stage: str, query_row: int, query_id: int) -> list[tuple[int, int]]:
    """Return (item id, relevance) pairs. Without ground truth every relevance is 1, which has no badge."""
    top, hits = run.load_array("top", stage), run.load_array("hits", stage)
    assert top is not None
    relevances = np.ones_like(top[query_row]) if hits is None else hits[query_row]
    pairs = zip(top[query_row].tolist(), relevances.tolist(), strict=True)
    return [pair for pair in pairs if pair[0] != query_id][:RESULT_COUNT]


def _draw_tile(
    axes: Axes, run: Run, item_id: int, name: str, x: float, y: float, border_color: str | None
) -> None:
    if (image := load_thumbnail(run, item_id, TILE_PIXELS)) is None:
        text = textwrap.fill(escape_plain_text(name), 11, max_lines=5, placeholder="…")
        axes.text(x + 0.5, y + 0.5, text, size=5.5, ha="center", va="center")
    else:
        is_pixelated = max(image.size) <= MAX_PIXELATED_SIDE
        resampling = Image.Resampling.NEAREST if is_pixelated else Image.Resampling.BICUBIC
        square = ImageOps.pad(image, (TILE_PIXELS, TILE_PIXELS), resampling, color="#f4f5f7")
        axes.imshow(square, extent=(x, x + 1, y + 1, y), interpolation="antialiased", aspect="auto")
    line_width = 1.6 if border_color else 0.4
    axes.add_patch(Rectangle((x, y), 1, 1, fill=False, color=border_color or "0.8", lw=line_width))


def _draw_badge(axes: Axes, x: float, y: float, is_irrelevant: bool) -> None:
    """Draw a cross for an irrelevant result, or else a dash for one that the protocol ignores."""
    color = IRRELEVANT_COLOR if is_irrelevant else BASELINE_COLOR
    axes.plot(x, y, "o", markersize=9, color=color, markeredgecolor="white")
    axes.plot(x, y, "x" if is_irrelevant else "_", markersize=3.5, color="white", markeredgewidth=1.1)


def draw_map(queries: QueryResults, collection_map: CollectionMap, files: FigureFiles) -> None:
    """Draw a scatter plot, colored by class. Separate queries are squares."""
    class_names, class_indices = encode_classes(queries.run, collection_map.ids)
    colors = np.array(make_class_colors(max(len(class_names), 1)))
    point_count, item_count = len(class_indices), queries.run.record["items"]
    marker_area = np.clip(8000 / point_count, 1, 20)
    is_query = (collection_map.ids >= queries.first_id) & bool(queries.first_id)
    with create_figure(files, 5.6, 4.2) as figure:
        axes = figure.add_subplot(aspect="equal")
        for mask, marker, edge_width in ((~is_query, "o", 0), (is_query, "s", 0.3)):
            x, y = collection_map.xy[mask].T
            points = axes.scatter(x, y, s=marker_area, c=colors[class_indices[mask]], marker=marker)
            points.set(linewidth=edge_width, edgecolor="black", rasterized=point_count > 5000)
        axes.set_axis_off()
        if point_count < item_count:
            figure.supxlabel(f"{point_count:,} of {item_count:,} items", size=7, color=BASELINE_COLOR)
        if 0 < len(class_names) <= MAX_LEGEND_CLASSES:
            handles = [
                Line2D([], [], marker="o", markersize=5, linestyle="", color=color) for color in colors
            ]
            labels = [
                escape_plain_text(name if len(name) <= 24 else f"{name[:23]}…")
                for name in shorten_names(class_names)
            ]
            figure.legend(handles, labels, loc="outside right center", frameon=False, fontsize=8)


def draw_precision(stages: Sequence[LabeledStage], files: FigureFiles) -> None:
    """Draw precision against depth for each stage. The first is the baseline."""
    with create_figure(files, 5.6, max(3.2, 0.19 * len(stages))) as figure:
        axes = figure.add_subplot(xscale="log", xlabel="Depth", ylabel="Precision (%)")
        for index, (stage, color) in enumerate(zip(stages, make_stage_colors(len(stages)), strict=True)):
            curve = stage.run.load_array("curve", stage.name)
            assert curve is not None
            line_style = ("-", "--", "-.")[(len(stages) - 1 - index) // len(PALETTE) % 3] if index else ":"
            axes.plot(np.arange(1, len(curve) + 1), curve, line_style, color=color, linewidth=1.4)
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
        labels = [escape_plain_text(stage.label) for stage in stages]
        legend_position = (
            {"loc": "center left", "bbox_to_anchor": (1, 0.5)} if len(stages) > 5 else {"loc": "lower left"}
        )
        axes.legend(axes.lines, labels, frameon=False, **legend_position)


def draw_curves(panels: Sequence[Panel], files: FigureFiles) -> None:
    """Draw a sweep's panels. Bands and error bars span one standard deviation over seeds."""
    column_count = min(len(panels), 3)
    row_count = -(-len(panels) // column_count)
    with create_figure(files, 5.6 * column_count, 3.4 * row_count) as figure:
        for number, panel in enumerate(panels, 1):
            _draw_panel(figure.add_subplot(row_count, column_count, number), panel)


def _draw_panel(axes: Axes, panel: Panel) -> None:
    axes.set(title=escape_plain_text(panel.title), xlabel=panel.x_key, ylabel=f"{panel.measure} (%)")
    handles = []
    for index, series in enumerate(panel.series):
        is_categorical = isinstance(series.x[0], str)
        style: dict[str, Any]
        if series.is_reference:
            style = {"color": "0.4", "linestyle": "--" if series.label == "Baseline" else ":"}
        else:
            style = {"color": PALETTE[index % len(PALETTE)], "marker": "osD^v"[index % 5]}
            style["linestyle"] = "" if is_categorical else "-"
        handles += axes.plot(series.x, series.mean, markersize=4, linewidth=1.4, **style)
        lower, upper = np.subtract(series.mean, series.std), np.add(series.mean, series.std)
        if is_categorical and not series.is_reference:
            axes.vlines(series.x, lower, upper, color=style["color"])
            axes.tick_params("x", labelrotation=60 if len(series.x) > 5 else 0)
        else:
            axes.fill_between(series.x, lower, upper, color=style["color"], alpha=0.12, linewidth=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.92")
    labels = [escape_plain_text(series.label) for series in panel.series]
    axes.legend(handles, labels, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
