import numpy as np
import pytest

from ctxexp.kernels.overlap import Overlap, build_rank_biased_overlap

ITEM_COUNT = 180
ROWS = np.arange(ITEM_COUNT, dtype=np.int32)
POINTS = np.random.default_rng(0).normal(size=(ITEM_COUNT, 4))
LISTS = np.linalg.norm(POINTS[:, None] - POINTS, axis=2).argsort(axis=1).astype(np.int32)


@pytest.mark.parametrize("width", [3, ITEM_COUNT], ids=["reads_lists", "traverses_postings"])
def test_overlap_is_exact_for_integer_weights(width):
    weights = np.array([3, 0, 1, 7, 2])
    positions = LISTS.argsort(axis=1)
    expected = sum(
        weight * ((positions < depth) * 1 @ (positions < depth).T) for depth, weight in enumerate(weights, 1)
    )
    ids = LISTS[:, :width]
    assert (Overlap(LISTS, weights).compute_entries(ROWS, ids) == expected[ROWS[:, None], ids]).all()


def test_rank_biased_overlap_is_symmetric_and_independent_of_other_pairs():
    overlap = build_rank_biased_overlap(LISTS, 12, 0.9)
    matrix = overlap.compute_entries(ROWS, np.tile(ROWS, (ITEM_COUNT, 1)))
    assert (matrix == matrix.T).all()
    assert matrix.diagonal() == pytest.approx(1 - 0.9**12)
    assert (overlap.compute_entries(ROWS, LISTS[:, :4]) == matrix[ROWS[:, None], LISTS[:, :4]]).all()
