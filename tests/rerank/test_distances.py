import numpy as np
import pytest
from reference_implementations import assert_valid_scores, run_with_scores
from scipy.spatial.distance import cdist
from support import assert_valid_lists, compute_reference_map, make_blobs

from ctxexp.neighbors.search import search_neighbors
from ctxexp.rerank import cas, contextrr, corgraph, kreciprocal, rlsim
from ctxexp.rerank.common.distances import (
    build_initial_distances,
    make_distance_reader,
    read_listed_distances,
)
from ctxexp.space import ListedSpace, Ranking, VectorSpace


def read_all_pairs(distances):
    rows = np.arange(distances.item_count, dtype=np.int32)
    return read_listed_distances(distances.read_entries, rows, np.tile(rows, (len(rows), 1)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1000), (1e-25, 0), (1e25, 0)])
def test_dense_matrix_matches_cdist(metric, scale, offset):
    points = make_blobs((150, 150), 64)[0] * np.float32(scale) + np.float32(offset * (metric != "cosine"))
    points[:5] = points[295:]
    space = VectorSpace(points, metric)
    actual, expected = (
        read_all_pairs(build_initial_distances([Ranking(search_neighbors(space, 50), space)])),
        cdist(points, points, metric),
    )
    assert np.allclose(actual, expected, rtol=1e-4, atol=1e-12 * (metric == "cosine"))


def test_sparse_matrix_fills_unlisted_pairs_with_maximum():
    space = VectorSpace(make_blobs(dimensions=40)[0])
    lists, expected = search_neighbors(space, 12), cdist(space.vectors, space.vectors)
    actual, is_listed = (
        read_all_pairs(build_initial_distances([Ranking(lists, space)])),
        np.zeros(expected.shape, bool),
    )
    np.put_along_axis(is_listed, lists, True, axis=1)
    assert np.allclose(actual, np.where(is_listed, expected, expected[is_listed].max()), rtol=1e-4)


@pytest.mark.parametrize("method", [contextrr, rlsim, corgraph], ids=lambda method: method.name)
@pytest.mark.parametrize("depth", [40, 600])
def test_fusion_is_independent_of_thread_count(method, depth, monkeypatch):
    spaces = [VectorSpace(make_blobs((100,) * 6, 40, 2, seed)[0]) for seed in (0, 1)]
    inputs, results = [Ranking(search_neighbors(space, depth), space) for space in spaces], []
    for thread_count in ("1", "3"):
        monkeypatch.setenv("CTXEXP_THREADS", thread_count)
        results.append(method.configure({}, depth, 2).run(inputs).lists)
    assert (results[0] == results[1]).all()


@pytest.mark.parametrize("depth", [12, 60])
def test_float64_offset_does_not_reduce_precision(depth):
    points = make_blobs(dimensions=40)[0].astype(np.float64)
    space, rows = VectorSpace(points + 1e9), np.arange(len(points), dtype=np.int32)
    lists = search_neighbors(space, depth)
    actual = read_listed_distances(build_initial_distances([Ranking(lists, space)]).read_entries, rows, lists)
    np.testing.assert_allclose(actual, np.take_along_axis(cdist(points, points), lists, axis=1), rtol=1e-4)


def make_listed_ranking(points, depth):
    space = VectorSpace(points)
    lists = search_neighbors(space, depth)
    return Ranking(lists, ListedSpace(lists, space.between(np.arange(len(lists), dtype=np.int32), lists)))


@pytest.mark.parametrize("transposed", [False, True])
def test_listed_reader_matches_listed_space(transposed):
    space, rows = make_listed_ranking(make_blobs()[0], 20).space, np.arange(180, dtype=np.int32)
    ids = np.tile(rows, (180, 1))
    actual = read_listed_distances(make_distance_reader(space, transposed), rows, ids)
    np.testing.assert_array_equal(actual.T if transposed else actual, space.between(rows, ids))


@pytest.mark.parametrize(
    "method", [contextrr, rlsim, corgraph, kreciprocal, cas], ids=lambda method: method.name
)
@pytest.mark.parametrize("depth", [40, 100, 360])
def test_listed_distances_give_quality_of_vectors_or_ranks(method, depth):
    points, labels = make_blobs((60,) * 6, dimensions=32, spread=1.4)
    for views in [points], *([[half.copy() for half in np.hsplit(points, 2)]] if method.fuses else []):
        listed = [make_listed_ranking(view, depth) for view in views]
        with_vectors = [
            Ranking(ranking.lists, VectorSpace(view)) for ranking, view in zip(listed, views, strict=True)
        ]
        with_ranks = [Ranking.of(ranking.lists) for ranking in listed]
        results = [run_with_scores(method, inputs) for inputs in (listed, with_vectors, with_ranks)]
        assert_valid_lists(results[0].lists, (360, depth))
        assert_valid_scores(results[0])
        actual, *alternatives = (compute_reference_map(result.lists, labels) for result in results)
        assert actual > min(alternatives) - 3
