"""The search's kernels in plain torch, for any device. They store the scores of one block of queries."""

import math
from typing import NamedTuple

import torch

from ctxexp.neighbors.gpu.bounds import RoundedGallery

DTYPE = torch.float32
"""The type of the product's operands."""
ROW_ALIGNMENT = 64
"""The gallery is padded to a multiple of this many rows, which is also the maximum size of a group."""
BYTES_PER_PAIR = 5.0
"""The temporary memory for one query and one gallery item."""

GROUPS_PER_NEIGHBOR = 4
"""With this many groups for each neighbor, the threshold passes about 1.15 k items."""
PADDING_KEY = 2**63 - 1
CHUNK_VALUES = 1 << 22


def get_padded_width(dimension_count: int) -> int:
    """Return the column count of the product's operands."""
    return dimension_count


def compute_thresholds(group_maxima: torch.Tensor, errors: torch.Tensor, k: int) -> torch.Tensor:
    """Return the value [m] that the upper bounds of a query's `k` neighbors exceed."""
    lower_bounds = group_maxima.topk(k, sorted=False).values.amin(1)
    return lower_bounds - 2 * errors


class Marks(NamedTuple):
    """The candidates of a block of queries are the items whose upper bound exceeds the threshold."""

    upper_bounds: torch.Tensor
    """[m, group_size, group_count], by gallery position."""
    thresholds: torch.Tensor
    group_mask: torch.Tensor
    """[m, group_count]: whether a group contains a candidate."""


def mark_candidates(queries: torch.Tensor, errors: torch.Tensor, gallery: RoundedGallery, k: int) -> Marks:
    """Mark a superset of the `k` neighbors of the rounded `queries`, in one pass over their scores."""
    row_count = len(gallery.values)
    group_size = min(1 << math.isqrt(row_count // k).bit_length() - 1, ROW_ALIGNMENT)
    if row_count // group_size < GROUPS_PER_NEIGHBOR * k:
        group_size = 1
    upper_bounds = torch.addmm(gallery.upper_offsets, queries, gallery.values.T).unflatten(
        1, (group_size, -1)
    )
    maxima, members = upper_bounds.max(1)
    bound_widths = (gallery.upper_offsets - gallery.lower_offsets).view(group_size, -1)
    lower_bounds = (maxima - bound_widths.gather(0, members)).nan_to_num_(-torch.inf, neginf=-torch.inf)
    thresholds = compute_thresholds(lower_bounds, errors, k)
    return Marks(upper_bounds, thresholds, maxima > thresholds[:, None])


def list_candidates(
    marks: Marks, rows: torch.Tensor, ids: torch.Tensor, capacity: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the marked `ids` of each of `rows` [r, capacity], and their counts [r].

    Entries past a row's count are undefined, and so is a row whose count exceeds `capacity`.
    """
    row_indices, groups = marks.group_mask[rows].nonzero(as_tuple=True)
    group_rows = rows[row_indices]
    member_mask = marks.upper_bounds[group_rows, :, groups] > marks.thresholds[group_rows, None]
    counts = torch.zeros_like(rows).index_add_(0, row_indices, member_mask.sum(1))
    row_fits = counts <= capacity
    group_indices, members = member_mask.logical_and_(row_fits[row_indices, None]).nonzero(as_tuple=True)
    candidates = ids.new_zeros((len(rows), capacity))
    is_filled = torch.arange(capacity, device=ids.device) < (counts * row_fits)[:, None]
    candidates[is_filled] = ids.view(marks.upper_bounds.shape[1:])[members, groups[group_indices]]
    return candidates, counts


def compute_sort_keys(
    queries: torch.Tensor, vectors: torch.Tensor, candidates: torch.Tensor, counts: torch.Tensor, scale: float
) -> torch.Tensor:
    """Return int64 keys [r, capacity]: the bits of a squared float32 distance, then the id.

    Differences are multiplied by `scale`. Entries past a row's count are `PADDING_KEY`.
    """
    is_valid = torch.arange(candidates.shape[1], device=counts.device) < counts[:, None]
    rows, ids = is_valid.nonzero()[:, 0], candidates[is_valid]
    distances = torch.empty_like(ids, dtype=torch.float32)
    chunk_size = max(1, CHUNK_VALUES // vectors.shape[1])
    for start in range(0, len(ids), chunk_size):
        pairs = slice(start, start + chunk_size)
        differences = queries.index_select(0, rows[pairs]).sub_(vectors.index_select(0, ids[pairs]))
        distances[pairs] = _sum_columns(differences.mul_(scale).float().square_())
    keys = torch.full_like(candidates, PADDING_KEY, dtype=torch.int64)
    keys[is_valid] = distances.view(torch.int32).long() << 32 | ids
    return keys


def _sum_columns(terms: torch.Tensor) -> torch.Tensor:
    """Sum each row in place. Unlike in `sum`, the order is independent of the row's address and the shape."""
    width = terms.shape[1]
    while half_width := width // 2:
        terms[:, :half_width] += terms[:, width - half_width : width]
        width -= half_width
    return terms[:, 0]
