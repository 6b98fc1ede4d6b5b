"""`dataset=rankings`: a ranked list per item, of ids or names, with or without scores."""

from dataclasses import replace

from ctxexp.datasets import Dataset
from ctxexp.datasets.arrays import ArrayLoader
from ctxexp.datasets.assembly import build_dataset
from ctxexp.errors import InputError, format_parameter
from ctxexp.io.dialect import TableOptions
from ctxexp.io.lists import Entries, read_lists, read_scores
from ctxexp.io.names import read_names
from ctxexp.io.roles import LoadedArray
from ctxexp.parameters import File, Files


def load_rankings(
    *,
    path: Files,
    scores: Files | None = None,
    similarities: bool | None = None,
    entries: Entries = "auto",
    labels: File | None = None,
    names: File | None = None,
    cameras: File | None = None,
    name_column: int | str | None = None,
    label_column: int | str | None = None,
    header: bool | None = None,
) -> Dataset:
    """Load ranked lists. The parameters are the config keys."""
    options = TableOptions(header, name_column=name_column, label_column=label_column)
    item_names = read_names(names, None, options.side_file_options) if names else None
    paths, score_paths = ([files] if isinstance(files, str) else files or [] for files in (path, scores))
    if score_paths and len(score_paths) != len(paths):
        raise InputError(
            f"{format_parameter('dataset.scores')} has {len(score_paths)} files and "
            f"{format_parameter('dataset.path')} has {len(paths)}; expected equal counts"
        )

    def read_file(file: str) -> LoadedArray:
        loaded = read_lists(file, item_names, entries, options, keep_row_order=bool(score_paths))
        if not score_paths:
            return loaded
        return replace(loaded, scores=read_scores(score_paths[paths.index(file)], options), similarities=None)

    return build_dataset(
        ArrayLoader("lists", read_file, options, similarities).load(paths, names, labels, cameras)
    )
