"""Parsing of Parquet files and directories, with pyarrow."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ctxexp.errors import InputError
from ctxexp.io.matching import get_natural_sort_key
from ctxexp.io.table import RowOrder, Table, make_object_column
from ctxexp.validation import check_available_memory

SUFFIXES = (".parquet", ".pq")


def list_parquet_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else its Parquet files at any depth, with part-2 before part-10."""
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in path.rglob("*")
        if file.suffix.lower() in SUFFIXES
        and file.is_file()
        and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
    ]
    return sorted(files, key=lambda file: get_natural_sort_key(str(file)))


def open_parquet_dataset(path: Path) -> Any:
    """Return a pyarrow dataset in which directories such as `label=cat` are columns."""
    from pyarrow import dataset

    if not (files := list_parquet_files(path)):
        raise InputError(f"{path}: is a directory without Parquet files; expected a file")
    partitioning = {"partitioning": "hive", "partition_base_dir": str(path)} if path.is_dir() else {}
    return dataset.dataset(list(map(str, files)), format="parquet", **partitioning)


def read_parquet(path: Path) -> Table:
    """Return the table with its structs flattened, and without the bytes of embedded images."""
    from pyarrow import compute

    dataset = open_parquet_dataset(path)
    check_available_memory([sum(Path(file).stat().st_size for file in dataset.files)], str(path), 1)
    indexes = json.loads((dataset.schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
    fields = sorted(_list_leaf_fields(dataset.schema), key=lambda field: field[0] not in indexes)
    table = dataset.to_table({".".join(field): compute.field(*field) for field in fields})
    header, columns = [], []
    for index in indexes:  # pandas stores a RangeIndex as metadata only
        if isinstance(index, dict) and len(dataset.files) == 1:
            row_ids = range(index["start"], index["stop"], index["step"])
            if len(row_ids) == len(table) and (index["name"] or row_ids != range(len(table))):
                header.append(str(index["name"] or ""))
                columns.append(np.array(row_ids))
    for title, values in zip(table.column_names, table.columns, strict=True):
        # Hugging Face leaves an embedded image's path null, or reduces it to a base name that may repeat.
        if title.endswith(".path") and len({*values.to_pylist()} - {None}) < len(values):
            header.append(title.removesuffix(".path") + " without names")
            columns.append(np.full(len(values), None))
        else:
            header.append("" if title.startswith("__index_level_") else title)
            columns.append(_convert_column(values))
    is_partitioned = path.is_dir() and any(
        "=" in str(Path(file).parent.relative_to(path)) for file in dataset.files
    )
    row_order: RowOrder = "arbitrary" if is_partitioned else "explicit"
    return Table(str(path), header, columns, row_order)


def _list_leaf_fields(fields: Any, parents: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    from pyarrow import types

    for field in fields:
        if types.is_struct(field.type):
            yield from _list_leaf_fields(field.type, (*parents, field.name))
        elif not (parents and field.name == "bytes"):
            yield *parents, field.name


def _convert_column(values: Any) -> np.ndarray:
    from pyarrow import compute, types

    def is_number_type(data_type: Any) -> bool:
        return types.is_floating(data_type) or types.is_integer(data_type)

    if is_number_type(values.type):
        return values.to_numpy()
    values = values.combine_chunks().storage if hasattr(values.type, "storage_type") else values  # tensors
    is_list = hasattr(values.type, "value_field") and is_number_type(values.type.value_type)
    if is_list and not values.null_count and len(compute.unique(compute.list_value_length(values))) == 1:
        return _get_writable_array(compute.list_flatten(values)).reshape(len(values), -1)
    return make_object_column(values.to_pylist())


def _get_writable_array(values: Any) -> np.ndarray:
    """Return numbers as an array that the kernels accept, without a copy if they are in one buffer."""
    chunks = getattr(values, "chunks", [values])
    if (
        len(chunks) > 1
        or values.null_count
        or not (buffer := chunks[0].buffers()[1])
        or not buffer.is_mutable
    ):
        return np.require(values.to_numpy(zero_copy_only=False), requirements="W")
    dtype = chunks[0].to_numpy().dtype
    return np.frombuffer(buffer, dtype, len(values), chunks[0].offset * dtype.itemsize)
