"""Inner-distance shape context, matched by dynamic programming. Ling and Jacobs, "Shape classification using
the inner-distance", TPAMI 2007.

A row contains a histogram at each of `POINT_COUNT` contour points, for the shape and for its reflection.
The histogram bins the other points by the length and initial angle of the shortest path inside the shape.
"""

from collections.abc import Callable

import numpy as np

from ctxexp.features.contour import extract_silhouette, trace_polygon
from ctxexp.features.extractor import Extractor, make_descriptor_extractor
from ctxexp.features.matching import compute_pairwise_distances
from ctxexp.io.images import DecodableImage
from ctxexp.kernels import kernel
from ctxexp.kernels.simd import (
    LANES,
    broadcast_scalar,
    get_vector_buffer,
    interleave_rows,
    load_vector,
    store_vector,
)

POINT_COUNT = 100
RING_COUNT, SECTOR_COUNT = 8, 12
BIN_COUNT = RING_COUNT * SECTOR_COUNT
SKIP_COST = 0.3
"""The cost of leaving a point unmatched."""
START_POINTS = (0, 13, 25, 38, 50, 63, 75, 88)
GROUP_SIZE = 6
"""The number of shapes that share a table of χ² terms; their alignment tables should fit in the CPU cache."""


def make_idsc_extractor() -> Extractor:
    """Return the IDSC extractor, whose rows have 2 · `POINT_COUNT` · `BIN_COUNT` values."""

    def compute_descriptor(image: DecodableImage) -> np.ndarray:
        mask = extract_silhouette(image)
        return np.stack([_compute_shape_contexts(mask), _compute_shape_contexts(mask[:, ::-1].copy())])

    return make_descriptor_extractor(compute_descriptor, "IDSC+DP")


def compute_distances(rows: np.ndarray, report_progress: Callable[[int], object]) -> np.ndarray:
    """Return the [n, n] minimum alignment cost, over `START_POINTS` of the right shape and its reflection."""
    return compute_pairwise_distances(
        rows.reshape(len(rows), 2, POINT_COUNT, BIN_COUNT), _compute_block, report_progress
    )


def _compute_shape_contexts(mask: np.ndarray) -> np.ndarray:
    x, y = _resample_polygon(trace_polygon(mask))
    lengths, next_hops = _find_inner_paths(mask, x, y)
    tangents = np.arctan2(np.roll(y, -1) - np.roll(y, 1), np.roll(x, -1) - np.roll(x, 1))
    angles = np.arctan2(y[next_hops] - y[:, None], x[next_hops] - x[:, None]) - tangents[:, None]
    angles += 2 * np.pi * ((angles <= -np.pi).astype(int) - (angles > np.pi))
    off_diagonal = ~np.eye(POINT_COUNT, dtype=bool)
    rings = np.floor(np.log1p((1.5**6 - 1) * lengths / lengths[off_diagonal].mean()) / np.log(1.5))
    sectors = np.ceil(SECTOR_COUNT * (angles + np.pi) / (2 * np.pi))
    bins = SECTOR_COUNT * (rings.clip(1, RING_COUNT) - 1) + sectors.clip(1, SECTOR_COUNT) - 1
    cells = bins.astype(int) + BIN_COUNT * np.arange(POINT_COUNT)[:, None]
    return np.bincount(cells[off_diagonal], minlength=POINT_COUNT * BIN_COUNT)


def _resample_polygon(polygon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.vstack([polygon, polygon[:1]]).T
    arc_lengths = np.append(0, np.hypot(np.diff(x), np.diff(y)).cumsum())
    sample_positions = np.linspace(0, arc_lengths[-1], POINT_COUNT, endpoint=False)
    return np.interp(sample_positions, arc_lengths, x), np.interp(sample_positions, arc_lengths, y)


@kernel
def _find_inner_paths(mask: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the length and the next hop of the shortest inner path between each pair of points."""
    lengths, next_hops = np.zeros((POINT_COUNT, POINT_COUNT)), np.zeros((POINT_COUNT, POINT_COUNT), np.int64)
    for i in range(POINT_COUNT):
        for j in range(i + 1, POINT_COUNT):
            is_edge = j - i in (1, POINT_COUNT - 1) or _is_segment_inside(
                mask, round(x[i]), round(y[i]), round(x[j]), round(y[j])
            )
            lengths[i, j] = lengths[j, i] = np.hypot(x[j] - x[i], y[j] - y[i]) if is_edge else np.inf
            next_hops[i, j], next_hops[j, i] = j, i
    for k in range(POINT_COUNT):
        for i in range(POINT_COUNT):
            length_to_k, next_hop = lengths[i, k], next_hops[i, k]
            for j in range(POINT_COUNT):
                if length_to_k + lengths[k, j] < lengths[i, j]:
                    lengths[i, j], next_hops[i, j] = length_to_k + lengths[k, j], next_hop
    return lengths, next_hops


@kernel
def _is_segment_inside(mask: np.ndarray, x: int, y: int, end_x: int, end_y: int) -> bool:
    step_count = max(abs(end_x - x), abs(end_y - y))
    for t in range(1, step_count if step_count > 2 else 0):
        if not mask[round(y + (end_y - y) * t / step_count), round(x + (end_x - x) * t / step_count)]:
            return False
    return True


def _compute_block(left_rows: np.ndarray, right_rows: np.ndarray) -> np.ndarray:
    interleaved, shapes = interleave_rows(left_rows[:, 0]), right_rows.reshape(-1, POINT_COUNT, BIN_COUNT)
    buffers = (
        get_vector_buffer("terms", BIN_COUNT * POINT_COUNT),
        get_vector_buffer("gains", 2 * POINT_COUNT),
        get_vector_buffer("totals", GROUP_SIZE, len(START_POINTS), POINT_COUNT),
    )
    groups = (shapes[offset : offset + GROUP_SIZE] for offset in range(0, len(shapes), GROUP_SIZE))
    costs = np.vstack(
        [_align_shapes(interleaved, *_compress_histograms(group), *buffers) for group in groups]
    )
    return costs.reshape(len(right_rows), 2, LANES).min(axis=1).T[: len(left_rows)]


@kernel
def _compress_histograms(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the unique nonzero (bin, value) pairs, each point's indices into them, and its end offset."""
    unique_pairs, pair_indices = (
        np.empty((BIN_COUNT * POINT_COUNT + 1, 2), np.int32),
        np.full((BIN_COUNT, POINT_COUNT), -1, np.int32),
    )
    entries, ends = np.empty(shapes.size, np.uint16), np.empty((len(shapes), POINT_COUNT), np.int64)
    pair_count = entry_count = 0
    for shape in range(len(shapes)):
        for j in range(POINT_COUNT):
            for bin_index in range(BIN_COUNT):
                bin_value = int(shapes[shape, j, bin_index])
                if bin_value:
                    if pair_indices[bin_index, bin_value] < 0:
                        (
                            pair_indices[bin_index, bin_value],
                            unique_pairs[pair_count, 0],
                            unique_pairs[pair_count, 1],
                        ) = pair_count, bin_index, bin_value
                        pair_count += 1
                    entries[entry_count] = pair_indices[bin_index, bin_value]
                    entry_count += 1
            ends[shape, j] = entry_count
    return unique_pairs[:pair_count], entries, ends


@kernel
def _align_shapes(
    left_rows: np.ndarray,
    unique_pairs: np.ndarray,
    entries: np.ndarray,
    ends: np.ndarray,
    terms: np.ndarray,
    gains: np.ndarray,
    totals: np.ndarray,
) -> np.ndarray:
    """Return the minimum cost from each lane's shape to each right shape, one table row at a time.

    The χ² cost of two normalized histograms is 1 − 2 Σ hh′/(h + h′), which needs only the nonzero bins of h′.
    The tables store the gain relative to skipping every point, so a skip adds zero.
    """
    totals[:] = 0
    for i in range(POINT_COUNT):
        for t in range(len(unique_pairs)):
            h, right_value = (
                load_vector(left_rows, (i, unique_pairs[t, 0])),
                broadcast_scalar(unique_pairs[t, 1]),
            )
            store_vector(terms, t, h * right_value / (h + right_value))
        offset = 0
        for shape in range(len(ends)):
            for j in range(POINT_COUNT):
                similarity = broadcast_scalar(0)
                for entry in range(np.uint64(offset), np.uint64(ends[shape, j])):
                    similarity = similarity + load_vector(terms, entries[entry])
                offset = ends[shape, j]
                gain = similarity * broadcast_scalar(2 / (POINT_COUNT - 1)) + broadcast_scalar(
                    2 * SKIP_COST - 1
                )
                store_vector(gains, j, gain)
                store_vector(gains, j + POINT_COUNT, gain)
            for start_index, start in enumerate(START_POINTS):
                diagonal = left = broadcast_scalar(0)
                for j in range(POINT_COUNT):
                    above = load_vector(totals, (shape, start_index, j))
                    left = max(max(diagonal + load_vector(gains, start + j), above), left)
                    store_vector(totals, (shape, start_index, j), left)
                    diagonal = above
    costs = np.empty((len(ends), LANES), np.float32)
    for shape in range(len(ends)):
        max_gain = broadcast_scalar(0)
        for start_index in range(len(START_POINTS)):
            max_gain = max(max_gain, load_vector(totals, (shape, start_index, POINT_COUNT - 1)))
        store_vector(
            costs, shape, max(broadcast_scalar(2 * SKIP_COST * POINT_COUNT) - max_gain, broadcast_scalar(0))
        )
    return costs
