"""The shared steps of a parallel, stable counting sort.

The keys are split into consecutive parts, one for each thread. Each part fills its own section of every
bucket, so the result does not depend on the number of parts.
"""

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import BLOCK_ENTRY_COUNT, split_range
from ctxexp.utils.parallel import get_thread_count, run_parallel


def choose_part_count(key_count: int, bucket_count: int) -> int:
    """Return the number of parts. Each needs a counter for every bucket, so small inputs get fewer parts."""
    return max(1, min(get_thread_count(), key_count // max(bucket_count, BLOCK_ENTRY_COUNT)))


def compute_bucket_offsets(
    keys: np.ndarray, part_bounds: np.ndarray, bucket_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Count the keys of each part.

    Args:
        keys: The bucket of each entry, uint32 [m].
        part_bounds: Part i is `keys[part_bounds[i] : part_bounds[i + 1]]`.
        bucket_count: The number of buckets.

    Returns:
        The offset of each bucket, int64 [bucket_count + 1], and the offset of each part's section in each
        bucket, int64 [part_count, bucket_count].
    """
    part_count = len(part_bounds) - 1
    cursors = np.empty((part_count, bucket_count), np.int64)
    run_parallel(
        lambda i: _count_keys(keys[part_bounds[i] : part_bounds[i + 1]], cursors[i]), range(part_count)
    )
    offsets, bucket_ranges = np.zeros(bucket_count + 1, np.int64), split_range(bucket_count, part_count)
    run_parallel(lambda buckets: cursors[:, buckets].sum(axis=0, out=offsets[1:][buckets]), bucket_ranges)
    np.cumsum(offsets, out=offsets)
    run_parallel(
        lambda buckets: _convert_counts(cursors, offsets, buckets.start, buckets.stop), bucket_ranges
    )
    return offsets, cursors


@kernel
def _count_keys(keys: np.ndarray, counts: np.ndarray) -> None:
    for bucket in range(len(counts)):
        counts[bucket] = 0
    for key in keys:
        counts[key] += 1


@kernel
def _convert_counts(counts: np.ndarray, offsets: np.ndarray, start: int, stop: int) -> None:
    """Replace each part's count by its offset, in the buckets from `start` to `stop`."""
    for bucket in range(start, stop):
        offset = offsets[bucket]
        for part in range(len(counts)):
            counts[part, bucket], offset = offset, offset + counts[part, bucket]
