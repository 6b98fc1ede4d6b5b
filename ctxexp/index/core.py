"""The public class: it validates arguments, and swaps immutable snapshots."""

import json
import threading
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ctxexp.errors import InputError, format_exception, format_python_parameter, use_parameter_formatter
from ctxexp.index.ids import IdTable, as_ids
from ctxexp.index.records import decode_snapshot, encode_snapshot
from ctxexp.index.settings import Settings
from ctxexp.index.snapshot import Snapshot
from ctxexp.index.storage import load_tree, save_tree
from ctxexp.parameters import Count, check_value
from ctxexp.rerank.method import Method
from ctxexp.utils.devices import resolve_search_device
from ctxexp.validation import as_vectors

type Ids = Iterable[int] | Iterable[str] | int | str


class Index:
    """A searchable gallery of vectors, which re-ranks each query alone. Create one with `build` or `load`.

    Every method can be called from any thread. A search sees the index entirely before or entirely after a
    concurrent update, and an update that raises leaves the index unchanged.
    """

    def __init__(self, snapshot: Snapshot, device: str | None = None) -> None:
        if not isinstance(snapshot, Snapshot):
            raise TypeError("create an Index with Index.build(features) or Index.load(path)")
        self._snapshot, self._device, self._update_lock = snapshot, device, threading.Lock()

    @classmethod
    @use_parameter_formatter(format_python_parameter)
    def build(
        cls,
        features: Any,
        ids: Ids | None = None,
        *,
        rerank: str | Method = "auto",
        metric: str | None = None,
        depth: int | None = None,
        device: str = "cpu",
        metadata: Any = None,
        **parameters: Any,
    ) -> Index:
        """Fit a method to a gallery.

        Args:
            features: The gallery's vectors [n, d], as an array, a tensor or a data frame. They are copied.
            ids: n distinct integers or strings. The default is the row numbers.
            rerank: auto, none, aqe, diffusion, egt or superglobal, or that function of `ctxexp.rerank`.
            metric: euclidean (the default), cosine, cityblock, braycurtis or hamming.
            depth: The length of the lists that the method works on: 1,000, or 200 above 200,000 items.
                It does not limit the `k` of a search.
            device: The torch device for the gallery's neighbor search, such as cuda. Queries use the CPU.
            metadata: Any JSON value, which is stored with the index.
            **parameters: The method's parameters, such as `k=5` for aqe.

        Raises:
            InputError: An argument is invalid.
        """
        features = as_vectors(features, "features")
        settings = Settings.from_arguments(rerank, parameters, metric, depth, features)
        table = IdTable.from_ids(None if ids is None else as_ids(ids, "ids"), len(features))
        vectors, search_device = settings.convert_vectors(features, "features"), resolve_search_device(device)
        return cls(
            Snapshot.fit(settings, table, (vectors,), _encode_metadata(metadata), search_device),
            search_device,
        )

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Index:
        """Open the index in the directory `path`. Its arrays are verified and memory-mapped.

        Raises:
            InputError: `path` is not an index, is damaged, or has another format version.
        """
        return cls(decode_snapshot(load_tree(Path(path).expanduser())))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the index to the directory `path`. A save that is killed leaves the old index or the new one.

        Raises:
            InputError: `path` is a file, or a directory that is neither empty nor an index.
        """
        save_tree(Path(path).expanduser(), encode_snapshot(self._snapshot))

    @use_parameter_formatter(format_python_parameter)
    def search(
        self, queries: Any, k: int = 10, *, allowed_ids: Ids | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best items for each query. A query's result does not depend on the other queries.

        Args:
            queries: One vector [d], or several [m, d].
            k: The number of items for each query. If fewer can be returned, the arrays are narrower.
            allowed_ids: Return only these items. Ids that have been removed are skipped.

        Returns:
            The float32 scores [m, k], which do not rise along a row, and the ids [m, k]: int64, or an object
            array of strings. The method's docstring gives the meaning of the scores.

        Raises:
            InputError: A vector has the wrong length or NaN, or an allowed id was never in the index.
        """
        snapshot = self._snapshot
        return snapshot.search(
            snapshot.settings.convert_vectors(queries, "queries"),
            check_value(k, Count, "k"),
            None if allowed_ids is None else as_ids(allowed_ids, "allowed_ids"),
        )

    @use_parameter_formatter(format_python_parameter)
    def add(self, features: Any, ids: Ids | None = None) -> np.ndarray:
        """Add items. The call refits the index if over 5% of its items have changed since the last fit.

        Args:
            features: One vector [d], or several [m, d].
            ids: Their new ids. With integer ids, the default continues after the greatest one ever used.

        Returns:
            The ids [m] of the added items.

        Raises:
            InputError: A vector has the wrong length or NaN, or an id is repeated or already in the index.
        """
        vectors = self._snapshot.settings.convert_vectors(features, "features")
        new_ids = None if ids is None else as_ids(ids, "ids")
        with self._update_lock:
            table = self._snapshot.ids
            self._snapshot = self._snapshot.add(vectors, new_ids, self._device)
        return np.array(new_ids or range(table.next_id, table.next_id + len(vectors)), table.values.dtype)

    @use_parameter_formatter(format_python_parameter)
    def remove(self, ids: Ids) -> None:
        """Remove the items with `ids`, which no later search returns. It can refit the index, as `add` does.

        Raises:
            InputError: An id is repeated or not in the index.
        """
        removed_ids = as_ids(ids, "ids")
        with self._update_lock:
            self._snapshot = self._snapshot.remove(removed_ids, self._device)

    @use_parameter_formatter(format_python_parameter)
    def refit(self) -> None:
        """Fit to the current items now. This also erases the vectors and ids of removed items."""
        with self._update_lock:
            self._snapshot = self._snapshot.refit(self._device)

    @property
    def ids(self) -> np.ndarray:
        """The ids of all items, in no particular order."""
        table = self._snapshot.ids
        return table.values[table.live_mask]

    @property
    def dimension_count(self) -> int:
        """The number of values in each vector."""
        return self._snapshot.settings.dimension_count

    @property
    def rerank(self) -> str:
        """The name of the method."""
        return self._snapshot.settings.method_name

    @property
    def parameters(self) -> dict[str, Any]:
        """The method's parameters that were passed to `build`."""
        return dict(self._snapshot.settings.parameters)

    @property
    def metric(self) -> str:
        return self._snapshot.settings.metric

    @property
    def metadata(self) -> Any:
        """A copy of the JSON value that is stored with the index. Assign to replace it."""
        return json.loads(self._snapshot.metadata_json)

    @metadata.setter
    def metadata(self, value: Any) -> None:
        metadata_json = _encode_metadata(value)
        with self._update_lock:
            self._snapshot = replace(self._snapshot, metadata_json=metadata_json)

    def __len__(self) -> int:
        return self._snapshot.ids.live_count

    def __contains__(self, item_id: object) -> bool:
        return item_id in self._snapshot.ids.rows

    def __repr__(self) -> str:
        return (
            f"<Index of {len(self):,} × {self.dimension_count}, rerank={self.rerank}, metric={self.metric}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Support `copy` and process pools, which cannot copy the lock."""
        return _restore_index, (encode_snapshot(self._snapshot), self._device)


def _restore_index(tree: dict[str, Any], device: str | None) -> Index:
    return Index(decode_snapshot(tree), device)


def _encode_metadata(metadata: Any) -> str:
    try:
        return json.dumps(metadata, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"metadata is not a JSON value ({format_exception(error)}); "
            "use dictionaries, lists, strings, finite numbers, booleans and None"
        ) from error
