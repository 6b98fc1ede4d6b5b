"""The collection in two dimensions: the run's 2-D projection, or else a force layout of its top lists."""

from typing import NamedTuple

import numpy as np

from ctxexp.report.queries import QueryResults

FINAL_EDGE_COUNT, BASELINE_EDGE_COUNT = 10, 6
"""Edges per item. Re-ranked lists form small components; the baseline's edges connect related ones."""


class CollectionMap(NamedTuple):
    ids: np.ndarray
    xy: np.ndarray
    """Coordinates of shape [len(ids), 2], centered on 0 and within ±1."""
    description: str


def build_collection_map(queries: QueryResults, ids: np.ndarray) -> CollectionMap:
    """Compute coordinates for the ascending item `ids`. A force layout omits the items in no list."""
    xy, projection = queries.run.load_array("xy"), queries.run.record["projection"]
    if xy is not None and projection:
        return CollectionMap(ids, _normalize_coordinates(xy[ids]), f"The run's {projection['name'].upper()}")

    from ctxexp.report.force_layout import compute_force_layout  # imports Numba

    top_lists = [*queries.top_lists.values()]
    if not queries.first_id:  # a separate gallery has no lists, so its layout needs all edges
        top_lists = [top_lists[-1][:, :FINAL_EDGE_COUNT], top_lists[0][:, :BASELINE_EDGE_COUNT]]
    targets = np.hstack(top_lists)
    sources = np.repeat(np.arange(queries.query_count, dtype=np.int32) + queries.first_id, targets.shape[1])
    ids, xy = compute_force_layout(sources, targets.ravel(), queries.run.record["items"], ids)
    return CollectionMap(ids, _normalize_coordinates(xy), "Laid out from the top of the ranked lists")


def _normalize_coordinates(xy: np.ndarray) -> np.ndarray:
    """Rotate the points to fill a 3:2 frame, then center and scale them."""
    rotations = ((xy @ [1, 1j]) * np.exp(1j * angle) for angle in np.linspace(0, np.pi, 24, endpoint=False))
    rotated = min(rotations, key=lambda points: max(np.ptp(points.real) / 1.5, np.ptp(points.imag)))
    xy = np.column_stack([rotated.real, rotated.imag])
    centered = xy - (xy.min(axis=0) + xy.max(axis=0)) / 2
    return centered / (np.abs(centered).max() or 1)
