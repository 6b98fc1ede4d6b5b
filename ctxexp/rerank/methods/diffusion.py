"""Offline diffusion.

Yang, Hinami, Matsui, Ly and Satoh, AAAI 2019, arXiv:1811.10907.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import compute_locality_order, map_rows
from ctxexp.kernels.candidates import sort_behind_query_with_scores
from ctxexp.kernels.dots import compute_dots, compute_listed_dots
from ctxexp.kernels.graphs import build_pruned_knn_graph, is_mutual, normalize_rows_l2, normalize_symmetric
from ctxexp.kernels.product import Product
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import ScoredLists, argsort_descending, map_scored_rows
from ctxexp.kernels.sparse import CsrArrays, build_knn_graph, get_csr_arrays, transpose_csr
from ctxexp.neighbors.scaling import normalize_l2
from ctxexp.parameters import Exponent, Neighbours, Range, Top
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.base_scores import get_unit_vectors
from ctxexp.rerank.method import method
from ctxexp.rerank.models import get_gallery, get_queries, prepend_gallery
from ctxexp.space import Ranking

MAX_ITERATIONS = 20
TOLERANCE = 1e-6
"""The conjugate gradient method stops at this norm of the residual."""


@dataclass(frozen=True)
class DiffusionModel:
    """The gallery's graph, on which a query's nearest items are diffused. It implements `Reranker`."""

    vectors: np.ndarray
    """Unit vectors [n, d]."""
    lists: np.ndarray
    graph: CsrArrays
    """alpha times the normalized affinities."""
    gamma: float
    query_k: int

    @staticmethod
    def fit(gallery: Ranking, *, k: int, gamma: float, alpha: float, query_k: int) -> DiffusionModel:
        """Build the graph of reciprocal top-`k` neighbors."""
        vectors, lists = get_unit_vectors(gallery), gallery.lists
        cosines = compute_listed_dots(vectors, lists[:, :k].copy())
        affinities = is_mutual(lists, k) * np.clip(cosines, 0, 1) ** gamma
        affinities[:, 0] = 0
        graph = get_csr_arrays(alpha * normalize_symmetric(build_pruned_knn_graph(lists, affinities)))
        return DiffusionModel(vectors, lists, graph, gamma, query_k)

    def rerank_lists(self, queries: np.ndarray, lists: np.ndarray) -> ScoredLists:
        nearest_ids = lists[:, : self.query_k]
        seed_ids, seed_indices = np.unique(nearest_ids, return_inverse=True)
        weights = np.clip(compute_dots(normalize_l2(queries), self.vectors, nearest_ids), 0, 1) ** self.gamma
        sums = Product(
            build_knn_graph(seed_indices, weights, len(seed_ids)),
            _diffuse_items(self.graph, self.lists[seed_ids], len(seed_ids)),
        )
        return map_scored_rows(lambda rows: _sort_queries(sums, lists, rows), *lists.shape)


def estimate_memory(size: ProblemSize, *, k: int, **_: object) -> float:
    """Return the peak bytes: the diffusion vectors by row and by column, the result, and the graph."""
    row_bytes = 26 * size.depth + 4 * size.dimension_count + 16 * k
    return size.item_count * row_bytes + size.thread_count * 1e7


@method(title="Diffusion", needs="vectors", independent=True, memory=estimate_memory, fit=DiffusionModel.fit)
def diffusion(
    ranking: Ranking,
    *,
    k: Neighbours = 50,
    gamma: Exponent = 3.0,
    alpha: Annotated[float, Range(0, 0.9999)] = 0.99,
    query_k: Top = 10,
) -> ScoredLists:
    """Diffuse each item over its list, along the graph of reciprocal neighbors, and compare the results.

    A separate query is not in the graph: it takes a weighted sum of its nearest items' diffusion vectors.

    Args:
        k: Two items are linked if each is among the other's first k.
        gamma: The weight of an edge is the cosine of its ends to this power.
        alpha: The probability that the random walk continues.
        query_k: The number of nearest items whose diffusion vectors a separate query sums.

    Scores:
        The cosine between the two diffusion vectors. For a separate query, the item's entry in its sum.
    """
    model = DiffusionModel.fit(get_gallery(ranking), k=k, gamma=gamma, alpha=alpha, query_k=query_k)
    lists = model.lists
    if ranking.queries:
        return prepend_gallery(lists, model.rerank_lists(*get_queries(ranking)))
    diffused = normalize_rows_l2(_diffuse_items(model.graph, lists, compute_locality_order(lists)))
    return sort_behind_query_with_scores(lists, Product(diffused, transpose_csr(diffused)).find_candidates)


def _diffuse_items(graph: CsrArrays, lists: np.ndarray, rows: int | np.ndarray) -> csr_array:
    """Return the paper's matrix C, with one diffusion vector for each row of `lists`."""
    item_count = len(graph[0]) - 1

    def solve_block(block: np.ndarray) -> np.ndarray:
        return _solve_truncated_systems(
            graph, lists[block], get_scratch_buffer("slot", item_count, np.uint32)
        )

    return build_pruned_knn_graph(lists, map_rows(solve_block, rows, lists.shape[1], np.float32), item_count)


def _sort_queries(sums: Product, lists: np.ndarray, rows: np.ndarray) -> ScoredLists:
    """Sort one row at a time, since the summation order of a `Product` depends on the other rows."""
    result = ScoredLists(lists[rows], np.empty((len(rows), lists.shape[1]), np.float32))
    for i, row in enumerate(rows[:, None]):
        ids, scores = sums.find_candidates(row, lists[row])
        columns = argsort_descending(scores)[0, : lists.shape[1]]
        result.lists[i], result.scores[i] = ids[0, columns], scores[0, columns]
    return result


@kernel
def _solve_truncated_systems(graph: CsrArrays, lists: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """For each list J, solve (I − graph[J, J])·c = (1, 0, …, 0) for c."""
    indptr, indices, data = graph
    result, depth = np.empty(lists.shape, np.float32), lists.shape[1]
    capacity = 1 + depth * np.diff(indptr).max()
    local_indptr = np.zeros(depth + 1, np.uint64)
    local_indices, local_data = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
    for i in range(len(lists)):
        for r in range(depth):
            slots[lists[i, r]] = r + 1
        edge_count = np.uint64(0)
        for r in range(depth):
            for p in range(np.uint64(indptr[lists[i, r]]), np.uint64(indptr[lists[i, r] + 1])):
                rank = slots[indices[p]]
                local_indices[edge_count], local_data[edge_count] = rank - 1, data[p]
                edge_count += np.uint64(rank > 0)
            local_indptr[r + 1] = edge_count
        for j in lists[i]:
            slots[j] = 0
        _run_conjugate_gradient(local_indptr, local_indices, local_data, result[i])
    return result


@kernel
def _run_conjugate_gradient(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, out: np.ndarray
) -> None:
    """Write the solution of (I − A)·c = (1, 0, …, 0) to `out`, for the CSR matrix A."""
    row_count = len(out)
    solution, residual = np.zeros(row_count), np.zeros(row_count)
    direction, product = np.zeros(row_count), np.zeros(row_count)
    residual[0] = direction[0] = error = 1.0
    for _ in range(MAX_ITERATIONS):
        curvature = 0.0
        for r in range(row_count):
            total = direction[r]
            for p in range(indptr[r], indptr[r + 1]):
                total -= data[p] * direction[indices[p]]
            product[r] = total
            curvature += total * direction[r]
        step_size, previous_error, error = error / curvature, error, 0.0
        for r in range(row_count):
            solution[r] += step_size * direction[r]
            residual[r] -= step_size * product[r]
            error += residual[r] ** 2
        if error < TOLERANCE**2:
            break
        for r in range(row_count):
            direction[r] = residual[r] + error / previous_error * direction[r]
    for r in range(row_count):
        out[r] = solution[r]
