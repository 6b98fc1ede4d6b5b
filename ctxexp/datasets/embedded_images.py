"""Images that are embedded in Parquet, as Hugging Face's datasets store them."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from ctxexp.datasets.items import Items
from ctxexp.errors import InputError
from ctxexp.io import parquet
from ctxexp.io.archives import translate_parser_errors
from ctxexp.io.dialect import TableOptions
from ctxexp.io.formats import detect_changes
from ctxexp.io.images import ImageSource
from ctxexp.io.names import as_names
from ctxexp.utils.filesystem import write_atomically
from ctxexp.validation import as_labels

BATCH_ROW_COUNT = 256


def load_embedded_images(path: Path, image_directory: Path, options: TableOptions) -> Items:
    """Return the items of a Parquet file or directory, whose images are written to `image_directory`."""
    with detect_changes(path):
        images = [_store_image(content, image_directory) for content in _read_image_column(path)]
        with translate_parser_errors(path):
            table = parquet.read_parquet(path)
    name = table.find_role("name", None if options.has_side_files else options.name_column)
    label = table.find_role("label", None if options.has_side_files else options.label_column)
    origins = {
        role: f"column {table.get_title(column)}"
        for role, column in (("name", name), ("label", label))
        if column is not None
    }
    return Items(
        str(path),
        len(images),
        images=images,
        names=None if name is None else as_names(table.read_text(name), str(path), len(images)),
        labels=None if label is None else as_labels(table.read_text(label), str(path), len(images)),
        row_order=table.row_order,
        origins=origins | {"data": path.name},
    )


def _read_image_column(path: Path) -> Iterator[bytes]:
    with translate_parser_errors(path):
        dataset = parquet.open_parquet_dataset(path)
        titles = [
            field.name for field in dataset.schema if {"bytes", "path"} <= {*getattr(field.type, "names", ())}
        ]
        if len(titles) != 1 and "image" not in titles:
            raise InputError(
                f"{path}: has {len(titles)} image columns; expected one struct of bytes and path"
            )
        title = "image" if "image" in titles else titles[0]
        for batch in dataset.to_batches(columns=[title], batch_size=BATCH_ROW_COUNT, fragment_readahead=1):
            for cell in batch[title].to_pylist():
                if not cell or not isinstance(cell["bytes"], bytes):
                    raise InputError(f"{path}: a row has no image bytes; export it with the images embedded")
                yield cell["bytes"]


def _store_image(content: bytes, directory: Path) -> ImageSource:
    """A file is named by its hash, and rewritten only if it differs, so that its features stay cached."""
    digest = hashlib.sha256(content).hexdigest()[:32]
    path = directory / digest[:2] / digest
    if not path.is_file() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    return ImageSource(str(path.resolve()))
