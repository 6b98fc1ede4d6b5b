"""Exact search by inner product, in blocks of queries."""

from collections.abc import Callable

import numpy as np

from ctxexp.kernels.sorting import ScoredLists, select_top_keys, unpack_scores
from ctxexp.utils.parallel import limit_blas_threads, map_parallel
from ctxexp.utils.progress import track_progress

BLOCK_SCORES = 1 << 24
"""The maximum number of scores in a thread's block."""
CHUNK_SIZE = 16
"""The number of rows that are selected at a time, while their scores are in the CPU cache."""


def get_block_size(gallery_size: int) -> int:
    """Return the number of queries in a block. It does not depend on the number of threads."""
    return int(np.clip(min(BLOCK_SCORES // gallery_size, gallery_size // 8), CHUNK_SIZE, 512))


def run_blocks(search_block: Callable[[slice], object], query_count: int, block_size: int) -> None:
    """Call `search_block` on consecutive slices of the queries, in parallel and with a progress bar."""

    def run_block(start: int) -> int:
        search_block(slice(start, start + block_size))
        return min(block_size, query_count - start)

    with limit_blas_threads(), track_progress("ranking", query_count) as advance_progress:
        for row_count in map_parallel(run_block, range(0, query_count, block_size)):
            advance_progress(row_count)


def search_block_by_inner_product(
    queries: np.ndarray, gallery: np.ndarray, k: int, offsets: np.ndarray | None = None
) -> ScoredLists:
    """`search_inner_products` for one block, on the calling thread."""
    products = queries @ gallery.T
    result = ScoredLists(np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32))
    for start in range(0, len(queries), CHUNK_SIZE):
        rows = slice(start, start + CHUNK_SIZE)
        scores = products[rows] if offsets is None else products[rows] - offsets
        keys = select_top_keys(scores, k)
        result.lists[rows], result.scores[rows] = keys, unpack_scores(keys)  # a key's low half is its column
    return result


def search_inner_products(queries: np.ndarray, gallery: np.ndarray, k: int) -> ScoredLists:
    """Return the `k` rows of `gallery` [n, d] with the highest inner product for each of `queries` [m, d].

    Both are float32. Ties go to the lower id. BLAS rounds a row by its position in the block, so the order
    of near ties can depend on the other queries.
    """
    result = ScoredLists(np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32))

    def search_block(rows: slice) -> None:
        result.lists[rows], result.scores[rows] = search_block_by_inner_product(queries[rows], gallery, k)

    run_blocks(search_block, len(queries), get_block_size(len(gallery)))
    return result
