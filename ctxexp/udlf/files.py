"""Writers of UDLF's text formats, and the text encoding of its files."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import split_rows
from ctxexp.space import RankSpace, Space
from ctxexp.udlf.translate import format_value
from ctxexp.utils.parallel import map_parallel

ENCODING_ERRORS = "surrogateescape"
"""UDLF treats text as bytes, so bytes that are not UTF-8, as in a Latin-1 path, pass through unchanged."""

WORD_SIZE = 8
"""The number of bytes that `_join_tokens` copies at once."""


def export_files(
    output_directory: Path,
    names: Sequence[str],
    labels: Iterable[object] | None,
    lists: np.ndarray,
    matrix: bool = False,
) -> list[Path]:
    """Write UDLF's input files for `lists`, of shape [item_count, depth], and return their paths.

    They are list.txt, classes.txt unless `labels` is None, and matrix.txt if `matrix`, else ranked_lists.txt.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    tokens = [escape_token(name) for name in names]
    paths = [write_lines(output_directory / "list.txt", tokens)]
    if labels is not None:
        entries = (f"{token}:{escape_token(label)}" for token, label in zip(tokens, labels, strict=True))
        paths.append(write_lines(output_directory / "classes.txt", entries))
    if matrix:
        return [*paths, write_rank_matrix(output_directory / "matrix.txt", lists)]
    return [*paths, write_lists(output_directory / "ranked_lists.txt", lists, range(len(names)))]


def escape_token(name: object) -> str:
    """Percent-encode whitespace, colons and control characters. `urllib.parse.unquote` is the inverse."""
    return re.sub(r"[\s:%\x00-\x1f]", lambda match: quote(match[0]), str(name))


def read_text(path: Path) -> str:
    """Return the text of a config or log file."""
    return path.read_text(encoding="utf-8-sig", errors=ENCODING_ERRORS)


def write_lines(path: Path, lines: Iterable[object]) -> Path:
    """Write `lines` with line feeds, and return `path`."""
    with path.open("w", encoding="utf-8", errors=ENCODING_ERRORS, newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def write_config(path: Path, values: Mapping[str, object]) -> Path:
    """Write a `KEY = value` line for each of `values`, and return `path`."""
    return write_lines(path, (f"{key} = {format_value(value)}" for key, value in values.items()))


def write_lists(path: Path, lists: np.ndarray, names: Iterable[object]) -> Path:
    """Write a line for each row of `lists`, with each id replaced by its entry in `names`."""
    return _write_tokens(path, lambda rows: lists[rows], lists.shape, names)


def write_rank_matrix(path: Path, lists: np.ndarray, similarity: bool = False) -> Path:
    """Write the n × n matrix of `lists`: the rank minus 1, or the depth for an unlisted item.

    With `similarity`, each value is the depth minus that distance.
    """
    item_count, depth = lists.shape
    space = RankSpace(lists)
    values = range(depth, -1, -1) if similarity else range(depth + 1)

    def compute_ranks(rows: np.ndarray) -> np.ndarray:
        return _compute_distance_rows(space, rows, item_count).astype(np.int32)

    return _write_tokens(path, compute_ranks, (item_count, item_count), values)


def write_distances(path: Path, space: Space, item_count: int) -> Path:
    """Write all distances in row-major order, one per line, with enough digits to restore the float32."""
    import pyarrow
    from pyarrow import csv

    with path.open("wb") as file:
        for rows in split_rows(item_count, item_count):
            column = pyarrow.table({"distance": _compute_distance_rows(space, rows, item_count).ravel()})
            csv.write_csv(column, file, csv.WriteOptions(include_header=False))
    return path


def _compute_distance_rows(space: Space, rows: np.ndarray, item_count: int) -> np.ndarray:
    return space.between(rows, np.tile(np.arange(item_count, dtype=np.int32), (len(rows), 1)))


def _write_tokens(
    path: Path,
    get_indices: Callable[[np.ndarray], np.ndarray],
    shape: tuple[int, ...],
    tokens: Iterable[object],
) -> Path:
    """Write the `tokens` that `get_indices(rows)` selects, each followed by a space, as UDLF does."""
    encoded = [f"{token} ".encode("utf-8", ENCODING_ERRORS) for token in tokens]
    lengths = np.array([len(token) for token in encoded], np.uint32)
    padded_length = -(-int(lengths.max()) // WORD_SIZE) * WORD_SIZE
    token_words = np.array(encoded, f"S{padded_length}").view(np.uint64).reshape(len(encoded), -1)

    def format_rows(rows: np.ndarray) -> np.ndarray:
        indices = np.ascontiguousarray(get_indices(rows), np.int32)
        buffer = np.empty(indices.size * padded_length + len(rows) + WORD_SIZE, np.uint8)
        unaligned_words = np.ndarray(len(buffer) - WORD_SIZE, np.uint64, buffer, strides=1)
        return buffer[: _join_tokens(indices, token_words, lengths, buffer, unaligned_words)]

    with path.open("wb") as file:
        for block in map_parallel(format_rows, split_rows(*shape)):
            file.write(block.data)
    return path


@kernel
def _join_tokens(
    indices: np.ndarray,
    token_words: np.ndarray,
    lengths: np.ndarray,
    buffer: np.ndarray,
    unaligned_words: np.ndarray,
) -> int:
    """Fill `buffer` with a line for each row of `indices`, and return the number of bytes.

    `unaligned_words[i]` aliases `buffer[i : i + 8]`. Each token overwrites the padding of the previous one.
    """
    offset = 0
    for row in indices:
        for index in row:
            for word_index in range(token_words.shape[1]):
                unaligned_words[offset + WORD_SIZE * word_index] = token_words[index, word_index]
            offset += lengths[index]
        buffer[offset] = 10  # line feed
        offset += 1
    return offset
