"""Terms shared by the memory estimates of the methods that work on lists and top-k graphs."""

import math

from ctxexp.kernels.blocks import BLOCK_ENTRY_COUNT, TILE
from ctxexp.pipeline.steps import ProblemSize

SAFETY_FACTOR = 1.15
MAX_RETAINED_BYTES = 64e6
"""The limit of the allowance for freed arrays that malloc keeps resident, which it does below 32 MB each."""
BLOCK_BYTES_PER_ENTRY = 32
"""The ids, scores, sort keys and temporaries of one entry of a block."""
SCRATCH_BYTES_PER_ITEM = 16
MAX_RESIDENT_TILE_ITEMS = 50_000


def compute_array_bytes(size: ProblemSize, width: float) -> float:
    """Return the bytes of an int32 or float32 array [item_count, `width`]."""
    return 4 * size.item_count * width


def count_product_tile_items(size: ProblemSize) -> int:
    """Return the `tile_items` of a `Product`, which has two scratch tiles over all items.

    Tiles above the limit are mapped lazily, and only their used part is resident.
    """
    return 2 * min(size.item_count, MAX_RESIDENT_TILE_ITEMS)


def estimate_two_step_neighbors(size: ProblemSize, k: int) -> float:
    """Return the mean number of items within two steps of an item in the top-`k` graph.

    This depends on the data, and is at most k². The power law is the upper envelope of image, text and
    clustered synthetic features for k from 5 to 80.
    """
    return -size.item_count * math.expm1(-1.1 * k**1.62 / size.item_count)


def estimate_final_k(size: ProblemSize, k: int, epsilon: float) -> float:
    """Return the last neighborhood size of a method that grows `k` until a mean gains less than `epsilon`.

    The gain of one step is inversely proportional to the neighborhood size.
    """
    return min(size.depth, max(k + 2, 0.2 / epsilon if epsilon else math.inf))


def estimate_peak(size: ProblemSize, *stage_bytes: float, tile_items: float = 0) -> float:
    """Return the peak resident bytes of a method.

    Args:
        size: The size of the input.
        stage_bytes: For every stage of the method, the bytes of the arrays that are live at the same time.
        tile_items: The total length of a thread's dense tiles, which have `TILE` float32 per item.
    """
    array_bytes = max(stage_bytes)
    block_entries = min(BLOCK_ENTRY_COUNT, size.item_count * size.depth)
    thread_bytes = (
        BLOCK_BYTES_PER_ENTRY * block_entries
        + SCRATCH_BYTES_PER_ITEM * size.item_count
        + 4 * TILE * tile_items
    )
    retained_bytes = min(array_bytes / 2, MAX_RETAINED_BYTES)
    return SAFETY_FACTOR * array_bytes + retained_bytes + size.thread_count * thread_bytes
