"""The strongly connected components of a graph at every edge level, in O(n log n) memory.

The items are ordered so that every component is a contiguous range. The highest level at which two items
share a component is then the minimum of that level over the adjacent pairs between them.
"""

import heapq
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ctxexp.kernels import kernel


class Hierarchy(NamedTuple):
    """The nested components of n items."""

    order: np.ndarray
    """A permutation of the items in which every component is contiguous."""
    positions: np.ndarray
    """The index of each item in `order`."""
    merge_levels: np.ndarray
    """The highest level at which order[i] and order[i + 1] share a component, or 0."""
    level_table: np.ndarray
    """`build_range_minimum_table(merge_levels)`."""
    previous_lower: np.ndarray
    """The nearest smaller index with a lower merge level, or -1."""
    next_lower: np.ndarray
    """The nearest larger index with a lower merge level, or n."""


def build_hierarchy(graph: csr_array, weights: np.ndarray) -> tuple[Hierarchy, np.ndarray]:
    """Return the hierarchy, and each item's sum [n] of weights[level] × its component's size, from level 1.

    The graph at a level contains the edges of `graph` [n, n] whose value is at least that level.
    """
    item_count, edges = graph.shape[0], graph.tocoo()
    edge_order = np.argsort(edges.data, kind="stable")
    endpoints = np.vstack(edges.coords)[:, edge_order]
    offsets = np.searchsorted(edges.data[edge_order], np.arange(len(weights) + 1))
    labels, order = np.arange(item_count, dtype=np.int32), np.arange(item_count)
    merge_levels, size_sums = np.zeros(item_count, np.int64), np.zeros(item_count)
    component_count, cross_edges = item_count, endpoints[:, :0]
    for level in range(len(weights) - 1, 0, -1):
        if component_count > 1 and offsets[level] < offsets[level + 1]:
            cross_edges = np.hstack([cross_edges, labels[endpoints[:, offsets[level] : offsets[level + 1]]]])
            shape = component_count, component_count
            condensation = csr_array((np.ones(cross_edges.shape[1]), tuple(cross_edges)), shape=shape)
            component_count, new_labels = connected_components(condensation, connection="strong")
            cross_edges = _find_cross_edges(condensation.indptr, condensation.indices, new_labels)
            labels = new_labels[labels]
            order = order[np.argsort(labels[order], kind="stable")]
            merged_ids = order[:-1][np.diff(labels[order]) == 0]
            merge_levels[merged_ids] = np.maximum(merge_levels[merged_ids], level)
        size_sums += weights[level] * np.bincount(labels)[labels]
    return _index_hierarchy(order, merge_levels[order]), size_sums


def _index_hierarchy(order: np.ndarray, merge_levels: np.ndarray) -> Hierarchy:
    level_table, previous_lower = build_range_minimum_table(merge_levels), _find_previous_lower(merge_levels)
    next_lower = len(order) - 1 - _find_previous_lower(merge_levels[::-1].copy())[::-1]
    return Hierarchy(order, np.argsort(order), merge_levels, level_table, previous_lower, next_lower)


def build_range_minimum_table(values: np.ndarray) -> np.ndarray:
    """Return a table whose entry [h, i] is the argmin of values[i : i + 2**h], if that is in bounds."""
    table = np.tile(np.arange(len(values)), (len(values).bit_length(), 1))
    for h in range(1, len(table)):
        left, right = table[h - 1, : -(1 << h - 1)], table[h - 1, 1 << h - 1 :]
        table[h, : len(left)] = np.where(values[right] < values[left], right, left)
    return table


@kernel
def find_shared_levels(hierarchy: Hierarchy, x: int, ids: np.ndarray, max_level: int) -> np.ndarray:
    """Return the highest level at which `x` shares a component with each of `ids`; `max_level` for `x`."""
    _, positions, merge_levels, level_table, _, _ = hierarchy
    levels = np.empty(len(ids), np.int32)
    for c in range(len(ids)):
        start, stop = min(positions[x], positions[ids[c]]), max(positions[x], positions[ids[c]])
        levels[c] = (
            merge_levels[_find_argmin(merge_levels, level_table, start, stop)] if start < stop else max_level
        )
    return levels


@kernel
def find_top_component_members(
    hierarchy: Hierarchy, x: int, gains: np.ndarray, costs: np.ndarray, cost_table: np.ndarray, max_count: int
) -> list[int]:
    """Return up to `max_count` items other than `x`, by descending gains[level shared with x] / cost.

    `costs` is indexed like `hierarchy.order`, and `cost_table` is its `build_range_minimum_table`. A heap
    contains the ranges of equal level, keyed by their best item.
    """
    order, positions, merge_levels, _, previous_lower, next_lower = hierarchy
    ranges = [(0, 0, 0)][:0]  # an empty list whose element type Numba can infer
    left, right = positions[x] - 1, positions[x]
    while left >= 0 and merge_levels[left]:
        ranges.append((previous_lower[left] + 1, left + 1, merge_levels[left]))
        left = previous_lower[left]
    while merge_levels[right]:
        ranges.append((right + 1, next_lower[right] + 1, merge_levels[right]))
        right = next_lower[right]
    heap, members = [(0.0, 0, 0, 0, 0)][:0], [0][:0]
    while len(members) < max_count:
        while ranges:
            start, stop, level = ranges.pop()
            if start < stop:
                index = _find_argmin(costs, cost_table, start, stop)
                heapq.heappush(heap, (-gains[level] / costs[index], index, start, stop, level))
        if not heap:
            break
        _, index, start, stop, level = heapq.heappop(heap)
        members.append(order[index])
        ranges.append((start, index, level))
        ranges.append((index + 1, stop, level))
    return members


@kernel
def _find_argmin(values: np.ndarray, table: np.ndarray, start: int, stop: int) -> int:
    """Return the index of the minimum of values[start:stop], from the range minimum `table`."""
    h = (np.float32(stop - start).view(np.int32) >> 23) - 127  # the exponent, which is ⌊log₂⌋
    left, right = table[h, start], table[h, stop - (1 << h)]
    return right if values[right] < values[left] else left


@kernel
def _find_previous_lower(values: np.ndarray) -> np.ndarray:
    """Return, for each index, the nearest smaller index with a lower value, or -1."""
    previous_lower = np.empty(len(values), np.int64)
    for i in range(len(values)):
        index = i - 1
        while index >= 0 and values[index] >= values[i]:
            index = previous_lower[index]
        previous_lower[i] = index
    return previous_lower


@kernel
def _find_cross_edges(indptr: np.ndarray, indices: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the source and target labels [2, m] of the edges whose endpoints have different `labels`."""
    endpoints, edge_count = np.empty((2, len(indices)), np.int32), 0
    for source in range(len(labels)):
        for target in indices[indptr[source] : indptr[source + 1]]:
            endpoints[0, edge_count], endpoints[1, edge_count] = labels[source], labels[target]
            edge_count += labels[source] != labels[target]
    return endpoints[:, :edge_count]
