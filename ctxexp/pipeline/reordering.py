"""Renumbers a large collection so that neighbors are close in memory, which can halve a method's time."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import compute_locality_order, split_rows
from ctxexp.space import Embeddings, ListedSpace, MatrixSpace, Ranking, RankSpace, Space, VectorSpace
from ctxexp.utils.parallel import run_parallel

MIN_ITEM_COUNT = 50_000
"""Up to here the gain is small, and ties follow the user's ids, as they do in UDLF."""


def should_reorder(inputs: Sequence[Ranking]) -> bool:
    has_matrix = any(isinstance(ranking.space, MatrixSpace) for ranking in inputs)
    return inputs[0].gallery_size > MIN_ITEM_COUNT and not has_matrix


def run_reordered(
    run_method: Callable[[Sequence[Ranking]], Ranking], inputs: Sequence[Ranking], needs_space: bool
) -> Ranking:
    """Call `run_method` on renumbered copies of `inputs`, and return its result in the original ids.

    Separate queries stay last. Without `needs_space`, the copies have only their lists.
    """
    first = inputs[0]
    item_count, gallery_size = len(first.lists), first.gallery_size - first.joint_query_count
    query_ids = np.arange(gallery_size, item_count, dtype=np.int32)
    old_ids = np.append(compute_locality_order(first.lists[:gallery_size]), query_ids)
    new_ids = np.argsort(old_ids).astype(np.int32)
    copies = [_reorder_ranking(ranking, old_ids, new_ids, needs_space) for ranking in inputs]
    result, buffer = run_method(copies), copies[0].lists
    del copies
    lists = _map_lists(
        result.lists, new_ids, old_ids, None if np.may_share_memory(result.lists, buffer) else buffer
    )
    scores = result.scores
    if scores is not None:  # the renumbered lists are no longer needed, so their memory takes the scores
        scores = scores.take(new_ids, axis=0, out=result.lists.view(np.float32), mode="clip")
    embeddings = result.embeddings and Embeddings(*(array[new_ids] for array in result.embeddings))
    return replace(Ranking.of(lists, first.space.vectors), scores=scores, embeddings=embeddings)


def _reorder_ranking(
    ranking: Ranking, old_ids: np.ndarray, new_ids: np.ndarray, needs_space: bool
) -> Ranking:
    lists, space = _map_lists(ranking.lists, old_ids, new_ids), ranking.space
    reordered: Space = RankSpace(lists)
    vectors = space.vectors.take(old_ids, axis=0) if needs_space and space.vectors is not None else None
    if isinstance(space, VectorSpace) and vectors is not None:
        reordered = VectorSpace(vectors, space.metric)
    elif needs_space and isinstance(space, RankSpace | ListedSpace):
        space_lists = lists if space.lists is ranking.lists else _map_lists(space.lists, old_ids, new_ids)
        reordered = (
            ListedSpace(space_lists, space.distances[old_ids])
            if isinstance(space, ListedSpace)
            else RankSpace(space_lists, vectors)
        )
    return replace(ranking, lists=lists, space=reordered, scores=None)


def _map_lists(
    lists: np.ndarray, source_rows: np.ndarray, id_map: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """Return id_map[lists[source_rows]] without its temporaries, in `out` if that is an array."""
    output = np.empty(lists.shape, np.int32) if out is None else out
    run_parallel(lambda rows: _map_rows(lists, source_rows, id_map, rows, output), split_rows(*lists.shape))
    return output


@kernel
def _map_rows(
    lists: np.ndarray, source_rows: np.ndarray, id_map: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    for q in rows:
        row = lists[source_rows[q]]
        for r in range(len(row)):
            out[q, r] = id_map[np.uint32(row[r])]
