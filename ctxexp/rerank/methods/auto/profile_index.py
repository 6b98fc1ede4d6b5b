"""An inverted index over walk profiles: it ranks the items for a query, and derives added items' profiles.

A `ProfileIndex` is immutable. Added items form a second segment, so an addition does not copy the fitted one.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import split_rows
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.kernels.sorting import PADDING_KEY, ScoredLists, pack_sort_key, partition_smallest, unpack_scores
from ctxexp.kernels.sparse import get_csr_arrays, transpose_csr
from ctxexp.rerank.methods.auto.graph import MIN_SUPPORT
from ctxexp.utils.parallel import run_parallel

QUERY_PROFILE_FACTOR = 2
"""A query's profile keeps this many times as many entries as an item's."""
MIN_RESIDUAL = 1e-4
"""The walk of an added item does not continue from an item with less probability mass."""
EPSILON = np.float32(1e-30)
"""Added to every accumulated term, so that a zero marks an entry without any term."""


class Seeds(NamedTuple):
    """The gallery items that each query is linked to. All arrays are [m, w], and a row can repeat an id."""

    ids: np.ndarray
    weights: np.ndarray
    """The float32 weights of the edges."""
    anchors: np.ndarray
    """The float32 terms that are added to the seeds' scores."""


class ProfileSegment(NamedTuple):
    """The profiles of a consecutive range of items, by row and by column."""

    ids: np.ndarray
    """uint32 [m, P]: the gallery items that each walk visits most."""
    values: np.ndarray
    """float32 [m, P]: the square roots of their probabilities."""
    posting_indptr: np.ndarray
    """int64 [n + 1]. With the next two, the transposed matrix in CSR format."""
    posting_rows: np.ndarray
    posting_values: np.ndarray

    @staticmethod
    def from_rows(ids: np.ndarray, values: np.ndarray, item_count: int) -> ProfileSegment:
        """Return the segment of these rows, whose ids are below `item_count`."""
        indptr = np.arange(0, ids.size + 1, ids.shape[1], dtype=np.int32 if ids.size < 2**31 else np.int64)
        matrix = csr_array((values.ravel(), ids.view(np.int32).ravel(), indptr), shape=(len(ids), item_count))
        return ProfileSegment(ids, values, *get_csr_arrays(transpose_csr(matrix)))


@dataclass(frozen=True)
class ProfileIndex:
    """The walk profiles of the fitted and of the added items."""

    fitted: ProfileSegment
    added: ProfileSegment

    @staticmethod
    def fit(profiles: csr_array) -> ProfileIndex:
        """Index `profiles` [n, n], which has the same number of entries in every row."""
        item_count = profiles.shape[0]
        ids, values = (array.reshape(item_count, -1) for array in get_csr_arrays(profiles)[1:])
        return ProfileIndex(
            ProfileSegment.from_rows(ids, values, item_count),
            ProfileSegment.from_rows(ids[:0], values[:0], 1),
        )

    def search(self, seeds: Seeds, k: int, mask: np.ndarray) -> ScoredLists:
        """Return the `k` items of `mask` [n] with the highest overlap plus anchor term, for each query.

        Where fewer items overlap with a query, its row is padded with the score -inf.
        """
        keys = _rank_by_overlap(self.fitted, self.added, seeds, mask, k, *_get_accumulator(len(mask)))
        keys.sort(axis=1)
        return ScoredLists(keys.astype(np.int32), unpack_scores(keys))

    def update_added(
        self, rows: np.ndarray, neighbor_ids: np.ndarray, edge_weights: np.ndarray, alpha: float
    ) -> ProfileIndex:
        """Return the index with new profiles for `rows` of the added segment, which grows to a rows.

        Args:
            rows: The rows to compute. They include all that are new.
            neighbor_ids: int32 [a, w], the ends of each added item's edges.
            edge_weights: [a, w], the weights of those edges.
            alpha: The continuation probability of a walk.
        """
        padding = ((0, len(neighbor_ids) - len(self.added.ids)), (0, 0))
        ids, values = np.pad(self.added.ids, padding), np.pad(self.added.values, padding)
        transitions = (alpha * edge_weights / edge_weights.sum(axis=1, keepdims=True)).astype(np.float32)
        item_count = len(self.fitted.ids) + len(ids)

        def walk_block(block: np.ndarray) -> None:
            residuals = get_scratch_buffer("residuals", item_count, np.float32)
            reached_ids = get_scratch_buffer("reached ids", item_count + 1, np.uint32)
            keys = _walk_from_added(
                self.fitted,
                block,
                neighbor_ids,
                transitions,
                residuals,
                reached_ids,
                *_get_accumulator(item_count),
            )
            keys.sort(axis=1)
            mass = np.maximum(unpack_scores(keys), 0)
            ids[block], values[block] = (
                keys.astype(np.uint32),
                np.sqrt(mass / mass.sum(axis=1, keepdims=True)),
            )

        run_parallel(walk_block, split_rows(rows, ids.shape[1]))
        return replace(self, added=ProfileSegment.from_rows(ids, values, item_count))


def _get_accumulator(item_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return this thread's sparse accumulator: zeroed sums by item, and space for the ids that have a sum."""
    sums = get_scratch_buffer("profile sums", item_count, np.float32)
    return sums, get_scratch_buffer("profile ids", item_count + 1, np.uint32)


@kernel
def _accumulate_terms(
    ids: np.ndarray,
    values: np.ndarray,
    factor: np.float32,
    squares: bool,
    first_id: int,
    sums: np.ndarray,
    touched_ids: np.ndarray,
    touched_count: int,
) -> int:
    """Add `factor` times `values`, or their squares, to `sums[first_id + ids]`. Return the new count."""
    position = np.uint64(touched_count)
    for p in range(len(ids)):
        j = np.uint32(ids[p] + first_id)
        previous, value = sums[j], values[p]
        touched_ids[position] = j
        position += np.uint64(previous == 0)
        sums[j] = previous + (factor * (value * value if squares else value) + EPSILON)
    return np.int64(position)  # type: ignore[return-value]


@kernel
def _extract_largest(sums: np.ndarray, touched_ids: np.ndarray, k: int) -> np.ndarray:
    """Return the unsorted keys of up to `k` largest sums above rounding error, and reset all sums to zero."""
    keys, key_count = np.empty(4 * k, np.int64), 0
    threshold = pack_sort_key(np.float32(1e-12).view(np.int32), np.int64(0))
    for j in touched_ids:
        keys[key_count], sums[j] = pack_sort_key(np.float32(sums[j]).view(np.int32), np.int64(j)), 0
        key_count += keys[key_count] < threshold
        if key_count == len(keys):
            partition_smallest(keys, key_count, k)
            key_count, threshold = k, keys[k - 1]
    if key_count > k:
        partition_smallest(keys, key_count, k)
    return keys[: min(key_count, k)]


@kernel
def _get_profile(fitted: ProfileSegment, added: ProfileSegment, j: int) -> tuple[np.ndarray, np.ndarray]:
    if j < len(fitted.ids):
        return fitted.ids[j], fitted.values[j]
    return added.ids[j - len(fitted.ids)], added.values[j - len(fitted.ids)]


@kernel
def _average_profiles(
    fitted: ProfileSegment,
    added: ProfileSegment,
    seed_ids: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    touched_ids: np.ndarray,
) -> int:
    """Write the weighted mean of the seeds' probabilities to `sums`, and return the number of entries."""
    total_weight, touched_count = np.float32(0), 0
    for weight in weights:
        total_weight += weight
    for r, j in enumerate(seed_ids):
        ids, values = _get_profile(fitted, added, j)
        touched_count = _accumulate_terms(
            ids, values, weights[r] / total_weight, True, 0, sums, touched_ids, touched_count
        )
    return touched_count


@kernel
def _compute_query_profile(
    fitted: ProfileSegment,
    added: ProfileSegment,
    seed_ids: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    touched_ids: np.ndarray,
) -> np.ndarray:
    """Return the keys of a query's largest probabilities, after weighting each seed by its support."""
    touched_count = _average_profiles(fitted, added, seed_ids, weights, sums, touched_ids)
    for j in touched_ids[:touched_count]:
        sums[j] = np.sqrt(sums[j])
    supported_weights = np.empty_like(weights)
    for r, seed_id in enumerate(seed_ids):
        ids, values = _get_profile(fitted, added, seed_id)
        support = np.float32(MIN_SUPPORT)
        for p in range(len(ids)):
            support += values[p] * sums[ids[p]]
        supported_weights[r] = weights[r] * support
    for j in touched_ids[:touched_count]:
        sums[j] = 0
    touched_count = _average_profiles(fitted, added, seed_ids, supported_weights, sums, touched_ids)
    return _extract_largest(sums, touched_ids[:touched_count], QUERY_PROFILE_FACTOR * fitted.ids.shape[1])


@kernel
def _accumulate_postings(
    segment: ProfileSegment,
    first_id: int,
    profile_keys: np.ndarray,
    sums: np.ndarray,
    touched_ids: np.ndarray,
    touched_count: int,
) -> int:
    """Add the overlap of each item in `segment` with the query's profile to `sums`."""
    _, _, indptr, rows, values = segment
    for key in profile_keys:
        j, factor = np.uint32(key), np.sqrt(np.int32(-(key >> 32)).view(np.float32))
        if j + 1 < len(indptr):
            entries = slice(indptr[j], indptr[j + 1])
            touched_count = _accumulate_terms(
                rows[entries], values[entries], factor, False, first_id, sums, touched_ids, touched_count
            )
    return touched_count


@kernel
def _rank_by_overlap(
    fitted: ProfileSegment,
    added: ProfileSegment,
    seeds: Seeds,
    mask: np.ndarray,
    k: int,
    sums: np.ndarray,
    touched_ids: np.ndarray,
) -> np.ndarray:
    """Return the unsorted keys [m, k] of the best items, padded with `PADDING_KEY`."""
    result = np.full((len(seeds.ids), k), PADDING_KEY)
    for i in range(len(result)):
        profile_keys = _compute_query_profile(
            fitted, added, seeds.ids[i], seeds.weights[i], sums, touched_ids
        )
        touched_count = _accumulate_terms(
            seeds.ids[i].view(np.uint32), seeds.anchors[i], np.float32(1), False, 0, sums, touched_ids, 0
        )
        for segment, first_id in ((fitted, 0), (added, len(fitted.ids))):
            touched_count = _accumulate_postings(
                segment, first_id, profile_keys, sums, touched_ids, touched_count
            )
        for j in touched_ids[:touched_count]:
            sums[j] *= mask[j]
        for r, key in enumerate(_extract_largest(sums, touched_ids[:touched_count], k)):
            result[i, r] = key
    return result


@kernel
def _walk_from_added(
    fitted: ProfileSegment,
    rows: np.ndarray,
    neighbor_ids: np.ndarray,
    transitions: np.ndarray,
    residuals: np.ndarray,
    reached_ids: np.ndarray,
    sums: np.ndarray,
    touched_ids: np.ndarray,
) -> np.ndarray:
    """Return the unsorted keys [m, P] of the largest probabilities of the walks from the added `rows`.

    Probability mass is pushed along the edges of added items. At a fitted item, it takes that item's profile.
    """
    fitted_count, profile_size = fitted.ids.shape
    result = np.full((len(rows), profile_size), PADDING_KEY)
    for i, row in enumerate(rows):
        reached_ids[0], residuals[fitted_count + row] = fitted_count + row, 1
        reached_count, has_pushed = 1, True
        while has_pushed:
            has_pushed = False
            for j in reached_ids[:reached_count]:
                mass = residuals[j]
                if j >= fitted_count and mass > MIN_RESIDUAL:
                    ids, probabilities = neighbor_ids[j - fitted_count], transitions[j - fitted_count]
                    residuals[j], has_pushed = EPSILON, True
                    sums[j] += mass * (1 - probabilities.sum())
                    reached_count = _accumulate_terms(
                        ids.view(np.uint32),
                        probabilities,
                        mass,
                        False,
                        0,
                        residuals,
                        reached_ids,
                        reached_count,
                    )
        touched_count = 0
        for j in reached_ids[:reached_count]:
            if j >= fitted_count:
                touched_ids[touched_count] = j
                sums[j] += residuals[j]
                touched_count += 1
        for j in reached_ids[:reached_count]:
            if j < fitted_count and residuals[j] > MIN_RESIDUAL:
                touched_count = _accumulate_terms(
                    fitted.ids[j], fitted.values[j], residuals[j], True, 0, sums, touched_ids, touched_count
                )
            residuals[j] = 0
        for r, key in enumerate(_extract_largest(sums, touched_ids[:touched_count], profile_size)):
            result[i, r] = key
    return result
