"""Validation of a search engine's output: ids with scores and padding, or a sparse kNN graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ctxexp.errors import InputError, emit_warning, format_parameter
from ctxexp.validation.conversion import (
    Names,
    check_available_memory,
    convert_to_matrix,
    describe_invalid_rows,
    is_sparse,
    iterate_blocks,
)
from ctxexp.validation.lists import EXPECTED_LISTS, PADDING, as_lists, convert_ids
from ctxexp.validation.scores import convert_scores, make_direction_error, select_transform

MAX_DEGREE_RATIO = 4
"""A graph's rows are truncated to this multiple of the median length, so that hubs do not set the depth."""

type Warn = Callable[[str], object]


def as_scored_lists(
    ids: Any,
    scores: Any,
    source: str,
    similarities: bool | None = False,
    names: Names = None,
    warn: Warn = emit_warning,
) -> tuple[np.ndarray, np.ndarray]:
    """Convert the nearest neighbors of every item, with their scores, to lists and distances.

    Args:
        ids: Integers [n, k], with or without the query, where -1 is padding. Or a sparse matrix [n, n]
            whose stored entries are the scores of each row's neighbors.
        scores: Numbers [n, k], or None for a sparse matrix.
        source: The file or argument that errors name.
        similarities: Whether larger scores are closer. None infers it from rows that are sorted best first.
        names: The item names, for errors.
        warn: Receives a message if lists were completed or truncated.

    Returns:
        int32 lists [n, L], each starting with its query and without padding or repeats, and their float32
        distances [n, L], which start at 0 and do not decrease. A short list is completed with the neighbors
        of its neighbors, breadth first, then with pseudo-random items, all at the largest listed distance.
    """
    if is_sparse(ids):
        similarities = bool(similarities)
        ids, scores = _convert_graph(ids, source, similarities, warn)
    ids = convert_to_matrix(ids, source, EXPECTED_LISTS)
    scores = convert_to_matrix(scores, source, "a score per listed id")
    if ids.shape != scores.shape:
        raise InputError(
            f"{source}: ids of shape {ids.shape} but scores of {scores.shape}; expected one shape"
        )
    if ids.max() == len(ids):  # SciPy's KDTree pads with n and an infinite distance
        ids = np.where((ids == len(ids)) & np.isinf(scores), PADDING, ids.astype(np.float64))
    ids = convert_ids(ids, source, None, names, PADDING)
    is_self, is_neighbor = _classify_entries(ids, source)
    is_invalid = is_neighbor & ~(np.abs(scores, dtype=np.float64) <= 1e300)
    if rows := describe_invalid_rows(is_invalid, lambda block, _: block, names):
        raise InputError(f"{source}: NaN or infinite scores in {rows}; pad short lists with the id -1")
    similarities = _resolve_direction(scores, is_neighbor, similarities, source)
    distances = _convert_to_distances(scores, is_self, is_neighbor, similarities)
    order = distances.argsort(axis=1, kind="stable")
    lists = _build_lists(np.take_along_axis(ids, order, axis=1), is_self, is_neighbor, source, warn)
    distances = np.take_along_axis(distances, order[:, : lists.shape[1] - 1], axis=1)
    distances[np.isinf(distances)] = distances.max(where=np.isfinite(distances), initial=0)
    return lists, np.pad(distances, ((0, 0), (1, 0)))


def as_padded_lists(x: Any, source: str, names: Names = None, warn: Warn = emit_warning) -> np.ndarray:
    """Return `as_lists(x)`, except that -1 is padding, which is replaced as in `as_scored_lists`."""
    ids = convert_to_matrix(x, source, EXPECTED_LISTS)
    if ids.min() != PADDING:
        return as_lists(ids, source, names)
    ids = convert_ids(ids, source, None, names, PADDING)
    is_self, is_neighbor = _classify_entries(ids, source)
    order = (~is_neighbor).argsort(axis=1, kind="stable")
    return _build_lists(np.take_along_axis(ids, order, axis=1), is_self, is_neighbor, source, warn)


def _convert_graph(graph: Any, source: str, similarities: bool, warn: Warn) -> tuple[np.ndarray, np.ndarray]:
    """Return the padded ids and scores of a sparse matrix, best first."""
    if len(graph.shape) != 2 or graph.shape[0] != graph.shape[1]:
        raise InputError(
            f"{source}: a sparse matrix of shape {tuple(graph.shape)}; expected a row and a column per item"
        )
    item_count = graph.shape[0]
    check_available_memory((item_count, 8), source)
    if hasattr(graph, "detach"):
        graph = graph.detach().cpu().to_sparse_coo().coalesce()
        (rows, columns), values = graph.indices().numpy(), graph.values()
    else:
        graph = graph.tocsr().tocoo()  # sums duplicate entries, and keeps explicit zeros
        rows, columns, values = graph.row, graph.col, graph.data
    values = convert_to_matrix(values, source, "the scores of each item's neighbors")[0].astype(np.float64)
    _check_graph(rows, columns, values, item_count, source, similarities)
    order = np.lexsort((-values if similarities else values, rows))
    degrees = np.bincount(rows, minlength=item_count)
    width = min(int(degrees.max()), MAX_DEGREE_RATIO * max(8, int(np.median(degrees))))
    if truncated_count := np.count_nonzero(degrees > width):
        warn(f"{truncated_count:,} rows of {source} were truncated to their {width:,} nearest neighbors.")
    check_available_memory((item_count, width), source, 12)
    rows = rows[order]
    positions = np.arange(len(rows)) - (degrees.cumsum() - degrees)[rows]
    is_kept = positions < width
    ids, scores = np.full((item_count, width), PADDING, np.int32), np.zeros((item_count, width))
    ids[rows[is_kept], positions[is_kept]] = columns[order[is_kept]]
    scores[rows[is_kept], positions[is_kept]] = values[order[is_kept]]
    return ids, scores


def _check_graph(
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    item_count: int,
    source: str,
    similarities: bool,
) -> None:
    is_diagonal = rows == columns
    edge_values = values[~is_diagonal]
    if len(edge_values) > item_count and (edge_values == edge_values[0]).all():
        raise InputError(
            f"{source}: all stored values are equal, so the neighbors have no order; "
            "store their distances, as kneighbors_graph(mode='distance') does"
        )
    if len(edge_values) > item_count and ((rows <= columns).all() or (rows >= columns).all()):
        raise InputError(f"{source}: only one triangle of the matrix is filled; add its transpose")
    if not similarities and len(edge_values) and is_diagonal.sum() == item_count:
        self_score = values[is_diagonal].min()
        if np.isfinite(self_score) and self_score > np.quantile(edge_values, 0.9):
            raise make_direction_error(source, similarities)


def _classify_entries(ids: np.ndarray, source: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the entries that are the query, and of those that are another item."""
    is_self = ids == np.arange(len(ids))[:, None]
    is_neighbor = ~is_self & (ids != PADDING)
    if not is_neighbor.any():
        raise InputError(f"{source}: no item has a neighbor; search again with a larger depth")
    return is_self, is_neighbor


def _resolve_direction(
    scores: np.ndarray, is_neighbor: np.ndarray, similarities: bool | None, source: str
) -> bool:
    """Return whether the scores are similarities. Rows that are sorted must agree with the declared kind."""
    is_pair = is_neighbor[:, 1:] & is_neighbor[:, :-1]
    increase_count = np.count_nonzero(is_pair & (scores[:, 1:] > scores[:, :-1]))
    decrease_count = np.count_nonzero(is_pair & (scores[:, 1:] < scores[:, :-1]))
    is_descending = bool(decrease_count > 20 * increase_count)
    if is_descending or increase_count > 20 * decrease_count:
        if similarities not in (None, is_descending):
            raise make_direction_error(source, not is_descending)
        return is_descending
    if similarities is None and decrease_count:
        raise InputError(
            f"{source}: the scores are not sorted, so they may be distances or similarities; "
            f"set {format_parameter('dataset.similarities')} to true or false"
        )
    return bool(similarities)


def _convert_to_distances(
    scores: np.ndarray, is_self: np.ndarray, is_neighbor: np.ndarray, similarities: bool
) -> np.ndarray:
    """Return the float32 distances of the neighbors, and infinity for the other entries."""
    neighbor_scores = scores[is_neighbor]
    low, high = float(neighbor_scores.min()), float(neighbor_scores.max())
    self_score = float(scores[is_self].max()) if is_self.any() else high
    sample = neighbor_scores[:: 1 + len(neighbor_scores) // 65_521].astype(np.float64)
    transform = select_transform(low, high, similarities, self_score, sample)
    distances = np.empty(scores.shape, np.float32)
    for start, block in iterate_blocks(scores):
        rows = slice(start, start + len(block))
        block = np.where(is_neighbor[rows], block.astype(np.float64), low if similarities else high)
        distances[rows] = np.where(is_neighbor[rows], convert_scores(block, transform, similarities), np.inf)
    return distances


def _build_lists(
    neighbor_ids: np.ndarray, is_self: np.ndarray, is_neighbor: np.ndarray, source: str, warn: Warn
) -> np.ndarray:
    """Return complete lists from `neighbor_ids`, in which each row's neighbors precede its other entries."""
    item_count, width = neighbor_ids.shape
    lengths = 1 + is_neighbor.sum(axis=1)
    depth = min(int(lengths.max()), max(2, width + (not is_self.any())))
    lists = np.hstack([np.arange(item_count, dtype=np.int32)[:, None], neighbor_ids[:, : depth - 1]])
    if short_count := np.count_nonzero(lengths < depth):
        from ctxexp.validation.completion import complete_lists

        permutation = np.random.default_rng(0).permutation(item_count)
        complete_lists(lists, np.minimum(lengths, depth), permutation)
        warn(
            f"{short_count:,} of the {item_count:,} lists of {source} have fewer than {depth:,} items (the "
            f"shortest has {lengths.min():,}), and were completed with the neighbors of their neighbors."
        )
    return lists
