"""Pairwise distance matrices for descriptors that are compared by a matching algorithm."""

from collections.abc import Callable

import numpy as np

from ctxexp.kernels.simd import LANES
from ctxexp.utils.parallel import map_parallel

BLOCK_COLUMN_COUNT = 8 * LANES


def compute_pairwise_distances(
    rows: np.ndarray,
    compute_block: Callable[[np.ndarray, np.ndarray], np.ndarray],
    report_progress: Callable[[int], object],
) -> np.ndarray:
    """Return the symmetric float32 [n, n] distances of `rows`, with a zero diagonal.

    Each pair is matched once, the lower index on the left. `compute_block(left_rows, right_rows)` returns
    the distances from at most `LANES` rows to other rows. `report_progress` receives pair counts.
    """
    item_count = len(rows)
    matrix = np.zeros((item_count, item_count), np.float32)

    def fill_block(origin: tuple[int, int]) -> int:
        top, left = origin
        row_slice, column_slice = slice(top, top + LANES), slice(left, left + BLOCK_COLUMN_COUNT)
        block = np.triu(compute_block(rows[row_slice], rows[column_slice]), top - left + 1)
        matrix[row_slice, column_slice] = block
        matrix[column_slice, row_slice] += block.T
        return block.size - (len(block) * (len(block) + 1) // 2 if top == left else 0)

    origins = (
        (top, left)
        for top in range(0, item_count, LANES)
        for left in range(top, item_count, BLOCK_COLUMN_COUNT)
    )
    for pair_count in map_parallel(fill_block, origins):
        report_progress(pair_count)
    return matrix
