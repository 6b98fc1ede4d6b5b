"""ContextRR: contextual re-ranking, from images of the distances between two items' neighbors.

Pedronette and Torres, Exploiting contextual information for image re-ranking, CIARP 2010, pp. 541–548.
"""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels import kernel
from ctxexp.kernels.bits import count_trailing_zeros
from ctxexp.kernels.blocks import compute_locality_order
from ctxexp.kernels.distance_matrix import DistanceMatrix
from ctxexp.kernels.product import Product
from ctxexp.kernels.ranks import make_ranks
from ctxexp.kernels.scratch import get_filled_buffer
from ctxexp.kernels.sorting import ScoredLists
from ctxexp.kernels.sparse import CsrArrays, build_knn_graph, transpose_csr
from ctxexp.parameters import Count, Iterations, Neighbours, WithinDepth
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.common.distances import (
    build_initial_distances,
    estimate_matrix_bytes,
    estimate_reader_bytes,
    should_use_dense_matrix,
)
from ctxexp.rerank.common.graph_memory import compute_array_bytes, estimate_peak
from ctxexp.rerank.common.sparsity import SYMMETRIC_FACTOR, estimate_union_size
from ctxexp.rerank.method import Udlf, method
from ctxexp.rerank.methods.contextrr.images import WORD_BITS, ContextImages, filter_context_images
from ctxexp.space import Ranking

SORTED_DEPTH_FACTOR = 4
"""Iterations sort this multiple of the ranks that the images use. Later ranks only break ties."""


def estimate_memory(size: ProblemSize, *, k: int, side: int, iterations: int) -> float:
    """Return the peak bytes of `contextrr`."""
    pixel_entries = estimate_union_size(size, side, k * side)
    entries = SYMMETRIC_FACTOR * (max(pixel_entries, size.depth) + min(pixel_entries, size.depth) / 4)
    matrix_bytes, list_bytes = estimate_matrix_bytes(size, entries), compute_array_bytes(size, size.depth)
    # The packed images, the top ranks and their inverted index.
    image_width = k * side * -(-side // WORD_BITS) + 3 * max(side, k + 1)
    image_bytes = size.input_count * compute_array_bytes(size, image_width)
    is_dense = should_use_dense_matrix(size.item_count, size.depth)
    # A sparse matrix is copied when it grows. With vectors, the pattern of the pixel pairs is a third copy.
    copy_count = 1 if is_dense else 3 if size.dimension_count else 2
    update_bytes = copy_count * matrix_bytes + image_bytes + 4 * k * side**2
    result_bytes = list_bytes * (1 if size.depth == size.item_count else 2)
    return estimate_peak(size, update_bytes + estimate_reader_bytes(size), matrix_bytes + result_bytes)


@method(
    needs="distances",
    fuses=True,
    udlf=Udlf("CONTEXTRR", {"k": "K", "side": "L", "iterations": "T"}),
    title="ContextRR",
    memory=estimate_memory,
)
def contextrr(
    inputs: Sequence[Ranking],
    *,
    k: Annotated[Count, WithinDepth(1)] = 7,
    side: Neighbours = 25,
    iterations: Iterations = 5,
) -> ScoredLists:
    """Reduce the distance of the pairs that are dark pixels in the context images of neighboring items.

    The context image of two items is the matrix of distances between the top ranks of their lists.

    Args:
        k: Number of nearest neighbors, excluding the query, with which each item forms a context image.
        side: Width and height of a context image: the number of top ranks that it takes from each list.
        iterations: Number of times that the distances are recomputed and the lists sorted.

    Scores:
        The negated final distance, between −2 and the query's 0. A pair with accumulated pixel weight W has
        −2/(1 + W), and a pair without a dark pixel has −1 or less.
    """
    input_lists = inputs[-1].lists
    weights, lists = _compute_pixel_weights(k, side), input_lists[:, : SORTED_DEPTH_FACTOR * max(side, k + 1)]
    contexts = [
        filter_context_images(_build_distances(ranking, k, side), ranking.lists, k, side)
        for ranking in inputs[:-1]
    ]
    distances = _build_distances(inputs[-1], k, side)
    divisor = distances.get_maximum() or 1
    for iteration in range(iterations):
        if iteration:
            lists = distances.find_nearest(lists, input_lists, lists.shape[1])
        contexts.append(filter_context_images(distances, lists, k, side))
        distances.apply_update(partial(_compute_new_distances, tuple(contexts), weights), 1, divisor)
        contexts, divisor = [], 2
    return distances.to_scored_lists(lists, input_lists, input_lists.shape[1])


def _build_distances(ranking: Ranking, k: int, side: int) -> DistanceMatrix:
    """Return the initial distances of `ranking`, which include every pixel of its context images."""

    def build_pixel_pairs() -> csr_array:
        top_ranks = build_knn_graph(ranking.lists, np.ones(side))
        neighbors = build_knn_graph(ranking.lists[:, 1:], np.ones(k))
        pixel_pairs = Product(transpose_csr(top_ranks), neighbors @ top_ranks)
        return pixel_pairs.to_csr(compute_locality_order(ranking.lists))

    return build_initial_distances([ranking], build_extra_pairs=build_pixel_pairs)


def _compute_pixel_weights(k: int, side: int) -> np.ndarray:
    """Return [k, side, side]: k, …, 1 times the image diagonal over the pixel's distance to the origin."""
    origin_distances = np.sqrt(make_ranks(side)[:, None] ** 2 + make_ranks(side) ** 2)
    return make_ranks(k)[::-1, None, None] * (int(side * np.sqrt(2)) / origin_distances)


def _compute_new_distances(
    contexts: tuple[ContextImages, ...], weights: np.ndarray, rows: np.ndarray
) -> CsrArrays:
    sums = get_filled_buffer("pixel_weight_sums", len(contexts[0][0]), np.float32(1))
    return _accumulate_pixels(contexts, weights, rows, sums)


@kernel
def _accumulate_pixels(
    contexts: tuple[ContextImages, ...], weights: np.ndarray, rows: np.ndarray, sums: np.ndarray
) -> CsrArrays:
    """Return 2/W for the entries of `rows` where W > 1. `sums` is all ones before and after the call.

    In the image of q and j, a dark pixel (x, y) adds its weight to W[x, y], and a quarter of it to W[q, x],
    W[q, y], W[j, x] and W[j, y]. Each entry sums its terms in the order of q, the neighbor and the pixels:
    different rounding can flip a pixel in the next iteration, and later iterations amplify that.
    """
    (item_count, side, neighbor_count, word_count), capacity = contexts[0][2].shape, 1
    for _, postings, _ in contexts:
        for x in rows:
            capacity += min(item_count, (postings[0][x + 1] - postings[0][x]) * (neighbor_count + 1) * side)
    indices, data = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
    indptr, length = np.zeros(len(rows) + 1, np.int64), np.uint64(0)
    for i in range(len(rows)):
        for top_ids, postings, images in contexts:
            for p in range(postings[0][rows[i]], postings[0][rows[i] + 1]):
                q, position = postings[1][p], np.int64(postings[2][p])
                for k in range(neighbor_count):
                    # Where rows[i] is q or j, all image rows contribute. Otherwise only its own row does.
                    j, is_endpoint = top_ids[q, k + 1], position == 0 or position == k + 1
                    start, stop = (0, side) if is_endpoint else (position, min(side, position + 1))
                    for a in range(start, stop):
                        x, direct_factor = top_ids[q, np.uint64(a)], np.float32(a == position)
                        for w in range(word_count):
                            dark_bits = np.uint64(images[q, np.uint64(a), k, w])
                            if is_endpoint:
                                indices[length] = x
                                length += np.uint64((sums[x] == 1) & (dark_bits != 0))
                            while dark_bits:
                                b = np.uint64(w * WORD_BITS) + count_trailing_zeros(dark_bits)
                                dark_bits &= dark_bits - np.uint64(1)
                                y, weight = top_ids[j, b], weights[k, np.uint64(a), b]
                                indices[length] = y
                                length += np.uint64((sums[y] == 1) & ((y != x) | (not is_endpoint)))
                                if is_endpoint:
                                    sums[y] = sums[y] + direct_factor * weight + weight / np.float32(4)
                                    sums[x] += weight / np.float32(4)
                                else:
                                    sums[y] += weight
        for p in range(np.uint64(indptr[i]), length):
            data[p], sums[indices[p]] = np.float32(2) / sums[indices[p]], 1
        indptr[i + 1] = length
    return indptr, indices[:length], data[:length]
