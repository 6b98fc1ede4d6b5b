"""Validation of users' arrays, whether they come from a file or from Python.

In every function, `source` is the file or argument that an error names, and `names` are the item names
that it uses instead of row numbers. No function modifies its input.
"""

from ctxexp.validation.conversion import check_available_memory, is_sparse
from ctxexp.validation.distances import as_distances, check_matrix_size
from ctxexp.validation.labels import as_labels, normalize_label
from ctxexp.validation.lists import as_lists, as_query_lists
from ctxexp.validation.scored_lists import as_padded_lists, as_scored_lists
from ctxexp.validation.vectors import as_bit_vectors, as_vectors, check_nonzero_rows, find_identical_rows

__all__ = [
    "as_bit_vectors",
    "as_distances",
    "as_labels",
    "as_lists",
    "as_padded_lists",
    "as_query_lists",
    "as_scored_lists",
    "as_vectors",
    "check_available_memory",
    "check_matrix_size",
    "check_nonzero_rows",
    "find_identical_rows",
    "is_sparse",
    "normalize_label",
]
