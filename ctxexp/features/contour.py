"""Silhouette extraction and contour tracing. Points are (x, y), where x is the column."""

import numpy as np
from scipy import ndimage

from ctxexp.errors import InputError
from ctxexp.features.planes import compute_histogram, load_gray_plane
from ctxexp.io.images import DecodableImage
from ctxexp.kernels import kernel

MARGIN = 6
CONTOUR_LEVEL = 0.8
"""The contour is the level set of the interpolated mask at this value."""


def extract_silhouette(image: DecodableImage) -> np.ndarray:
    """Return the mask of the largest 8-connected foreground component, with holes filled and a margin.

    The background is dark or light, according to the majority of the image's border pixels.
    """
    mask = load_gray_plane(image) > 127
    interior = mask[1:-1, 1:-1]
    if 2 * (np.count_nonzero(mask) - np.count_nonzero(interior)) > mask.size - interior.size:
        mask = ~mask
    if not mask.any():
        raise InputError(
            f"{image.path}: no shape, since the image is all dark or all light; "
            "remove it, or redraw it white on black or black on white"
        )
    mask = np.pad(_crop_to_bounding_box(_select_largest_component(mask)), MARGIN)
    background = ndimage.label(~mask)[0]
    return background != background[0, 0]


def trace_polygon(mask: np.ndarray) -> np.ndarray:
    """Return the contour as [point_count, 2] vertices with positive signed area, from the top left one."""
    edges = _find_boundary_edges(mask)
    return edges[:, :2] + (1 - CONTOUR_LEVEL) * edges[:, 2:]


def trace_boundary_pixels(mask: np.ndarray) -> np.ndarray:
    """Return the [pixel_count, 2] pixels along `trace_polygon`, without consecutive duplicates."""
    pixels = _find_boundary_edges(mask)[:, :2]
    is_distinct = (pixels != np.roll(pixels, 1, axis=0)).any(axis=1)
    return pixels[is_distinct] if is_distinct.any() else pixels[:1]


def _select_largest_component(mask: np.ndarray) -> np.ndarray:
    components, component_count = ndimage.label(mask, np.ones((3, 3)))
    return (
        mask
        if component_count == 1
        else components == 1 + compute_histogram(components, component_count + 1)[1:].argmax()
    )


def _crop_to_bounding_box(mask: np.ndarray) -> np.ndarray:
    rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    return mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def _find_boundary_edges(mask: np.ndarray) -> np.ndarray:
    """Return the foreground pixel and the outward normal of each boundary edge, in contour order."""
    edge_count = np.count_nonzero(mask[1:] != mask[:-1]) + np.count_nonzero(mask[:, 1:] != mask[:, :-1])
    y, x = divmod(int(mask.argmax()), mask.shape[1])
    return _trace_edges(np.ascontiguousarray(mask), x, y, int(edge_count))


@kernel
def _trace_edges(mask: np.ndarray, x: int, y: int, edge_count: int) -> np.ndarray:
    edges = np.empty((edge_count, 4), np.int32)
    normal_x, normal_y = 0, -1
    for index in range(edge_count):
        edges[index, 0], edges[index, 1], edges[index, 2], edges[index, 3] = x, y, normal_x, normal_y
        tangent_x, tangent_y = -normal_y, normal_x
        if mask[y + tangent_y + normal_y, x + tangent_x + normal_x]:
            x, y, normal_x, normal_y = (
                x + tangent_x + normal_x,
                y + tangent_y + normal_y,
                -tangent_x,
                -tangent_y,
            )
        elif mask[y + tangent_y, x + tangent_x]:
            x, y = x + tangent_x, y + tangent_y
        else:
            normal_x, normal_y = tangent_x, tangent_y
    return edges
