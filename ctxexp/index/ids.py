"""The user's ids, and the rows of the model that they name."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from ctxexp.errors import InputError, format_truncated_list

type Id = int | str


def as_ids(values: Any, source: str) -> list[Id]:
    """Return `values`, one id or an iterable of them, as Python integers or as strings."""
    values = values.tolist() if hasattr(values, "tolist") else values
    ids: list[Any] = (
        [values] if isinstance(values, str | bytes) or not isinstance(values, Iterable) else list(values)
    )
    types = set(map(type, ids))
    if types <= {int} or types == {str}:
        return ids
    if all(issubclass(kind, str) for kind in types):
        return list(map(str, ids))
    if all(issubclass(kind, Integral) and kind is not bool for kind in types):
        return list(map(int, ids))
    names = " and ".join(sorted(kind.__name__ for kind in types))
    raise InputError(f"{source} contains values of type {names}; pass either integers or strings")


@dataclass(frozen=True)
class IdTable:
    """An immutable table of each row's id. A removed item keeps its row until the next refit."""

    values: np.ndarray
    """[n], of int64 or of `str` objects."""
    live_mask: np.ndarray
    """bool [n], false for removed items."""
    removed_hashes: np.ndarray
    """The uint64 hashes of all ids that were ever removed."""
    next_id: int
    """The default id of the next item, which is above every integer id so far."""

    @staticmethod
    def from_ids(ids: list[Id] | None, row_count: int) -> IdTable:
        """Return the table of `row_count` items with `ids`, or by default with their row numbers."""
        dtype = object if ids and isinstance(ids[0], str) else np.int64
        return IdTable(np.empty(0, dtype), np.empty(0, bool), np.empty(0, np.uint64), 0).add(ids, row_count)

    @cached_property
    def rows(self) -> dict[Id, int]:
        """The row of each live id."""
        return dict(
            zip(self.values[self.live_mask].tolist(), np.flatnonzero(self.live_mask).tolist(), strict=True)
        )

    @cached_property
    def live_count(self) -> int:
        return int(np.count_nonzero(self.live_mask))

    def add(self, ids: list[Id] | None, row_count: int) -> IdTable:
        """Return the table with `row_count` more rows, which have `ids` or else the next integers."""
        has_strings = self.values.dtype == object
        if ids is None and has_strings:
            raise InputError("ids is missing, and this index has string ids; pass an id for each vector")
        ids = list(range(self.next_id, self.next_id + row_count)) if ids is None else ids
        if len(ids) != row_count:
            raise InputError(
                f"ids has {len(ids):,} values but features has {row_count:,} rows; pass one id for each"
            )
        self._check_new_ids(ids)
        table = IdTable(
            np.append(self.values, np.array(ids, self.values.dtype)),
            np.append(self.live_mask, np.ones(row_count, bool)),
            self.removed_hashes,
            0 if has_strings else max(self.next_id, 1 + int(max(ids, default=-1))),
        )
        if self.live_count:  # extending the dictionary is much faster than building it again
            vars(table)["rows"] = self.rows | {id_: row for row, id_ in enumerate(ids, len(self.values))}
        return table

    def remove(self, ids: list[Id]) -> IdTable:
        """Return the table in which `ids` are no longer live."""
        _check_distinct(ids)
        _reject_unknown([id_ for id_ in ids if id_ not in self.rows], "ids")
        rows, live_mask = dict(self.rows), self.live_mask.copy()
        live_mask[[rows.pop(id_) for id_ in ids]] = False
        table = replace(
            self, live_mask=live_mask, removed_hashes=np.union1d(self.removed_hashes, _hash_ids(ids))
        )
        vars(table)["rows"] = rows
        return table

    def select_rows(self, rows: np.ndarray) -> IdTable:
        """Return the table of `rows`, in that order."""
        return replace(self, values=self.values[rows], live_mask=self.live_mask[rows])

    def build_mask(self, allowed_ids: list[Id]) -> np.ndarray:
        """Return bool [n], true at `allowed_ids`. Removed ids are skipped: a removal can be concurrent."""
        rows = list(map(self.rows.get, allowed_ids))
        if None in rows:
            missing = [id_ for id_, row in zip(allowed_ids, rows, strict=True) if row is None]
            was_removed = np.isin(_hash_ids(missing), self.removed_hashes)
            _reject_unknown([missing[i] for i in np.flatnonzero(~was_removed)], "allowed_ids")
            rows = [row for row in rows if row is not None]
        mask = np.zeros(len(self.values), bool)
        mask[np.array(rows, np.int64)] = True
        return mask

    def _check_new_ids(self, ids: list[Id]) -> None:
        has_strings, limits = self.values.dtype == object, np.iinfo(np.int64)
        if ids and isinstance(ids[0], str) != has_strings:
            expected = "strings" if has_strings else "integers"
            raise InputError(
                f"ids contains {ids[0]!r}, but the ids of this index are {expected}; pass {expected}"
            )
        if ids and not has_strings and not limits.min <= int(min(ids)) <= int(max(ids)) <= limits.max:
            raise InputError("ids contains integers beyond 64 bits with a sign; pass them as strings")
        _check_distinct(ids)
        if self.live_count and (existing := [id_ for id_ in ids if id_ in self.rows]):
            raise InputError(
                f"ids: the index already contains {_format_ids(existing)}; use new ids, or remove those first"
            )


def _check_distinct(ids: list[Id]) -> None:
    if len(set(ids)) < len(ids):
        repeated = [id_ for id_, occurrence_count in Counter(ids).items() if occurrence_count > 1]
        raise InputError(f"ids repeats {_format_ids(repeated)}; pass each id once")


def _reject_unknown(unknown_ids: list[Id], source: str) -> None:
    if unknown_ids:
        raise InputError(
            f"{source}: the index does not contain {_format_ids(unknown_ids)}; pass ids of its items"
        )


def _format_ids(ids: list[Id]) -> str:
    return format_truncated_list(list(map(repr, ids)))


def _hash_ids(ids: list[Id]) -> np.ndarray:
    return np.array([xxh3_64_intdigest(json.dumps(id_).encode()) for id_ in ids], np.uint64)
