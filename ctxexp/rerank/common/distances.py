"""Distance readers for a ranking's space, and the initial distance matrix of an iterative method."""

from collections.abc import Callable, Sequence
from operator import itemgetter

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import map_rows, split_rows
from ctxexp.kernels.distance_matrix import (
    DenseDistanceMatrix,
    DistanceMatrix,
    SparseDistanceMatrix,
    stack_rows,
)
from ctxexp.kernels.ranks import make_ranks
from ctxexp.kernels.scratch import get_filled_buffer
from ctxexp.kernels.sparse import CsrArrays, build_knn_graph, get_csr_arrays, transpose_csr
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.gemm_distances import MIN_DIMENSION_COUNT, GemmDistances, supports_gemm
from ctxexp.space import ListedSpace, MatrixSpace, Ranking, RankSpace, Space, VectorSpace
from ctxexp.utils.parallel import limit_blas_threads, map_parallel, run_parallel

MAX_DENSE_RATIO = 8
"""Up to this ratio of item count to depth, a dense matrix is about as small as the sparse one."""

MIN_DISTANCE_RANGE = 2.0**-8
"""If all listed distances are smaller, 1 + D keeps fewer than 16 bits of them in float32."""

GEMM_ROW_COUNT = 160
"""Rows per matrix product. In a large collection, larger blocks have too few columns in common."""

DistanceReader = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Maps `rows`, `indptr` and `indices` to the distances from rows[i] to indices[indptr[i] : indptr[i + 1]]."""

FusionFunction = Callable[[list[np.ndarray]], np.ndarray]
"""Maps one array of distances per input, all of the same pairs, to their fused distances."""


def should_use_dense_matrix(item_count: int, depth: int) -> bool:
    """Return whether `build_initial_distances` stores all pairs."""
    return item_count <= MAX_DENSE_RATIO * depth


def estimate_matrix_bytes(size: ProblemSize, entries_per_row: float) -> float:
    """Return the bytes of a `DistanceMatrix` that has `entries_per_row` if it is sparse."""
    if should_use_dense_matrix(size.item_count, size.depth):
        return 4 * size.item_count**2
    return 8 * size.item_count * min(entries_per_row, size.item_count)


def estimate_reader_bytes(size: ProblemSize) -> float:
    """Return the bytes of one `make_distance_reader`: the centered vectors, if it uses matrix products."""
    return 4 * size.item_count * size.dimension_count * (size.dimension_count >= MIN_DIMENSION_COUNT)


def build_initial_distances(
    inputs: Sequence[Ranking],
    fuse_distances: FusionFunction | None = None,
    build_extra_pairs: Callable[[], csr_array] | None = None,
) -> DistanceMatrix:
    """Return the distance matrix of one input, or the fused matrix of several.

    A sparse result stores the listed pairs, and its fill value is the largest distance among them.

    Args:
        inputs: Rankings of equal shape [n, L].
        fuse_distances: Required for more than one input.
        build_extra_pairs: Returns the pattern [n, n] of further pairs that a sparse result must store.
    """
    spaces, (item_count, depth) = [ranking.space for ranking in inputs], inputs[0].lists.shape
    if should_use_dense_matrix(item_count, depth):
        matrices = [_compute_dense_distances(space, item_count) for space in spaces]
        if fuse_distances:
            blocks = split_rows(item_count, item_count)
            run_parallel(lambda rows: _fuse_rows(matrices, rows, fuse_distances), blocks)
        return DenseDistanceMatrix(matrices[0])

    reduce_inputs = fuse_distances or itemgetter(0)
    readers = [make_distance_reader(space) for space in spaces]
    has_only_ranks = all(isinstance(space, RankSpace) for space in spaces)
    extra_patterns = [build_extra_pairs()] if build_extra_pairs and not has_only_ranks else []

    def compute_block(rows: np.ndarray) -> CsrArrays:
        listed = [build_knn_graph(ranking.lists[rows], np.ones(depth), item_count) for ranking in inputs]
        pattern = sum(listed[1:] + [pairs[rows] for pairs in extra_patterns], listed[0])
        if fuse_distances:  # fused lists break ties by id, as those of a dense matrix do
            pattern.sort_indices()
        indptr, indices, _ = get_csr_arrays(pattern)
        return indptr, indices, reduce_inputs([reader(rows, indptr, indices) for reader in readers])

    with limit_blas_threads():
        matrix = stack_rows(map_parallel(compute_block, split_rows(item_count, depth)), item_count)
    max_listed = reduce_inputs([_compute_max_listed_distance(ranking) for ranking in inputs])[0]
    return SparseDistanceMatrix(matrix, max(matrix.data.max(), max_listed))


def make_distance_reader(space: Space, transposed: bool = False) -> DistanceReader:
    """Return a reader of the float32 distances D of `space`, or of Dᵀ if `transposed`.

    It is fastest on a block of neighboring rows. The caller must limit BLAS to one thread.
    """
    if isinstance(space, RankSpace):
        return _make_rank_reader(np.ascontiguousarray(space.lists), transposed)
    if isinstance(space, ListedSpace):
        return _make_listed_reader(space, transposed)
    source = MatrixSpace(space.matrix.T) if transposed and isinstance(space, MatrixSpace) else space

    def read_pairwise(rows: np.ndarray, indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
        distances = source.between(np.repeat(rows, np.diff(indptr)), indices.view(np.int32)[:, None])
        return distances[:, 0].astype(np.float32, copy=False)

    if not (isinstance(space, VectorSpace) and supports_gemm(space)):
        return read_pairwise
    gemm = GemmDistances(space)

    def read_with_gemm(rows: np.ndarray, indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
        distances = np.empty(len(indices), np.float32)
        for start in range(0, len(rows), GEMM_ROW_COUNT):
            offsets = indptr[start : start + GEMM_ROW_COUNT + 1]
            entries = slice(offsets[0], offsets[-1])
            block = rows[start : start + GEMM_ROW_COUNT], offsets - offsets[0], indices[entries]
            block_distances = gemm.compute_entries(*block)
            distances[entries] = read_pairwise(*block) if block_distances is None else block_distances
        return distances

    return read_with_gemm


def compute_distance_scale(ranking: Ranking) -> np.float32:
    """Return the factor for the distances D of `ranking` in a formula that contains 1 + D.

    It is 1, except below `MIN_DISTANCE_RANGE`, where it maps the largest listed distance to 1.
    """
    maximum = _compute_max_listed_distance(ranking)[0]
    return np.float32(1 / maximum if np.finfo(np.float32).tiny < maximum < MIN_DISTANCE_RANGE else 1)


def to_csr_pattern(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `indptr` [m + 1] and uint32 `indices` [m·w] of 32-bit `ids` [m, w]."""
    return ids.shape[1] * np.arange(len(ids) + 1), ids.ravel().view(np.uint32)


def read_listed_distances(reader: DistanceReader, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return the distances [m, w] from rows[i] to each of ids[i]."""
    return reader(rows, *to_csr_pattern(ids)).reshape(ids.shape)


def _make_rank_reader(lists: np.ndarray, transposed: bool) -> DistanceReader:
    item_count, depth = lists.shape
    if transposed:
        reverse_ranks = transpose_csr(build_knn_graph(lists, make_ranks(depth) - 1))
        return SparseDistanceMatrix(reverse_ranks, depth).read_entries
    return lambda rows, indptr, indices: _read_ranks(
        lists, rows, indptr, indices, get_filled_buffer("rank", item_count, np.float32(depth))
    )


def _make_listed_reader(space: ListedSpace, transposed: bool) -> DistanceReader:
    """Return the values of `space.between`, which would scan a whole list for each pair."""
    graph, last_distances = build_knn_graph(space.lists, space.distances), space.distances[:, -1].copy()
    listed = SparseDistanceMatrix(transpose_csr(graph) if transposed else graph, np.inf)

    def read_listed(rows: np.ndarray, indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
        distances = listed.read_entries(rows, indptr, indices)
        bounds = np.maximum(np.repeat(last_distances[rows], np.diff(indptr)), last_distances[indices])
        return np.where(distances == np.inf, bounds, distances)

    return read_listed


def _compute_max_listed_distance(ranking: Ranking) -> np.ndarray:
    """Return, as an array [1], the largest distance from a query to the last item of its list."""
    if isinstance(ranking.space, RankSpace):
        return np.array([ranking.space.lists.shape[1]], np.float32)
    return ranking.space.between(ranking.lists[:, 0].copy(), ranking.lists[:, -1:]).max(axis=0)


def _fuse_rows(matrices: list[np.ndarray], rows: np.ndarray, fuse_distances: FusionFunction) -> None:
    """Overwrite `rows` of the first matrix with their fused values."""
    matrices[0][rows] = fuse_distances([matrix[rows] for matrix in matrices])


def _compute_dense_distances(space: Space, item_count: int) -> np.ndarray:
    if isinstance(space, MatrixSpace):
        return np.array(space.matrix, np.float32, order="C")
    if isinstance(space, RankSpace):
        matrix, lists = np.empty((item_count, item_count), np.float32), np.ascontiguousarray(space.lists)
        run_parallel(lambda rows: _scatter_ranks(lists, rows, matrix), split_rows(item_count, item_count))
        return matrix
    if isinstance(space, VectorSpace) and supports_gemm(space):
        return GemmDistances(space).compute_matrix()
    all_ids = np.arange(item_count, dtype=np.int32)
    return map_rows(
        lambda rows: space.between(rows, np.tile(all_ids, (len(rows), 1))), item_count, item_count, np.float32
    )


@kernel
def _read_ranks(
    lists: np.ndarray, rows: np.ndarray, indptr: np.ndarray, indices: np.ndarray, row_buffer: np.ndarray
) -> np.ndarray:
    """Read zero-based ranks. `row_buffer` is filled with the depth before and after the call."""
    ranks, depth = np.empty(len(indices), np.float32), lists.shape[1]
    for i in range(len(rows)):
        listed_ids = lists[rows[i]].view(np.uint32)
        for r in range(depth):
            row_buffer[listed_ids[r]] = r
        for p in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            ranks[p] = row_buffer[indices[p]]
        for j in listed_ids:
            row_buffer[j] = depth
    return ranks


@kernel
def _scatter_ranks(lists: np.ndarray, rows: np.ndarray, matrix: np.ndarray) -> None:
    """Write zero-based ranks to `rows` of `matrix`, and the depth for unlisted items."""
    depth = lists.shape[1]
    for q in rows:
        for j in range(len(matrix) if depth < len(matrix) else 0):
            matrix[q, j] = depth
        for r in range(depth):
            matrix[q, np.uint32(lists[q, r])] = r
