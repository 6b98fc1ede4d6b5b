"""Validation of feature vectors."""

from typing import Any

import numpy as np

from ctxexp.errors import InputError, format_parameter
from ctxexp.validation.conversion import (
    Names,
    check_available_memory,
    compute_bounds,
    convert_to_matrix,
    describe_invalid_rows,
    sample_rows,
)

MAX_MAGNITUDE = 1e37
"""The difference of two values must fit float32."""
MAX_MAGNITUDE_RATIO = 1e12


def as_vectors(x: Any, source: str, names: Names = None) -> np.ndarray:
    """Return `x` as finite, C-contiguous vectors [n, d]. A 1-D array is one vector.

    The dtype is float32, or float64 if the values have more digits. A valid array of either is not copied.
    """
    array = convert_to_matrix(x, source, "a row of numbers per item; pool or flatten each item's values")
    check_available_memory(array.shape, source)  # the neighbor search makes a copy in any case
    needs_float64 = array.dtype.kind == "f" and array.itemsize > 4
    if array.dtype.kind in "iu" and array.itemsize > 2:
        needs_float64 = max(int(array.max()), -int(array.min())) > 1 << 24
    vectors = np.ascontiguousarray(array, np.float64 if needs_float64 else np.float32)
    low, high = compute_bounds(vectors)
    if not -MAX_MAGNITUDE <= low <= high <= MAX_MAGNITUDE:  # NaN compares false
        rows = describe_invalid_rows(vectors, lambda block, _: ~(np.abs(block) <= MAX_MAGNITUDE), names)
        raise InputError(
            f"{source}: NaN, infinite or over {MAX_MAGNITUDE:g} in {rows}; fix or remove those items"
        )
    if len(vectors) == 1:
        return vectors
    limit = MAX_MAGNITUDE_RATIO * float(np.median(np.abs(vectors[sample_rows(len(vectors))]).max(axis=1)))
    if max(-low, high) > limit > 0:
        rows = describe_invalid_rows(vectors, lambda block, _: np.abs(block) > limit, names)
        raise InputError(
            f"{source}: values in {rows} are over {MAX_MAGNITUDE_RATIO:g} times those of a typical item, "
            "which would erase all other distances; fix or remove those items"
        )
    return vectors


def check_nonzero_rows(vectors: np.ndarray, source: str, names: Names = None) -> None:
    """Raise InputError if a row of `vectors` is all zeros, for which the cosine is undefined."""
    if vectors[:, 0].all():
        return
    if rows := describe_invalid_rows(vectors, lambda block, _: ~block.any(axis=1, keepdims=True), names):
        raise InputError(
            f"{source}: only zeros in {rows}, and a zero vector has no cosine; "
            f"remove those items, or set {format_parameter('ranking.metric', 'euclidean')}"
        )


def as_bit_vectors(vectors: np.ndarray, source: str) -> np.ndarray:
    """Return validated `vectors` as float32 zeros and ones, for the Hamming distance.

    Values of 0 and 1, or of -1 and 1, are bits. Other integers are bytes of 8 packed bits, signed or not.
    """
    low, high = vectors.min(), vectors.max()
    is_byte_range = (low >= 0 and high <= 255) or (low >= -128 and high <= 127)
    if not is_byte_range or (vectors != np.rint(vectors)).any():
        raise InputError(
            f"{source}: {format_parameter('ranking.metric', 'hamming')} expects bits (0 and 1, or ±1) or "
            "packed bytes; binarize the values, or view wider integers as uint8"
        )
    if high <= 1 and (low >= 0 or (low == -1 and vectors.all())):
        return (vectors > 0).astype(np.float32)
    check_available_memory((len(vectors), 8 * vectors.shape[1]), source)
    return np.unpackbits(vectors.astype(np.int16).astype(np.uint8), axis=1).astype(np.float32)


def find_identical_rows(gallery: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the int32 id of the gallery vector that equals each query in float32, or -1.

    Distinct items can share an integer vector, such as a hash code, so those match only if all queries do.
    """
    queries = queries.astype(np.float32)
    is_candidate = np.ones(len(gallery), bool)
    for column in {0, gallery.shape[1] // 2, gallery.shape[1] - 1}:
        is_candidate &= np.isin(gallery[:, column].astype(np.float32), queries[:, column])
    query_keys = [vector.tobytes() for vector in queries]
    matches: dict[bytes, list[int]] = {key: [] for key in query_keys}
    for item in np.flatnonzero(is_candidate).tolist():
        matches.get(gallery[item].astype(np.float32).tobytes(), []).append(item)
    # Among duplicates, the query's own row number is the likeliest.
    ids = np.array(
        [row if row in matches[key] else next(iter(matches[key]), -1) for row, key in enumerate(query_keys)],
        np.int32,
    )
    if (queries == np.rint(queries)).all():
        is_subset = np.mean([len(matches[key]) == 1 for key in query_keys]) > 0.9 and (ids >= 0).all()
        return ids if is_subset or (ids == np.arange(len(ids))).all() else np.full_like(ids, -1)
    return ids
