"""The choice of a `NeighborIndex` for a space."""

from typing import Literal

import numpy as np

from ctxexp.neighbors.base import NeighborIndex
from ctxexp.neighbors.brute_force import BruteForceIndex, PrecomputedIndex
from ctxexp.neighbors.euclidean import EUCLIDEAN_METRICS, LOW_DIMENSION_COUNT
from ctxexp.neighbors.exact import BallTreeIndex, ExactIndex, KdTreeIndex
from ctxexp.neighbors.gpu import GpuIndex
from ctxexp.neighbors.ivf import IvfIndex
from ctxexp.space import MatrixSpace, VectorSpace

IndexKind = Literal["auto", "exact", "balltree", "faiss"]

MAX_EXACT_ITEMS = 200_000
"""In a larger gallery, `auto` is approximate."""
MIN_APPROXIMATE_QUERIES = 10_000
"""Fewer searches do not repay the training of an approximate index."""


def create_index(
    space: VectorSpace | MatrixSpace,
    k: int,
    kind: IndexKind = "auto",
    device: str | None = None,
    query_count: int | None = None,
) -> NeighborIndex:
    """Return the unfitted index for a gallery.

    Args:
        space: The gallery.
        k: The length of the lists that will be requested.
        kind: The user's choice of index.
        device: The torch device for exact search, or None for the CPU.
        query_count: The number of searches that will be made; by default one for each gallery item.
    """
    if isinstance(space, MatrixSpace):
        return PrecomputedIndex()
    if space.metric not in EUCLIDEAN_METRICS:
        return BruteForceIndex(space.metric)
    if kind == "balltree":
        return BallTreeIndex(space.metric)
    if kind == "faiss":
        return IvfIndex(space.metric)
    if space.vectors.shape[1] <= LOW_DIMENSION_COUNT:
        return KdTreeIndex(space.metric) if len(space) > 100 * k else ExactIndex(space.metric)
    if device:
        return GpuIndex(space.metric, device)
    is_large = len(space) > MAX_EXACT_ITEMS and (query_count or len(space)) >= MIN_APPROXIMATE_QUERIES
    return IvfIndex(space.metric) if kind == "auto" and is_large else ExactIndex(space.metric)


def get_rows(space: VectorSpace | MatrixSpace) -> np.ndarray:
    """Return the array that an index of `space` is fitted on."""
    return space.matrix if isinstance(space, MatrixSpace) else space.vectors


def search_neighbors(space: VectorSpace | MatrixSpace, depth: int) -> np.ndarray:
    """Return int32 [n, depth]: each item's nearest items, itself first."""
    return create_index(space, depth).fit(get_rows(space)).search_gallery(depth)
