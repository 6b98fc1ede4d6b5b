"""Deduplication of labels by hashing, since NumPy's sort of all of them is slow and serial."""

import numpy as np

from ctxexp.kernels import kernel


def find_distinct_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `np.unique(values, return_inverse=True)` for `values` [n], sorting only the distinct ones."""
    if values.dtype.kind not in "iuU" or values.itemsize % 4 or not values.size:
        return np.unique(values, return_inverse=True)
    first_rows, codes = _enumerate_rows(np.ascontiguousarray(values).view(np.uint32).reshape(len(values), -1))
    distinct, ranks = np.unique(values[first_rows], return_inverse=True)
    return distinct, ranks[codes]


@kernel
def _enumerate_rows(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first occurrence of each distinct row of `words`, and each row's index among those."""
    bit_count = int(np.log2(len(words))) + 2
    table = np.zeros(1 << bit_count, np.int32)  # Open addressing: an entry is a code + 1.
    first_rows, codes, code_count = np.empty(len(words), np.int64), np.empty(len(words), np.int64), 0
    for row in range(len(words)):
        row_hash = np.uint64(0)
        for column in range(words.shape[1]):
            row_hash = (row_hash ^ row_hash >> np.uint64(32) ^ words[row, column]) * np.uint64(
                0x9E3779B97F4A7C15
            )
        slot = np.int64(row_hash >> np.uint64(64 - bit_count))
        while table[slot] and not _is_same_row(words, row, first_rows[table[slot] - 1]):
            slot = (slot + 1) & (len(table) - 1)
        if not table[slot]:
            first_rows[code_count] = row
            code_count += 1
            table[slot] = code_count
        codes[row] = table[slot] - 1
    return first_rows[:code_count], codes


@kernel(inline="always")
def _is_same_row(words: np.ndarray, row: int, other_row: int) -> bool:
    column = 0
    while column < words.shape[1] and words[row, column] == words[other_row, column]:
        column += 1
    return column == words.shape[1]
