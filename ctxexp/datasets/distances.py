"""`dataset=distances`: the distance or similarity of every pair, or of each item's neighbors."""

from functools import partial

from ctxexp.datasets import Dataset
from ctxexp.datasets.arrays import ArrayLoader
from ctxexp.datasets.assembly import build_dataset
from ctxexp.io.arrays import read_matrix
from ctxexp.io.dialect import DecimalMark, TableOptions
from ctxexp.parameters import File, Files


def load_distances(
    *,
    path: Files,
    similarities: bool = False,
    labels: File | None = None,
    names: File | None = None,
    cameras: File | None = None,
    name_column: int | str | None = None,
    label_column: int | str | None = None,
    header: bool | None = None,
    decimal: DecimalMark = "auto",
) -> Dataset:
    """Load dense matrices as distances, and kNN graphs as scored lists. The keywords are config keys."""
    options = TableOptions(header, decimal, name_column, label_column)
    loader = ArrayLoader("distances", partial(read_matrix, options=options), options, similarities)
    return build_dataset(loader.load(path, names, labels, cameras))
