"""Binary context images.

The image of items q and j contains the distances between the first `side` items of their lists. An image row
is a bit set in 32-bit words, with 1 for a dark pixel. All image rows of one item are computed together, so
that its distances are loaded once.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import split_rows
from ctxexp.kernels.distance_matrix import DistanceArrays, DistanceMatrix, load_row, unload_row
from ctxexp.kernels.overlap import build_inverted_index
from ctxexp.kernels.scratch import get_scratch_buffer, reset_entries
from ctxexp.kernels.sparse import CsrArrays
from ctxexp.utils.parallel import run_parallel

WORD_BITS = 32
MAX_GRAY_LEVEL = np.float32(255)

ContextImages = tuple[np.ndarray, CsrArrays, np.ndarray]
"""`top_ids` [n, max(side, k + 1)], their inverted index, and `images` [n, side, k, words per row].

images[q, :, i] is the image of q and top_ids[q, i + 1].
"""


def threshold_context_images(
    distances: DistanceMatrix, lists: np.ndarray, k: int, side: int
) -> ContextImages:
    """Return the unfiltered `side` × `side` images of each item with its `k` nearest neighbors in `lists`."""
    item_count, width = len(lists), max(side, k + 1)
    images = np.empty((item_count, side, k, -(-side // WORD_BITS)), np.uint32)
    contexts = lists[:, :width].astype(np.uint32, order="C"), build_inverted_index(lists, width), images
    thresholds, blocks = np.empty((item_count, k), np.float32), split_rows(item_count, 1024)

    def fill_thresholds(items: np.ndarray) -> None:
        _compute_thresholds(distances.arrays, items, contexts, thresholds, distances.get_row_buffer())

    def fill_images(items: np.ndarray) -> None:
        slots = get_scratch_buffer("slot", item_count, np.uint32)
        _apply_thresholds(distances.arrays, items, contexts, thresholds, distances.get_row_buffer(), slots)

    run_parallel(fill_thresholds, blocks)
    run_parallel(fill_images, blocks)
    return contexts


def filter_context_images(distances: DistanceMatrix, lists: np.ndarray, k: int, side: int) -> ContextImages:
    """Return the result of `threshold_context_images` after the recursive 3 × 3 filter."""
    contexts = threshold_context_images(distances, lists, k, side)
    run_parallel(lambda rows: _filter_images(contexts[2], rows), split_rows(len(lists), k * side))
    return contexts


def unpack_dark_pixels(image: np.ndarray) -> np.ndarray:
    """Convert one packed image [side, words per row] to booleans [side, side], True for a dark pixel."""
    columns = np.arange(len(image))
    return (image[:, columns // WORD_BITS] >> columns % WORD_BITS & 1).astype(bool)


@kernel
def _find_threshold(mean: np.float32, maximum: np.float32) -> np.float32:
    """Return the smallest distance whose gray level exceeds that of `mean`, where `maximum` is white."""
    zero, infinity = np.float32(0), np.float32(np.inf)
    if maximum <= 0:
        return np.nextafter(zero, infinity)
    level = np.floor(MAX_GRAY_LEVEL * (mean / maximum)) + np.float32(1)
    threshold = level / MAX_GRAY_LEVEL * maximum
    while MAX_GRAY_LEVEL * (threshold / maximum) >= level:
        threshold = np.nextafter(threshold, zero)
    while MAX_GRAY_LEVEL * (threshold / maximum) < level:
        threshold = np.nextafter(threshold, infinity)
    return threshold


@kernel
def _compute_thresholds(
    matrix: DistanceArrays,
    items: np.ndarray,
    contexts: ContextImages,
    thresholds: np.ndarray,
    row_buffer: np.ndarray,
) -> None:
    """Compute the threshold of each image whose second row is in `items`, from that row's pixels 2, 3, …"""
    top_ids, (indptr, list_ids, positions), images = contexts
    side = images.shape[1]
    for x in items:
        row = load_row(matrix, x, row_buffer)
        for p in range(indptr[x], indptr[x + 1]):
            for k in range(images.shape[2] if positions[p] == 1 else 0):
                j, total, maximum = top_ids[list_ids[p], k + 1], np.float32(0), np.float32(0)
                for b in range(1, side):
                    total, maximum = total + row[top_ids[j, b]], max(maximum, row[top_ids[j, b]])
                mean = min(maximum, total / np.float32(side - 1))
                thresholds[list_ids[p], k] = _find_threshold(mean, maximum)
        unload_row(matrix, x, row_buffer)


@kernel
def _apply_thresholds(
    matrix: DistanceArrays,
    items: np.ndarray,
    contexts: ContextImages,
    thresholds: np.ndarray,
    row_buffer: np.ndarray,
    slots: np.ndarray,
) -> None:
    """Write the image rows of `items`. An item's distances to the list of j are gathered only once."""
    top_ids, (indptr, list_ids, positions), images = contexts
    (item_count, side, neighbor_count, word_count), capacity = images.shape, 0
    for x in items:
        capacity = max(capacity, min(item_count, (indptr[x + 1] - indptr[x]) * neighbor_count))
    pixels = np.full((capacity, word_count * WORD_BITS), np.float32(np.inf))
    gathered_ids = np.empty(capacity, np.uint32)
    for x in items:
        row, slot_count = load_row(matrix, x, row_buffer), 0
        for p in range(indptr[x], indptr[x + 1]):
            q, a = list_ids[p], positions[p]
            for k in range(neighbor_count if a < side else 0):
                j = top_ids[q, k + 1]
                if not slots[j]:
                    for b in range(side):
                        pixels[np.uint64(slot_count), b] = row[top_ids[j, b]]
                    gathered_ids[slot_count] = j
                    slots[j] = slot_count = slot_count + 1
                for w in range(word_count):
                    offset = ((slots[j] - 1) * word_count + w) * WORD_BITS
                    images[q, a, k, w] = _pack_less_than(pixels, offset, thresholds[q, k])
        reset_entries(slots, gathered_ids[:slot_count])
        unload_row(matrix, x, row_buffer)


@intrinsic
def _pack_less_than(typing_context: Any, values: Any, offset: Any, threshold: Any) -> Any:
    """Return a word whose bit i is `values.flat[offset + i] < threshold`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type, mask_type = (
            ir.VectorType(ir.FloatType(), WORD_BITS),
            ir.VectorType(ir.IntType(32), WORD_BITS),
        )
        address = builder.gep(context.make_array(values)(context, builder, args[0]).data, [args[1]])
        vector = builder.load(builder.bitcast(address, vector_type.as_pointer()), align=4, typ=vector_type)
        first_lane = builder.insert_element(ir.Constant(vector_type, None), args[2], ir.IntType(32)(0))
        broadcast = builder.shuffle_vector(first_lane, first_lane, ir.Constant(mask_type, None))
        return builder.bitcast(builder.fcmp_ordered("<", vector, broadcast), ir.IntType(WORD_BITS))

    return types.uint32(values, types.intp, types.float32), generate_code


@kernel
def _add_bits(a: int, b: int, c: int) -> tuple[int, int]:
    """Return the sum and carry bits of a bitwise full adder."""
    return a ^ b ^ c, (a & b) | (c & (a ^ b))


@kernel
def _extend_word(previous: int, word: int, following: int) -> int:
    """Return `word` shifted left by 1, between the adjacent pixels of `previous` and `following`."""
    return previous >> WORD_BITS - 1 | word << 1 | following << WORD_BITS + 1


@kernel
def _filter_images(images: np.ndarray, rows: np.ndarray) -> None:
    """Filter the images of `rows` in place, in row-major order. Border pixels are unchanged.

    A pixel becomes light if at least 4 of its 3 × 3 window are. With 3 among the 8 other than its left
    neighbor, it takes that neighbor's new value. A carry propagates likewise, so one addition filters a word.
    """
    (_, side, neighbor_count, word_count), word_mask = images.shape, (1 << WORD_BITS) - 1
    light = np.zeros((side, word_count + 2), np.int64)
    for i in range(len(rows) * neighbor_count):
        q, k = rows[i // neighbor_count], i % neighbor_count
        for a in range(side):
            for w in range(word_count):
                light[a, w + 1] = word_mask ^ images[q, a, k, w]
        for a in range(1, side - 1):
            carry = 0
            for w in range(1, word_count + 1):
                above = _extend_word(light[a - 1, w - 1], light[a - 1, w], light[a - 1, w + 1])
                below = _extend_word(light[a + 1, w - 1], light[a + 1, w], light[a + 1, w + 1])
                center, right = light[a, w], (light[a, w] | light[a, w + 1] << WORD_BITS) >> 1
                s1, c1 = _add_bits(above, above >> 1, above >> 2)
                s2, c2 = _add_bits(below, below >> 1, below >> 2)
                (ones, c4), c3 = _add_bits(s1, s2, center ^ right), center & right
                has_four = (c1 & c2) | (c3 & c4) | ((c1 | c2) & (c3 | c4))
                has_three = has_four | (ones & (c1 | c2 | c3 | c4))
                interior = ((1 << min(WORD_BITS, side - 1 - (w - 1) * WORD_BITS)) - 1) & ~np.int64(w == 1)
                border = center & ~interior
                has_four, has_three = (has_four & interior) | border, (has_three & interior) | border
                light[a, w] = ((has_four + has_three + carry) ^ has_four ^ has_three) >> 1
                images[q, a, k, w - 1], carry = word_mask ^ light[a, w], light[a, w] >> WORD_BITS - 1
