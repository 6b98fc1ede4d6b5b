import numpy as np
import pytest
from support import make_blobs

from ctxexp import rank
from ctxexp.report.force_layout import compute_force_layout


def make_edges(lists, first_query_id=0):
    return np.repeat(np.arange(len(lists)) + first_query_id, lists.shape[1]), lists.ravel()


def compute_neighbor_purity(xy, labels):
    """Return the fraction of each point's five nearest neighbors in `xy` that have its label."""
    return np.mean(labels[rank(xy, depth=6)[:, 1:]] == labels[:, None])


@pytest.mark.parametrize("step", [1, 4], ids=["all", "sample"])
@pytest.mark.parametrize("spread", [0.2, 0.8], ids=["separated", "overlapping"])
def test_layout_keeps_classes_together(step, spread):
    vectors, labels = make_blobs((60,) * 6, spread=spread)
    arguments = *make_edges(rank(vectors, depth=12)), 360, np.arange(0, 360, step)
    ids, xy = compute_force_layout(*arguments)
    assert (ids == arguments[-1]).all() and compute_neighbor_purity(xy, labels[ids]) > 0.9
    assert (compute_force_layout(*arguments)[1] == xy).all()


def test_layout_positions_gallery_by_retrieving_queries():
    vectors, labels = make_blobs((60,) * 6, spread=0.6)
    lists = rank(vectors[:330], depth=20, queries=vectors[330:])
    ids, xy = compute_force_layout(*make_edges(lists, 330), 360, np.arange(360))
    assert {*ids} == {*lists.flat, *range(330, 360)}
    assert compute_neighbor_purity(xy, labels[ids]) > 0.9


@pytest.mark.parametrize("lists", [[[0, 1], [1, 0]], [[0], [1], [2]], [[0, 1], [1, 0], [2, 0]]])
def test_layout_separates_nodes_of_minimal_graphs(lists):
    _, xy = compute_force_layout(*make_edges(np.array(lists)), len(lists), np.arange(len(lists)))
    assert np.isfinite(xy).all() and len(np.unique(xy, axis=0)) == len(lists)
