"""Re-ranking with k-reciprocal encoding.

Zhong, Zheng, Cao and Li, CVPR 2017, arXiv:1701.08398.
"""

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import compute_locality_order
from ctxexp.kernels.candidates import collect_candidates
from ctxexp.kernels.graphs import expand_reciprocal_neighbors, fill_pattern, normalize_rows_l1
from ctxexp.kernels.product import Product
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import ScoredLists
from ctxexp.kernels.sparse import CsrArrays, build_knn_graph, get_csr_arrays, transpose_csr
from ctxexp.parameters import Fraction, Others, Top
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.base_scores import (
    estimate_relative_distance_bytes,
    make_relative_distance,
    sort_by_blended_score,
)
from ctxexp.rerank.common.graph_memory import compute_array_bytes, estimate_peak
from ctxexp.rerank.common.sparsity import estimate_union_size
from ctxexp.rerank.method import method
from ctxexp.space import Ranking


def estimate_memory(size: ProblemSize, *, k: int, k2: int, lam: float) -> float:
    """Return the peak bytes of `kreciprocal`."""
    # The reciprocal sets, the encodings and their transpose, and the result.
    width = 2 * k + 4 * estimate_union_size(size, k, k2) + 2 * size.depth
    return estimate_peak(size, estimate_relative_distance_bytes(size) + compute_array_bytes(size, width))


@method(title="k-reciprocal", needs="distances", memory=estimate_memory)
def kreciprocal(ranking: Ranking, *, k: Others = 20, k2: Top = 6, lam: Fraction = 0.3) -> ScoredLists:
    """Compare items by the Jaccard similarity of their weighted sets of reciprocal nearest neighbors.

    Args:
        k: Number of nearest neighbors, excluding the query, among which reciprocal neighbors are sought.
        k2: Number of top ranks, including the query, over which the sets are averaged. 1 disables averaging.
        lam: Weight of the input distance in the score.

    Scores:
        (1 − lam)·(Jaccard similarity) − lam·D, where D is the squared input distance divided by the query's
        largest one. This is 1 − lam minus the paper's distance, so it lies between about −lam and 1 − lam.
    """
    lists, item_count, order = ranking.lists, len(ranking.lists), compute_locality_order(ranking.lists)
    compute_distances = make_relative_distance(ranking.space)
    reciprocal = expand_reciprocal_neighbors(lists, k, round(k / 2) + 1, order)
    encodings = normalize_rows_l1(
        fill_pattern(reciprocal, lambda rows, ids: np.exp(-compute_distances(rows, ids)), order)
    )
    encodings = Product(build_knn_graph(lists, np.full(k2, 1 / k2)), encodings).to_csr(order)
    matrices = get_csr_arrays(encodings), get_csr_arrays(transpose_csr(encodings))

    def find_jaccard_candidates(rows: np.ndarray, listed_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        row_buffer = get_scratch_buffer("row", item_count, np.float32)
        touched_ids = get_scratch_buffer("touched", item_count + 1, np.uint32)
        ids, overlaps = _compute_intersections(*matrices, rows, listed_ids, row_buffer, touched_ids)
        return ids, np.divide(overlaps, 2 - overlaps, out=overlaps, where=overlaps > 0)

    return sort_by_blended_score(
        lists, find_jaccard_candidates, lambda rows, ids: -compute_distances(rows, ids), lam
    )


@kernel
def _compute_intersections(
    encodings: CsrArrays,
    postings: CsrArrays,
    rows: np.ndarray,
    listed_ids: np.ndarray,
    row_buffer: np.ndarray,
    touched_ids: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row q's candidates j and Σᵢ min(V[q, i], V[j, i]). `encodings` is V, and `postings` Vᵀ."""
    shape = len(rows), 2 * listed_ids.shape[1]
    ids, overlaps, width = np.empty(shape, np.int32), np.empty(shape, np.float32), 0
    indptr, indices, data = postings
    for i in range(len(rows)):
        touched_count = np.uint64(0)
        for p in range(encodings[0][rows[i]], encodings[0][rows[i] + 1]):
            column, weight = encodings[1][p], encodings[2][p]
            for posting in range(np.uint64(indptr[column]), np.uint64(indptr[column + 1])):
                j = indices[posting]
                touched_ids[touched_count] = j
                touched_count += np.uint64(row_buffer[j] == 0)
                row_buffer[j] += min(weight, data[posting])
        length = collect_candidates(
            row_buffer, touched_ids[:touched_count], listed_ids[i], ids[i], overlaps[i]
        )
        width = max(width, length)
    return ids[:, :width], overlaps[:, :width]
