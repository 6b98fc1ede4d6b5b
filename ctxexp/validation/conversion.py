"""Conversion of array-like values to NumPy arrays, and the row-wise checks that the validators share.

Tensors, sparse matrices and pandas objects are recognized by duck typing, without importing their libraries.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ctxexp.errors import InputError, format_exception, format_truncated_list
from ctxexp.utils import memory
from ctxexp.utils.parallel import run_parallel

BLOCK_VALUE_COUNT = 1 << 20

type Names = Sequence[str] | None


def is_sparse(x: Any) -> bool:
    """Return whether `x` is a SciPy sparse matrix or a sparse tensor."""
    return hasattr(x, "tocsr") or "sparse" in str(getattr(x, "layout", ""))


def check_available_memory(shape: Sequence[int], source: str, item_size: int = 4) -> None:
    """Raise InputError if an array of `shape`, with `item_size` bytes per value, cannot be allocated."""
    subject = f"{source}: an array of {' × '.join(f'{length:,}' for length in shape)} values"
    byte_count = item_size * math.prod(map(int, shape))
    memory.check_available_memory(byte_count, subject, "use fewer items or dimensions")


def convert_to_array(x: Any, source: str) -> np.ndarray:
    """Return `x` as a dense array of any dtype. Masked values become None."""
    if is_sparse(x):
        check_available_memory(x.shape, source, 8)
    if hasattr(x, "detach"):
        x = x.detach().cpu().to_dense()
        return (x.float() if x.is_floating_point() and x.element_size() < 4 else x).numpy(force=True)
    if hasattr(x, "toarray"):
        return x.toarray()
    if hasattr(x, "filled") and np.ma.is_masked(x):
        return np.where(x.mask, np.array(None), x.data)
    if isinstance(x, list | tuple) and x and hasattr(x[0], "detach"):
        x = [convert_to_array(row, source) for row in x]
    try:
        return np.asarray(x)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{source}: not an array ({format_exception(error)}); expected rows of equal length"
        ) from error


def convert_to_matrix(x: Any, source: str, expected: str) -> np.ndarray:
    """Return `x` as a non-empty 2-D array of real numbers, in its own dtype and memory layout.

    Extra axes of length 1 are dropped, and a 1-D array becomes one row. `expected` describes valid input.
    """
    array = convert_to_array(x, source)
    if array.dtype == object and array.size and hasattr(array.flat[0], "__len__"):
        array = array if isinstance(array.flat[0], str) else convert_to_array(list(array.flat), source)
    if array.dtype == object:
        try:
            array = x.astype("Float64").to_numpy(float, na_value=np.nan) if hasattr(x, "iloc") else array
            array = array.astype(np.float64)
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(
                f"{source}: not all numbers ({format_exception(error)}); expected {expected}"
            ) from error
    if array.dtype.kind not in "biuf":
        kind = "text" if array.dtype.kind in "SUT" else array.dtype
        raise InputError(f"{source}: contains {kind}, not real numbers; expected {expected}")
    shape = array.shape
    while array.ndim > 2 and 1 in array.shape:
        array = array.squeeze(array.ndim - 1 - array.shape[::-1].index(1))
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(f"{source}: an array of shape {shape}; expected {expected}")
    return np.atleast_2d(array.view(np.uint8) if array.dtype == bool else array)


def iterate_blocks(array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield consecutive blocks of rows, each with the index of its first row."""
    step = max(1, BLOCK_VALUE_COUNT // max(1, array.shape[1]))
    return ((start, array[start : start + step]) for start in range(0, len(array), step))


def compute_bounds(array: np.ndarray) -> tuple[float, float]:
    """Return the minimum and the maximum of a non-empty 2-D array, which are NaN if any value is."""
    if array.size <= BLOCK_VALUE_COUNT:
        return float(array.min()), float(array.max())
    bounds: list[tuple[Any, Any]] = []
    blocks = (block for _, block in iterate_blocks(array))
    run_parallel(lambda block: bounds.append((block.min(), block.max())), blocks)
    return float(np.min(bounds)), float(np.max(bounds))


def describe_invalid_rows(
    array: np.ndarray, is_invalid: Callable[[np.ndarray, int], Any], names: Names
) -> str:
    """Return the rows that contain an invalid value, formatted for an error, or "" if there are none.

    `is_invalid` maps a block of rows and the index of its first row to a 2-D mask.
    """
    row_mask = np.zeros(len(array), bool)

    def check_block(indexed_block: tuple[int, np.ndarray]) -> None:
        start, block = indexed_block
        with np.errstate(invalid="ignore"):
            row_mask[start : start + len(block)] = is_invalid(block, start).any(axis=1)

    run_parallel(check_block, iterate_blocks(array))
    rows = np.flatnonzero(row_mask).tolist()
    if not rows:
        return ""
    plural = "s" * (len(rows) > 1)
    if names is not None and len(names) == len(array):
        return f"item{plural} {format_truncated_list([names[row] for row in rows])}"
    return f"row{plural} {format_truncated_list(rows)} (counting from 0)"


def sample_rows(row_count: int) -> np.ndarray:
    """Return up to 64 evenly spaced row indices."""
    return np.unique(np.linspace(0, row_count - 1, 64).astype(int))


def compare_correlations(rows: np.ndarray) -> float:
    """Return 1 if rows[1] correlates better with rows[0] than rows[2] does, -1 if worse, and otherwise 0."""
    with np.errstate(all="ignore"):
        _, first, second = np.asarray(np.corrcoef(rows.astype(np.float64)))[0]
    return float(np.sign(np.nan_to_num(first - second)))
