"""Readers of the input files that a UDLF config names."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from ctxexp.errors import InputError, format_truncated_list
from ctxexp.io import text
from ctxexp.io.arrays import read_matrix
from ctxexp.io.dialect import TableOptions, is_number
from ctxexp.io.ids import read_ids
from ctxexp.io.labels import read_classes
from ctxexp.io.names import as_names
from ctxexp.kernels.blocks import map_rows
from ctxexp.kernels.sorting import select_top_k, sort_block
from ctxexp.space import MatrixSpace, Ranking
from ctxexp.udlf.config import Config
from ctxexp.udlf.job import UdlfJob
from ctxexp.udlf.translate import FULL_LIST_METHODS
from ctxexp.utils.progress import logger
from ctxexp.validation import as_distances, as_lists

MIN_MATCHING_FRACTION = 0.8
"""The fraction of the sampled rows that must match a format for AUTO to choose it."""


def read_names(job: UdlfJob) -> list[str]:
    """Return the item names in INPUT_FILE_LIST, by id."""
    config, path = job.config, job.config["INPUT_FILE_LIST"]
    with config.annotate_errors("INPUT_FILE_LIST"):
        names = as_names([token for line in _iter_lines(path) for token in line.split()], path, None)
    if len(names) != job.item_count:
        raise config.make_error(
            "SIZE_DATASET", f"{path} contains {len(names):,} names; the two must be equal"
        )
    return names


def read_labels(config: Config, names: Sequence[str]) -> np.ndarray:
    """Return the class of each of `names`, from INPUT_FILE_CLASSES."""
    path = config["INPUT_FILE_CLASSES"]
    with config.annotate_errors("INPUT_FILE_CLASSES"):
        classes = read_classes(path)
        if missing := [name for name in names if name not in classes]:
            raise InputError(f"no class for {format_truncated_list(missing)}; add name:class for each")
    if unlisted_count := len(classes) - len(names):
        logger.info(
            f"{path}: {unlisted_count:,} names are not in the list file; "
            "unlike UDLF, ctxexp excludes them from the class sizes"
        )
    return np.array([classes[name] for name in names])


def read_rankings(job: UdlfJob, names: Sequence[str]) -> tuple[str, list[Ranking]]:
    """Return the format of the input files, such as "RK NUM", and the ranking of each file."""
    config, rankings = job.config, []
    input_format = config.get_file_format("INPUT")
    for key in job.input_keys:
        with config.annotate_errors(key):
            if input_format == "AUTO":
                input_format = _detect_format(config[key], job.item_count)
            if input_format.startswith("RK"):
                ranking = Ranking.of(_read_lists(job, config[key], names, by_name=input_format == "RK STR"))
            else:
                ranking = _read_matrix_ranking(job, config[key], names, input_format == "MATRIX SIM")
            rankings.append(ranking)
            if ranking.depth != rankings[0].depth:
                raise InputError(
                    f"its lists contain {ranking.depth} items; truncate all inputs to one length"
                )
    return input_format, rankings


def sort_distance_rows(distances: np.ndarray, depth: int) -> np.ndarray:
    """Return lists as UDLF's INSERTION sort makes them: ties by id, and the query swapped with the first."""

    def sort_rows(rows: np.ndarray) -> np.ndarray:
        ids = select_top_k(-distances[rows], depth)
        return sort_block(rows, ids, np.zeros(ids.shape, np.float32))

    return map_rows(sort_rows, len(distances), depth)


def _iter_lines(path: str) -> Iterator[str]:
    return (line for line in text.read_lines(path) if not line.isspace())


def _detect_format(path: str, item_count: int) -> str:
    """Lists start with their queries, and a matrix has its row minima or maxima on the diagonal."""
    lines = list(islice(_iter_lines(path), min(item_count, 200)))
    rows = [line.split() for line in lines[:20]]
    if not rows:
        raise InputError("the file is empty; write a line for each item")
    if not all(map(is_number, rows[0])):
        return "RK STR"
    starts_with_query = [line.split(None, 1)[0] == str(query) for query, line in enumerate(lines)]
    if np.mean(starts_with_query) >= MIN_MATCHING_FRACTION:
        return "RK NUM"
    if all(len(row) == item_count for row in rows):
        with suppress(ValueError):
            values = np.array(rows, np.float64)
            for matrix_type, extrema in {"DIST": values.min(axis=1), "SIM": values.max(axis=1)}.items():
                if np.mean(values.diagonal() == extrema) >= MIN_MATCHING_FRACTION:
                    return f"MATRIX {matrix_type}"
    raise InputError("its format cannot be detected; set INPUT_FILE_FORMAT to RK or MATRIX")


def _read_lists(job: UdlfJob, path: str, names: Sequence[str], by_name: bool) -> np.ndarray:
    """Parse only the first `job.depth` tokens of each line, since the files often contain all ranks."""
    file_depth = len(next(_iter_lines(path), "").split())
    if file_depth < (2 if job.method_name in FULL_LIST_METHODS else job.depth):
        raise InputError(
            f"its lists contain {file_depth} items, not {job.depth}; lower L, or use longer lists"
        )
    depth = min(file_depth, job.depth)
    lists = read_ids(path, depth, cut=True, names=names if by_name else None)
    if lists is None:
        raise InputError(_describe_invalid_lists(path, depth, names, by_name))
    if len(lists) != job.item_count:
        raise InputError(f"{len(lists):,} lists for {job.item_count:,} items; write a line for each item")
    return np.ascontiguousarray(as_lists(lists, path, names)[:, :depth])


def _describe_invalid_lists(path: str, depth: int, names: Sequence[str], by_name: bool) -> str:
    """Return the cause and the remedy for a file that does not parse as lists of `depth`."""
    valid_tokens = set(names if by_name else map(str, range(len(names))))
    expected = "in the list file" if by_name else f"an id from 0 to {len(names) - 1}"
    for list_number, line in enumerate(_iter_lines(path), 1):
        tokens = line.split(None, depth)[:depth]
        if len(tokens) < depth:
            return (
                f"list {list_number} contains {len(tokens)} items, not {depth}; lower L, or use longer lists"
            )
        if invalid := [token for token in tokens if token not in valid_tokens]:
            return f"{invalid[0]} in list {list_number} is not {expected}; check INPUT_RK_FORMAT"
    return "its items are not separated by spaces or tabs; use those separators"


def _read_matrix_ranking(job: UdlfJob, path: str, names: Sequence[str], is_similarity: bool) -> Ranking:
    values, item_count = np.asarray(read_matrix(path, TableOptions(header=False)).values), job.item_count
    if values.size != item_count**2:
        raise InputError(
            f"{values.size:,} values, not {item_count:,} × {item_count:,}; check the input format"
        )
    values = values.reshape(item_count, item_count)
    space = MatrixSpace(as_distances(values, path, is_similarity, names))
    lists = sort_distance_rows(space.matrix, job.depth)
    # As in UDLF, only the ranks of similarities are used, except in fusion.
    if job.method.needs != "distances" or (is_similarity and not job.is_fusion):
        return Ranking.of(lists)
    if not is_similarity:
        return Ranking(lists, space)
    if values.min() <= -1:
        raise InputError("fusion uses 1 / (1 + s) as the distance, so s must be above -1; shift the values")
    return Ranking(lists, MatrixSpace(1 / (1 + values.astype(np.float32))))
