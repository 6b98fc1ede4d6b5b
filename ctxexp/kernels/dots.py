"""Inner products between float32 vectors and the vectors of their listed items."""

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import TILE, compute_locality_order, map_rows
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import ScoreFunction


def compute_dots(query_vectors: np.ndarray, vectors: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return `query_vectors[i] · vectors[ids[i, r]]`, float32 [m, w]. It is fastest when rows share ids."""
    ids, chain_heads = np.ascontiguousarray(ids), get_scratch_buffer("slot", len(vectors), np.uint32)
    dots = np.empty(ids.shape, np.float32)
    for start in range(0, len(ids), TILE):  # One tile of query vectors stays in the CPU cache.
        tile = slice(start, start + TILE)
        dots[tile] = _compute_tile_dots(query_vectors[tile], vectors, ids[tile], chain_heads)
    return dots


def make_dot_scorer(vectors: np.ndarray) -> ScoreFunction:
    """Return a `ScoreFunction` that computes inner products between the rows of `vectors` [n, d]."""
    return lambda rows, ids: compute_dots(vectors[rows], vectors, ids)


def compute_listed_dots(vectors: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """Return the inner product of every listed pair, float32 [n, L]."""
    score = make_dot_scorer(vectors)
    return map_rows(
        lambda rows: score(rows, lists[rows]), compute_locality_order(lists), lists.shape[1], np.float32
    )


# Reassociation lets LLVM vectorize the sum. The order of operations is still the same for every pair.
@kernel(fastmath={"reassoc", "contract"})
def compute_dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    """Return the inner product of two float32 vectors."""
    total = np.float32(0)
    for dimension in range(len(left)):
        total += left[dimension] * right[dimension]
    return total


@kernel
def _compute_tile_dots(
    query_vectors: np.ndarray, vectors: np.ndarray, ids: np.ndarray, chain_heads: np.ndarray
) -> np.ndarray:
    """Group the pairs of each id in a linked list, so that its vector is read from memory once."""
    flat_ids, width = ids.ravel(), np.uint32(ids.shape[1])
    dots, next_links = np.empty(len(flat_ids), np.float32), np.empty(len(flat_ids), np.uint32)
    for index in range(len(flat_ids)):
        j = np.uint32(flat_ids[index])
        next_links[index], chain_heads[j] = chain_heads[j], index + 1
    for item_id in flat_ids:
        j = np.uint32(item_id)
        link, chain_heads[j] = chain_heads[j], 0
        previous_row, dot = np.int64(-1), np.float32(0)
        while link:
            pair_index = np.uint32(link - 1)
            i = np.uint32(pair_index // width)
            if i != previous_row:  # Padding repeats an id within a row.
                previous_row, dot = np.int64(i), compute_dot(query_vectors[i], vectors[j])
            dots[pair_index], link = dot, next_links[pair_index]
    return dots.reshape(ids.shape)
