"""CorrelationGraph's fusion: the product of the inputs' distances, each raised to a per-item exponent."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ctxexp.kernels.blocks import compute_locality_order, map_rows
from ctxexp.kernels.ranks import merge_lists
from ctxexp.kernels.sorting import sort_block
from ctxexp.rerank.common.distances import (
    DistanceReader,
    compute_distance_scale,
    make_distance_reader,
    read_listed_distances,
)
from ctxexp.space import Ranking, RankSpace, VectorSpace
from ctxexp.utils.parallel import limit_blas_threads

Fusion = Literal["auto", "udlf", "nearest"]


def fuse_distances(inputs: Sequence[Ranking], k: int, fusion: Fusion) -> tuple[DistanceReader, np.ndarray]:
    """Return a reader of D = Π(1 + max(D_f[q, j]^e(q), D_f[j, q]^e(j))), and the lists [n, L] sorted by D.

    1 − e(q) is the sum of the first `k` distances from q divided by the sum of the first L. `udlf` takes them
    in id order and `nearest` in list order. `auto` is `nearest` if an input has distances. With only ranks it
    uses e = 1 − k/L, the expected value of `udlf` over all item orders.
    """
    shape, order = inputs[0].lists.shape, compute_locality_order(inputs[0].lists)
    has_only_ranks = all(isinstance(ranking.space, RankSpace) for ranking in inputs)
    if fusion == "auto" and not has_only_ranks:
        fusion = "nearest"
    candidate_lists = [ranking.lists for ranking in inputs]

    def read_product(rows: np.ndarray, indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return np.prod([1 + reader(rows, indptr, indices) for reader in readers], axis=0, dtype=np.float64)

    def find_nearest(rows: np.ndarray) -> np.ndarray:
        ids, valid_mask = merge_lists(candidate_lists, rows)
        scores = np.where(valid_mask, -np.log(read_listed_distances(read_product, rows, ids)), -np.inf)
        return sort_block(rows, ids, scores, shape[1])

    with limit_blas_threads():
        damped_inputs = [_make_damped_reader(ranking, k, fusion, order) for ranking in inputs]
        exponents, readers = zip(*damped_inputs, strict=True)
        if fusion == "udlf" or not has_only_ranks:  # otherwise all items have the same exponent
            # The items of lowest exponent are close to all items, whether listed or not.
            hub_ids = np.argsort(sum(exponents), kind="stable")[: shape[1]].astype(np.int32)
            candidate_lists.append(np.broadcast_to(hub_ids, shape))
        return read_product, map_rows(find_nearest, order, shape[1])


def _make_damped_reader(
    ranking: Ranking, k: int, fusion: Fusion, order: np.ndarray
) -> tuple[np.ndarray, DistanceReader]:
    """Return the exponents e [n] of one input, and a reader of max(D[q, j]^e(q), D[j, q]^e(j))."""
    space, lists, read_forward = ranking.space, ranking.lists, make_distance_reader(ranking.space)
    read_reverse = None if isinstance(space, VectorSpace) else make_distance_reader(space, transposed=True)
    lowest_ids = np.broadcast_to(np.arange(ranking.depth, dtype=np.int32), lists.shape)
    summed_ids, scale = lowest_ids if fusion == "udlf" else lists, compute_distance_scale(ranking)

    def compute_exponents(rows: np.ndarray) -> np.ndarray:
        sums = read_listed_distances(read_forward, rows, summed_ids[rows]).cumsum(axis=1, dtype=np.float64)
        return 1 - sums[:, [k - 1]] / np.maximum(sums[:, -1:], np.finfo(np.float32).tiny)

    def read_damped(rows: np.ndarray, indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
        forward = scale * read_forward(rows, indptr, indices)
        reverse = scale * read_reverse(rows, indptr, indices) if read_reverse else forward
        if isinstance(space, RankSpace) and fusion != "udlf":
            # The maximum would tie all pairs that either list omits, so the other rank is added for those.
            forward = forward + reverse * (np.maximum(forward, reverse) == space.lists.shape[1])
        return np.maximum(
            forward ** np.repeat(exponents[rows], np.diff(indptr)), reverse ** exponents.take(indices)
        )

    if fusion == "auto":
        exponents = np.full(len(lists), 1 - k / ranking.depth, np.float32)
    else:
        exponents = map_rows(compute_exponents, order, 1, np.float32)[:, 0]
    return exponents, read_damped
