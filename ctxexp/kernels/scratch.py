"""Thread-local scratch buffers, reused between blocks: initializing n entries per block takes quadratic time.

Code that relies on a buffer's initial value must restore every entry that it writes, within one kernel call
or one item of `run_parallel` or `map_parallel`. If either raises, the thread's buffers are discarded. So get
the buffer for each block, and do not store it.
"""

import numpy as np
from numpy.typing import DTypeLike

from ctxexp.kernels import kernel
from ctxexp.utils.parallel import thread_state

_ALIGNMENT = 64
"""The size of a cache line and of the widest SIMD register, in bytes."""


def get_scratch_buffer(name: str, length: int, dtype: DTypeLike) -> np.ndarray:
    """Return this thread's buffer [`length`] for `name` and `dtype`: initially zero, and aligned for SIMD."""
    key = name, np.dtype(dtype)
    buffer = thread_state.buffers.get(key)
    if buffer is None or len(buffer) < length:
        unaligned = np.zeros(length + _ALIGNMENT, dtype)
        buffer = unaligned[-unaligned.ctypes.data % _ALIGNMENT // unaligned.itemsize :]
        thread_state.buffers[key] = buffer
    return buffer[:length]


def get_filled_buffer(name: str, length: int, value: np.generic) -> np.ndarray:
    """Return this thread's buffer [`length`] for `name`, in which every entry is `value`."""
    buffer = thread_state.buffers.get(name)
    if buffer is None or len(buffer) < length or buffer.dtype != value.dtype or buffer[0] != value:
        buffer = thread_state.buffers[name] = np.full(length, value)
    return buffer[:length]


@kernel
def reset_entries(buffer: np.ndarray, indices: np.ndarray) -> None:
    """Set `buffer[indices]` to zero."""
    for index in indices:
        buffer[index] = 0
