"""The functions of `torch_kernels` as fused Triton kernels: float16 products whose scores stay in registers.

A program multiplies a tile of queries by consecutive tiles of the gallery, and combines the resulting tiles
elementwise, so it needs no reduction across threads. In the mask, bit b of the word in column
c * TILE_COLUMNS + j stands for the gallery position (32 c + b) * TILE_COLUMNS + j.
"""

# Triton parses a kernel's annotations, and has no type for a pointer.
# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl

from ctxexp.neighbors.gpu.bounds import RoundedGallery
from ctxexp.neighbors.gpu.torch_kernels import GROUPS_PER_NEIGHBOR, PADDING_KEY, compute_thresholds

DTYPE = torch.float16
TILE_COLUMNS = 64
ROW_ALIGNMENT = TILE_COLUMNS
BYTES_PER_PAIR = 1 / 8

MAX_RESIDENT_WIDTH = 128
"""Up to this width, a program loads its queries only once."""
RESIDENT_OPTIONS = {"tile_rows": 128, "num_warps": 4, "num_stages": 3}
STREAMING_OPTIONS = {"tile_rows": 256, "tile_width": 64, "num_warps": 8, "num_stages": 2}
LIST_OPTIONS = {"chunk_size": 512, "num_warps": 1}
COMPILER_OPTIONS = {"enable_fp_fusion": False}
"""Only an explicit `tl.fma` is fused, so every candidate's distance is rounded in the same way."""
KEY_OPTIONS = {"tile_rows": 32, "tile_width": 128, "num_warps": 4}


def get_padded_width(dimension_count: int) -> int:
    if dimension_count <= MAX_RESIDENT_WIDTH:
        return max(16, triton.next_power_of_2(dimension_count))
    return triton.cdiv(dimension_count, STREAMING_OPTIONS["tile_width"]) * STREAMING_OPTIONS["tile_width"]


def mark_candidates(
    queries: torch.Tensor, errors: torch.Tensor, gallery: RoundedGallery, k: int
) -> torch.Tensor:
    tile_count = len(gallery.values) // TILE_COLUMNS
    tiles_per_group = max(1, tile_count // triton.cdiv(GROUPS_PER_NEIGHBOR * k, TILE_COLUMNS))
    group_maxima = _reduce_products(queries, gallery.values, gallery.lower_offsets, None, tiles_per_group)
    thresholds = compute_thresholds(group_maxima, errors, k)
    return _reduce_products(queries, gallery.values, gallery.upper_offsets, thresholds, 32)


def _reduce_products(
    queries: torch.Tensor,
    gallery: torch.Tensor,
    offsets: torch.Tensor,
    thresholds: torch.Tensor | None,
    tiles_per_program: int,
) -> torch.Tensor:
    """Return the maxima of products + `offsets` over runs of tiles, or with `thresholds` the mask."""
    (query_count, width), tile_count = queries.shape, len(gallery) // TILE_COLUMNS
    options = RESIDENT_OPTIONS | {"tile_width": width} if width <= MAX_RESIDENT_WIDTH else STREAMING_OPTIONS
    row_tile_count = triton.cdiv(query_count, options["tile_rows"])
    run_count = triton.cdiv(tile_count, tiles_per_program)
    dtype = torch.float32 if thresholds is None else torch.int32
    output = queries.new_empty((query_count, run_count * TILE_COLUMNS), dtype=dtype)
    _reduce_products_kernel[(row_tile_count * run_count,)](
        *(queries, gallery, offsets, thresholds, output),
        *(query_count, tile_count, tiles_per_program, run_count, width, TILE_COLUMNS),
        **options,
        **COMPILER_OPTIONS,
    )
    return output


@triton.jit(do_not_specialize=["query_count", "tile_count", "tiles_per_program", "run_count"])
def _reduce_products_kernel(
    queries,
    gallery,
    offsets,
    thresholds,
    output,
    query_count,
    tile_count,
    tiles_per_program,
    run_count,
    width: tl.constexpr,
    tile_columns: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_width: tl.constexpr,
):
    # Consecutive programs share their gallery tiles, which then come from the L2 cache.
    row_tile_count = (query_count + tile_rows - 1) // tile_rows
    run = tl.program_id(0) // row_tile_count
    rows = tl.program_id(0) % row_tile_count * tile_rows + tl.arange(0, tile_rows)
    loaded_rows = tl.minimum(rows, query_count - 1).to(tl.int64)
    columns, dimensions = tl.arange(0, tile_columns), tl.arange(0, tile_width)
    query_pointers = queries + loaded_rows[:, None] * width + dimensions[None, :]
    gallery_indices = columns[None, :] * width + dimensions[:, None]
    if width == tile_width:
        query_tile = tl.load(query_pointers)
    if thresholds is None:
        result = tl.full((tile_rows, tile_columns), float("-inf"), tl.float32)
    else:
        result = tl.zeros((tile_rows, tile_columns), tl.int32)
        row_thresholds = tl.load(thresholds + loaded_rows)[:, None]

    first_tile = run * tiles_per_program
    for step in range(tl.minimum(tiles_per_program, tile_count - first_tile)):
        position = (first_tile + step).to(tl.int64) * tile_columns
        gallery_pointers = gallery + position * width + gallery_indices
        if width == tile_width:
            products = tl.dot(query_tile, tl.load(gallery_pointers))
        else:
            products = tl.zeros((tile_rows, tile_columns), tl.float32)
            for start in range(0, width, tile_width):
                products = tl.dot(
                    tl.load(query_pointers + start), tl.load(gallery_pointers + start), products
                )
        bounds = products + tl.load(offsets + position + columns)[None, :]
        if thresholds is None:
            result = tl.maximum(result, bounds)
        else:
            result = tl.where(bounds > row_thresholds, result | (tl.full((), 1, tl.int32) << step), result)
    output_indices = (loaded_rows[:, None] * run_count + run) * tile_columns + columns[None, :]
    tl.store(output + output_indices, result, rows[:, None] < query_count)


def list_candidates(
    mask: torch.Tensor, rows: torch.Tensor, ids: torch.Tensor, capacity: int
) -> tuple[torch.Tensor, torch.Tensor]:
    candidates, counts = ids.new_empty((len(rows), capacity)), ids.new_empty(len(rows))
    _list_candidates_kernel[(len(rows),)](
        mask,
        rows,
        ids,
        candidates,
        counts,
        mask.shape[1] // TILE_COLUMNS,
        capacity,
        TILE_COLUMNS,
        **LIST_OPTIONS,
        **COMPILER_OPTIONS,
    )
    return candidates, counts


@triton.jit(do_not_specialize=["run_count", "capacity"], do_not_specialize_on_alignment=["rows"])
def _list_candidates_kernel(
    mask,
    rows,
    ids,
    candidates,
    counts,
    run_count,
    capacity,
    tile_columns: tl.constexpr,
    chunk_size: tl.constexpr,
):
    row, word_count = tl.program_id(0).to(tl.int64), run_count * tile_columns
    row_words = mask + tl.load(rows + row) * word_count
    candidate_count = tl.zeros((), tl.int32)
    for start in range(0, word_count, chunk_size):
        columns = start + tl.arange(0, chunk_size)
        words = tl.load(row_words + columns, columns < word_count, 0)
        first_positions = columns // tile_columns * (32 * tile_columns) + columns % tile_columns
        nonzero_count = tl.sum((words != 0).to(tl.int32))
        while nonzero_count > 0:  # Each iteration removes the lowest set bit of every word.
            lowest_bits = words & -words
            bit_indices = (lowest_bits.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255) - 127
            slots = candidate_count + tl.cumsum((words != 0).to(tl.int32)) - 1
            is_stored = (words != 0) & (slots < capacity)
            marked_ids = tl.load(ids + first_positions + bit_indices * tile_columns, is_stored)
            tl.store(candidates + row * capacity + slots, marked_ids, is_stored)
            candidate_count += nonzero_count
            words ^= lowest_bits
            nonzero_count = tl.sum((words != 0).to(tl.int32))
    tl.store(counts + row, candidate_count)


def compute_sort_keys(
    queries: torch.Tensor, vectors: torch.Tensor, candidates: torch.Tensor, counts: torch.Tensor, scale: float
) -> torch.Tensor:
    keys = torch.full_like(candidates, PADDING_KEY, dtype=torch.int64)
    (row_count, capacity), dimension_count = candidates.shape, vectors.shape[1]
    tile_width = min(KEY_OPTIONS["tile_width"], triton.next_power_of_2(dimension_count))
    _compute_keys_kernel[(row_count * triton.cdiv(capacity, KEY_OPTIONS["tile_rows"]),)](
        *(
            queries,
            vectors,
            candidates,
            counts,
            queries.new_full((1,), scale),
            keys,
            capacity,
            dimension_count,
        ),
        **KEY_OPTIONS | {"tile_width": tile_width},
        **COMPILER_OPTIONS,
    )
    return keys


@triton.jit(do_not_specialize=["capacity"])
def _compute_keys_kernel(
    queries,
    vectors,
    candidates,
    counts,
    scale,
    keys,
    capacity,
    dimension_count: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_width: tl.constexpr,
):
    tiles_per_row = (capacity + tile_rows - 1) // tile_rows
    row = (tl.program_id(0) // tiles_per_row).to(tl.int64)
    first_slot, candidate_count = tl.program_id(0) % tiles_per_row * tile_rows, tl.load(counts + row)
    if first_slot < candidate_count:
        slots = first_slot + tl.arange(0, tile_rows)
        ids = tl.load(candidates + row * capacity + slots, slots < candidate_count, 0).to(tl.int64)
        sums = tl.zeros((tile_rows, tile_width), tl.float32)
        for start in range(0, dimension_count, tile_width):
            dimensions = start + tl.arange(0, tile_width)
            is_inside = dimensions < dimension_count
            query = tl.load(queries + row * dimension_count + dimensions, is_inside, 0)
            items = tl.load(
                vectors + ids[:, None] * dimension_count + dimensions[None, :], is_inside[None, :], 0
            )
            differences = ((query[None, :] - items) * tl.load(scale)).to(tl.float32)
            sums = tl.fma(differences, differences, sums)
        distance_bits = tl.sum(sums, 1).to(tl.int32, bitcast=True).to(tl.int64)
        tl.store(keys + row * capacity + slots, distance_bits << 32 | ids, slots < candidate_count)
