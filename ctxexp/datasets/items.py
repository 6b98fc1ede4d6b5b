"""One set of items, the gallery or the queries, with its data and annotations."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ctxexp.datasets import PrecomputedInput
from ctxexp.errors import InputError, format_parameter
from ctxexp.io.dialect import TableOptions
from ctxexp.io.headings import ItemRole
from ctxexp.io.images import ImageSource
from ctxexp.io.labels import read_labels
from ctxexp.io.table import RowOrder
from ctxexp.validation import as_padded_lists, as_scored_lists


@dataclass(frozen=True)
class Items:
    """Every sequence and array has an entry per item. `row_ids` and `row_order` are as in `LoadedArray`."""

    source: str
    item_count: int
    names: Sequence[str] | None = None
    labels: np.ndarray | None = None
    cameras: np.ndarray | None = None
    images: Sequence[ImageSource] | None = None
    arrays: Sequence[PrecomputedInput] = ()
    row_ids: Sequence[str] | None = None
    row_order: RowOrder = "explicit"
    origins: dict[str, str] = field(default_factory=dict)
    """The source of each role ("data", "name", "label", "camera"), for the summary."""
    warnings: list[str] = field(default_factory=list)

    def add_annotations(
        self, labels_path: str | None, cameras_path: str | None, options: TableOptions
    ) -> Items:
        """Return the items with the labels and cameras of these files, which replace any in the data."""
        items = self
        paths: dict[ItemRole, str | None] = {"label": labels_path, "camera": cameras_path}
        for role, path in paths.items():
            if not path:
                continue
            result = read_labels(
                path, items.item_count, items.names, options, role, items.row_ids, items.row_order
            )
            origins: dict[str, str] = {
                role: f"{Path(path).name}, by {'key' if result.is_joined else 'position'}"
            }
            if role == "camera":
                items = replace(items, cameras=result.values)
            else:
                cameras = items.cameras if result.cameras is None else result.cameras
                items = replace(
                    items, names=items.names or result.names, labels=result.values, cameras=cameras
                )
                beside_labels = {"name": result.names, "camera": result.cameras}
                origins |= {
                    key: Path(path).name for key, values in beside_labels.items() if values is not None
                }
            items = replace(items, origins=items.origins | origins, warnings=items.warnings + result.warnings)
        return items

    def select_rows(self, rows: np.ndarray) -> Items:
        """Return the items at the distinct indices `rows`. Unnamed items keep their row numbers as names."""
        names, row_list = self.names or list(map(str, range(self.item_count))), rows.tolist()
        return replace(
            self,
            item_count=len(rows),
            names=[names[row] for row in row_list],
            labels=None if self.labels is None else self.labels[rows],
            cameras=None if self.cameras is None else self.cameras[rows],
            images=self.images and [self.images[row] for row in row_list],
            arrays=[_select_array_rows(array, rows) for array in self.arrays],
            row_ids=self.row_ids and [self.row_ids[row] for row in row_list],
        )

    def add_warning(self, message: str) -> Items:
        return replace(self, warnings=[*self.warnings, message])


def check_query_keys(queries: object, **keys: object) -> None:
    """Raise InputError if one of the `keys` that describe queries is set without `queries`."""
    for key, value in keys.items():
        if value and not queries:
            raise InputError(
                f"{format_parameter(f'dataset.{key}')} is set without {format_parameter('dataset.queries')}; "
                "set both or neither"
            )


def _select_array_rows(data: PrecomputedInput, rows: np.ndarray) -> PrecomputedInput:
    if data.kind != "lists":
        return replace(data, array=data.array[np.ix_(rows, rows) if data.kind == "distances" else rows])
    new_ids = np.full(len(data.array), -1, np.int32)
    new_ids[rows] = np.arange(len(rows))
    lists = new_ids[data.array[rows]]
    if data.distances is None:
        return replace(data, array=as_padded_lists(lists, data.name))
    lists, distances = as_scored_lists(lists, data.distances[rows], data.name)
    return replace(data, array=lists, distances=distances)
