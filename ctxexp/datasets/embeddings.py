"""`dataset=embeddings`: a precomputed vector per item."""

from collections.abc import Callable
from dataclasses import replace

from ctxexp.datasets import Dataset
from ctxexp.datasets.arrays import ArrayLoader
from ctxexp.datasets.assembly import build_dataset
from ctxexp.datasets.items import Items, check_query_keys
from ctxexp.io.arrays import is_ann_benchmark, read_vectors
from ctxexp.io.dialect import DecimalMark, TableOptions
from ctxexp.io.formats import split_member
from ctxexp.io.roles import LoadedArray
from ctxexp.parameters import File, Files


def load_embeddings(
    *,
    path: Files,
    labels: File | None = None,
    names: File | None = None,
    cameras: File | None = None,
    queries: Files | None = None,
    query_labels: File | None = None,
    query_names: File | None = None,
    query_cameras: File | None = None,
    judgements: File | None = None,
    transpose: bool = False,
    name_column: int | str | None = None,
    label_column: int | str | None = None,
    columns: int | str | None = None,
    header: bool | None = None,
    decimal: DecimalMark = "auto",
) -> Dataset:
    """Load the vectors of a gallery and of any separate queries. The parameters are the config keys."""
    if isinstance(path, str) and is_ann_benchmark(path):
        if not queries:
            queries, judgements = f"{path}:test", judgements or (None if labels else f"{path}:neighbors")
        path = f"{path}:train"
    check_query_keys(queries, query_labels=query_labels, query_names=query_names, query_cameras=query_cameras)
    has_side_files = bool(labels or names)
    options = TableOptions(
        header, decimal, name_column, label_column, None if columns is None else str(columns), has_side_files
    )
    loader = ArrayLoader("vectors", _make_reader(options, transpose), options)
    gallery = loader.load(path, names, labels, cameras)
    if not queries:
        return build_dataset(gallery, None, judgements)
    query_items = loader.load(queries, query_names, query_labels, query_cameras)
    return build_dataset(gallery, _drop_gallery_annotations(query_items, gallery), judgements)


def _make_reader(options: TableOptions, transpose: bool) -> Callable[[str], LoadedArray]:
    """Return a reader that gives tables with the same headings the same order of columns."""
    column_orders: dict[frozenset[str], list[str]] = {}

    def read_file(path: str) -> LoadedArray:
        loaded = read_vectors(path, options, transpose)
        headings = [heading.casefold() for heading in loaded.headings]
        expected = column_orders.setdefault(frozenset(headings), headings)
        if expected == headings or len(set(headings)) < len(headings):
            return loaded
        return replace(loaded, values=loaded.values[:, [headings.index(heading) for heading in expected]])

    return read_file


def _drop_gallery_annotations(queries: Items, gallery: Items) -> Items:
    """If the two sets are different arrays of one file, its unqualified `labels` are the gallery's alone."""
    (query_file, query_member), (gallery_file, gallery_member) = map(
        split_member, (queries.source, gallery.source)
    )
    if query_file.resolve() != gallery_file.resolve() or query_member == gallery_member:
        return queries
    roles = [
        role
        for role, origin in queries.origins.items()
        if origin.startswith("array ") and origin == gallery.origins.get(role)
    ]
    origins = {role: origin for role, origin in queries.origins.items() if role not in roles}
    return replace(queries, origins=origins, **dict.fromkeys(f"{role}s" for role in roles))  # type: ignore[arg-type]
