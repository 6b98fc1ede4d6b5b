"""neighbors.csv: the top of each query's list, by name."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from ctxexp.io.csv_writer import encode_rows, write_text
from ctxexp.kernels.blocks import split_rows
from ctxexp.kernels.ranks import find_positions
from ctxexp.pipeline.stages import Stage
from ctxexp.utils.parallel import map_parallel

HEADER = "query,rank,neighbor,baseline_rank,distance,score\n"


def write_neighbors(
    path: Path, names: Sequence[str], lists: np.ndarray, scores: np.ndarray, baseline: Stage
) -> None:
    """Write the ranks of `lists` [m, L] that have `scores` [m, k]. The queries are the last m `names`."""
    assert baseline.source
    space, depth, first_query = baseline.source.space, scores.shape[1], len(names) - len(lists)
    # Each name and rank is encoded once, and a whole block is formatted in one call.
    name_cells = np.array(list(encode_rows([name] for name in names)), object)
    rank_cells = np.array([*map(str, range(1, baseline.lists.shape[1] + 1)), ""], object)  # -1 is unlisted
    template = "".join(f"%s,{rank},%s,%s,%.6g,%.6g\n" for rank in range(1, depth + 1))

    def format_block(rows: np.ndarray) -> str:
        ids = lists[rows, :depth]
        fields = np.empty((len(rows), depth, 5), object)
        fields[..., 0] = name_cells[first_query + rows, None]
        fields[..., 1] = name_cells[ids]
        fields[..., 2] = rank_cells[find_positions(ids, baseline.lists[rows[0] : rows[-1] + 1], len(names))]
        fields[..., 3] = space.between(first_query + rows, ids)
        fields[..., 4] = scores[rows]
        return template * len(rows) % tuple(fields.ravel().tolist())

    write_text(path, chain([HEADER], map_parallel(format_block, split_rows(len(lists), 16 * depth))))
