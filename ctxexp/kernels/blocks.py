"""Parallel processing of an array in blocks of rows."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from ctxexp.kernels import kernel
from ctxexp.utils.parallel import run_parallel

TILE = 32
"""The number of rows that a sparse product processes at once, one in each SIMD lane."""

BLOCK_ENTRY_COUNT = 1 << 17
"""The target number of entries in a block, chosen to fit a core's cache."""


def split_rows(rows: int | np.ndarray, width: int) -> list[np.ndarray]:
    """Split rows into blocks of a multiple of `TILE` rows. The blocks do not depend on the thread count.

    Args:
        rows: The row count, or the row indices in processing order.
        width: The number of entries in each row.

    Returns:
        The int32 row indices of each block.
    """
    row_order = (
        rows.astype(np.int32, copy=False) if isinstance(rows, np.ndarray) else np.arange(rows, dtype=np.int32)
    )
    tile_count = min(BLOCK_ENTRY_COUNT // (TILE * max(width, 1)), len(row_order) // (8 * TILE))
    block_size = TILE * max(1, tile_count)
    return [row_order[start : start + block_size] for start in range(0, len(row_order), block_size)]


def split_range(row_count: int, width: int = 1) -> list[slice]:
    """Split consecutive rows of `width` entries into slices of about `BLOCK_ENTRY_COUNT` entries."""
    block_size = max(1, BLOCK_ENTRY_COUNT // max(width, 1))
    return [slice(start, min(start + block_size, row_count)) for start in range(0, row_count, block_size)]


def map_rows(
    compute_block: Callable[[np.ndarray], np.ndarray],
    rows: int | np.ndarray,
    width: int,
    dtype: DTypeLike = np.int32,
) -> np.ndarray:
    """Compute an array [n, `width`] of `dtype` block by block, in parallel.

    Args:
        compute_block: Maps row indices [m] to the values of those rows [m, `width`].
        rows: The row count n, or a permutation of the rows to process them in.
        width: The number of columns.
        dtype: The type of the result.
    """
    result = np.empty((len(rows) if isinstance(rows, np.ndarray) else rows, width), dtype)

    def fill_block(block: np.ndarray) -> None:
        result[block] = compute_block(block)

    run_parallel(fill_block, split_rows(rows, width))
    return result


@kernel
def compute_locality_order(lists: np.ndarray) -> np.ndarray:
    """Return a permutation of the rows, int32 [n], in which each run of `TILE` rows contains near neighbors.

    Such rows share most of their listed ids, which makes sparse products and gathers fast.
    """
    row_count = len(lists)
    row_order = np.empty(row_count, np.int32)
    is_ordered = np.zeros(row_count, np.bool_)
    ordered_count = first_unordered = 0
    while ordered_count < row_count:
        seed = -1
        if ordered_count:  # Continue from an unordered neighbor of the last row, if there is one.
            for j in lists[row_order[ordered_count - 1], : 8 * TILE]:
                if j < row_count and not is_ordered[j]:
                    seed = j
                    break
        if seed < 0:
            while is_ordered[first_unordered]:
                first_unordered += 1
            seed = first_unordered
        row_order[ordered_count], is_ordered[seed] = seed, True
        ordered_count += 1
        for j in lists[seed, : 8 * TILE]:
            if ordered_count % TILE == 0:
                break
            if j < row_count and not is_ordered[j]:
                row_order[ordered_count], is_ordered[j] = j, True
                ordered_count += 1
    return row_order
