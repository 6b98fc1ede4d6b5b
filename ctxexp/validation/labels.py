"""Validation of class labels and camera ids."""

import re
import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np

from ctxexp.errors import InputError
from ctxexp.validation.conversion import convert_to_array, describe_invalid_rows

_INTEGER_AS_FLOAT = re.compile(r"-?\d{1,30}\.0+|-?\d(\.\d{1,30})?[eE]\+\d\d")
_ZERO_WIDTH_CHARACTERS = str.maketrans("", "", "\u200b\u2060\ufeff")

MIN_HASHED_LABELS = 20_000
"""More labels repay loading the kernel that groups them without the GIL."""


def as_labels(x: Any, source: str, item_count: int) -> np.ndarray:
    """Return `item_count` labels as normalized strings. A one-hot matrix gives its column indices."""
    is_scalar_list = isinstance(x, list | tuple) and not any(hasattr(value, "shape") for value in x[:1])
    values = np.array(x, dtype=object) if is_scalar_list else convert_to_array(x, source)
    values = np.atleast_1d(values.squeeze())
    if values.ndim == 2 and values.size and values.dtype.kind in "biufO" and np.isin(values, (0, 1)).all():
        values = _decode_one_hot(values, source)
    if values.ndim != 1 or values.dtype.kind == "V":
        raise InputError(f"{source}: an array of shape {values.shape}; expected one label per item")
    if len(values) != item_count:
        raise InputError(
            f"{source}: {len(values):,} labels for {item_count:,} items; expected one per item, in order"
        )
    labels = _normalize_labels(values, source)
    if item_count and (rows := describe_invalid_rows(labels[:, None], lambda block, _: block == "", None)):
        raise InputError(f"{source}: no label in {rows}; add the labels, or remove those items")
    return labels


def _normalize_labels(values: np.ndarray, source: str) -> np.ndarray:
    """Return `normalize_label` of each value. Values of one exact type are normalized once for each class."""
    if values.dtype.kind in "biuU" and len(values) > MIN_HASHED_LABELS:
        from ctxexp.kernels.categories import find_distinct_values

        distinct_values, inverse = find_distinct_values(values)
        return _normalize_labels(distinct_values.astype(object), source)[inverse]
    cells = values.tolist()
    if len(cell_types := set(map(type, cells))) == 1 and cell_types <= {str, bytes, int, bool}:
        class_ids = {cell: class_id for class_id, cell in enumerate(dict.fromkeys(cells))}
        classes = np.array(list(map(normalize_label, class_ids)), dtype=str)
        return classes[np.fromiter(map(class_ids.__getitem__, cells), np.intp, len(cells))]
    if any(isinstance(cell, list | tuple | dict) or getattr(cell, "ndim", 0) for cell in cells):
        raise InputError(f"{source}: an item has a list of labels; expected one label per item")
    return np.array(list(map(normalize_label, cells)), dtype=str)


def normalize_label(value: Any) -> str:
    """Return one spelling for equal labels, such as 1, 1.0 and "1.0", or "" for a missing value."""
    value = value.item() if hasattr(value, "item") and np.size(value) == 1 else value
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, float) and (value != value or value.is_integer()):
        return "" if value != value else str(int(value))
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    text = " ".join(text.translate(_ZERO_WIDTH_CHARACTERS).split())
    if _INTEGER_AS_FLOAT.fullmatch(text) and (number := Decimal(text)) == int(number):
        return str(int(number))
    return unicodedata.normalize("NFC", text)


def _decode_one_hot(values: np.ndarray, source: str) -> np.ndarray:
    if rows := describe_invalid_rows(values, lambda block, _: block.sum(axis=1, keepdims=True) != 1, None):
        raise InputError(
            f"{source}: no label or several labels in {rows} of a 0/1 matrix; expected one label per item "
            "(express multi-label relevance as judgements)"
        )
    return values.argmax(axis=1)
