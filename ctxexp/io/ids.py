"""A fast parser for lines of ids or names between blanks, the format of the largest ranked lists."""

from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from ctxexp.io.text import read_lines
from ctxexp.kernels import kernel
from ctxexp.utils.parallel import map_parallel

BLOCK_LINE_COUNT = 32


def read_ids(
    path: str | Path, depth: int, cut: bool = False, names: Sequence[str] | None = None
) -> np.ndarray | None:
    """Return int32 ids [line_count, depth], or None unless each line has `depth` ids, or `depth` of `names`.

    With `cut`, the rest of each line is ignored.
    """
    lines = (line for line in read_lines(path) if not line.isspace())
    # Each block builds a hash table of all names, so it must contain many more entries than that.
    block_length = max(1, 16 * len(names) // depth) if names else BLOCK_LINE_COUNT
    parse_names = _make_name_parser(names, depth, cut) if names else None

    def parse_block(block: list[str]) -> np.ndarray | None:
        if parse_names:
            return parse_names(block)
        ids = np.empty((len(block), depth), np.int32)
        characters = np.frombuffer("".join([*block, "\n"]).encode(), np.uint8)
        return ids if _parse_ids(characters, ids, cut) else None

    id_buffer = bytearray()  # grows in place, where a concatenation would copy
    for block_ids in map_parallel(parse_block, iter(lambda: list(islice(lines, block_length)), [])):
        if block_ids is None:
            return None
        id_buffer += block_ids.data
    return np.frombuffer(id_buffer, np.int32).reshape(-1, depth) if id_buffer else None


def _make_name_parser(
    names: Sequence[str], depth: int, cut: bool
) -> Callable[[list[str]], np.ndarray | None]:
    import pyarrow
    from pyarrow import compute

    name_array = pyarrow.array(names, pyarrow.large_string())

    def parse_names(block: list[str]) -> np.ndarray | None:
        lines = pyarrow.array([line.strip() for line in block], pyarrow.large_string())
        tokens = compute.ascii_split_whitespace(lines, max_splits=depth)
        if not cut and compute.max(compute.list_value_length(tokens)).as_py() > depth:
            return None
        ids = compute.index_in(
            compute.list_slice(tokens, 0, depth).flatten() if cut else tokens.flatten(), name_array
        )
        return None if ids.null_count or len(ids) != len(block) * depth else ids.to_numpy().reshape(-1, depth)

    return parse_names


@kernel
def _parse_ids(characters: np.ndarray, ids: np.ndarray, cut: bool) -> bool:
    """Fill `ids` and return whether the text is valid. `characters` has a line feed after each row."""
    blank, tab, line_feed, zero = 32, 9, 10, 48
    offset, one = np.uint64(0), np.uint64(1)
    for row in ids:
        for column in range(len(row)):
            while characters[offset] == blank or characters[offset] == tab:
                offset += one
            start, value = offset, 0
            while np.uint8(characters[offset] - zero) < 10:
                value = 10 * value + characters[offset] - zero
                offset += one
            if offset == start or offset - start > 9 or characters[offset] > blank:
                return False
            row[column] = value
        while characters[offset] != line_feed:
            if not cut and characters[offset] != blank and characters[offset] != tab:
                return False
            offset += one
        offset += one
    return True
