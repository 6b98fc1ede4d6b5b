"""Properties common to the methods that UDLF lacks."""

import numpy as np
import pytest
from reference_implementations import compute_relative_distances, make_ranking, run_on_ranking
from support import assert_valid_lists, compute_reference_map, make_blobs, search_with_queries

from ctxexp import rerank
from ctxexp.neighbors.search import search_neighbors
from ctxexp.rerank.common.base_scores import MAX_EXACT_ITEM_COUNT, make_relative_distance
from ctxexp.space import Ranking, VectorSpace

METHOD_NAMES = ["kreciprocal", "gnn", "aqe", "diffusion", "ecn", "superglobal", "cas"]
POINTS = make_blobs((20,) * 4)[0]
EDGE_CASES = {
    "three items": (POINTS[:3], 3),
    "depth 2": (POINTS, 2),
    "duplicates": (np.ones((40, 4), np.float32), 30),
    "all zero": (np.zeros((40, 4), np.float32), 30),
    "some zero": (POINTS * (np.arange(80) % 9 > 0)[:, None], 60),
    "opposites": (np.float32([[1], [-1], [2], [-2], [-3]]), 5),
    "huge": (POINTS * 1e30, 40),
    "tiny": (POINTS * 1e-30, 40),
    "float64": (POINTS.astype(np.float64) + 1e9, 40),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", EDGE_CASES)
@pytest.mark.parametrize("name", METHOD_NAMES)
def test_method_returns_valid_lists_for_edge_cases(name, case):
    vectors, depth = EDGE_CASES[case]
    space = VectorSpace(vectors)
    lists = search_neighbors(space, depth)
    for ranking in Ranking(lists.copy(), space), Ranking.of(lists.copy(), vectors):
        result = getattr(rerank, name).configure({}, depth).run([ranking])
        assert_valid_lists(result.lists, lists.shape)
        assert np.isfinite(result.space.vectors).all()
        assert (ranking.lists == lists).all()


@pytest.mark.parametrize("name", METHOD_NAMES)
def test_method_improves_map_independently_of_thread_count(name, monkeypatch):
    vectors, labels = make_blobs((80,) * 8, dimensions=32, spread=1.6)
    space = VectorSpace(vectors)
    ranking, results = Ranking(search_neighbors(space, 200), space), []
    for thread_count in "1", "3":
        monkeypatch.setenv("CTXEXP_THREADS", thread_count)
        results.append(run_on_ranking(getattr(rerank, name), ranking))
    assert (results[0] == results[1]).all()
    assert compute_reference_map(results[0], labels) > compute_reference_map(ranking.lists, labels) + 5


@pytest.mark.parametrize(
    ("name", "parameters"), [("aqe", {}), ("aqe", {"dba": 5}), ("diffusion", {}), ("superglobal", {})]
)
def test_separate_query_is_independent_of_batch(name, parameters):
    method, ranking = getattr(rerank, name), make_ranking(60, queries=50)
    batch_lists = run_on_ranking(method, ranking, **parameters)
    assert_valid_lists(batch_lists[:100], (100, 60))
    assert batch_lists.max() < 100 and (np.diff(np.sort(batch_lists)) > 0).all()
    for query in range(100, 150, 7):
        rows = [*range(100), query]
        single_query = Ranking(ranking.lists[rows], VectorSpace(ranking.space.vectors[rows]), 1)
        assert (run_on_ranking(method, single_query, **parameters)[-1] == batch_lists[query]).all()


@pytest.mark.parametrize("name", ["aqe", "diffusion", "superglobal"])
def test_zero_query_keeps_its_listed_items(name):
    space = VectorSpace(np.vstack([POINTS, 0 * POINTS[:1]]))
    ranking = search_with_queries(space, 30, 1)
    assert set(run_on_ranking(getattr(rerank, name), ranking)[-1]) == set(ranking.lists[-1])


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_relative_distance_approximates_row_maxima(metric):
    vectors = make_blobs((MAX_EXACT_ITEM_COUNT // 10,) * 12)[0]
    farthest_ids = compute_relative_distances(vectors, metric).argmax(axis=1).astype(np.int32)
    distances = make_relative_distance(VectorSpace(vectors, metric))(
        np.arange(len(vectors), dtype=np.int32), farthest_ids[:, None]
    )
    assert np.mean(np.abs(distances - 1) < 1e-4) > 0.98 and distances.max() < 1.1
