"""Writers of the output files that a UDLF config requests."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ctxexp.space import Embeddings
from ctxexp.udlf import files
from ctxexp.udlf.config import Config
from ctxexp.udlf.job import EXPORT_PATH_KEYS
from ctxexp.udlf.pages import write_pages


def write_output_files(
    config: Config, names: Sequence[str], labels: np.ndarray | None, stages: Mapping[str, np.ndarray]
) -> None:
    """Write `stages["After"]` in the configured format. HTML pages also show `stages["Before"]`, if any."""
    stem, lists = config["OUTPUT_FILE_PATH"], stages["After"]
    file_format, subformat = config.get_file_format("OUTPUT").split()
    with config.annotate_errors("OUTPUT_FILE_PATH"):
        if file_format == "MATRIX":
            files.write_rank_matrix(Path(f"{stem}.txt"), lists, similarity=subformat == "SIM")
        for list_format, tokens in {"NUM": range(len(names)), "STR": names}.items():
            if subformat in (list_format, "ALL"):
                suffix = f"_{list_format.lower()}" if subformat == "ALL" else ""
                files.write_lists(Path(f"{stem}{suffix}.txt"), lists, tokens)
        if subformat in ("HTML", "ALL"):
            write_pages(
                config, names, labels, stages if config["OUTPUT_HTML_RK_BEFORE_AFTER"] else {"After": lists}
            )


def write_embeddings(config: Config, embeddings: Embeddings) -> None:
    """Write RFE's `embeddings`, a dense row for each item, and each item's component."""
    contents = _format_dense_rows(embeddings.matrix), embeddings.components.tolist()
    for key, lines in zip(EXPORT_PATH_KEYS, contents, strict=True):
        with config.annotate_errors(key):
            files.write_lines(Path(config[key]), lines)


def _format_dense_rows(matrix: Any) -> Iterator[str]:
    """Yield each row of a CSR `matrix` with its zeros, to 6 significant digits."""
    for start, stop in zip(matrix.indptr[:-1], matrix.indptr[1:], strict=True):
        cells = np.full(matrix.shape[1], "0 ", object)
        cells[matrix.indices[start:stop]] = [f"{value:g} " for value in matrix.data[start:stop].tolist()]
        yield "".join(cells.tolist())
