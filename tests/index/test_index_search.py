import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import make_blobs

from ctxexp import Index, measure, rank, rerank
from ctxexp.errors import InputError
from ctxexp.neighbors.ivf import compute_recall
from ctxexp.pipeline import reordering
from ctxexp.rerank.methods.auto import cells

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*is capped", "ignore:auto left", "ignore:MAP counts", "error::RuntimeWarning"
)


def test_search_equals_batch_run(index, vectors, method_name):
    expected = getattr(rerank, method_name)(features=vectors[:400], queries=vectors[400:], return_scores=True)
    for k in (1, 10, 400):
        scores, ids = index.search(vectors[400:], k)
        assert scores.dtype == np.float32 and ids.dtype == np.int64
        assert np.array_equal(ids, expected[1][:, :k])
        assert scores == pytest.approx(expected[0][:, :k], abs=1e-6)


@pytest.mark.parametrize(("name", "parameters"), [("aqe", {"k": 5, "dba": 4}), ("diffusion", {"k": 9})])
def test_build_passes_parameters_metric_and_depth(vectors, name, parameters):
    options, method = {"metric": "cosine", "depth": 60, **parameters}, getattr(rerank, name)
    index = Index.build(vectors[:400], rerank=method, **options)
    expected = method(features=vectors[:400], queries=vectors[400:], **options)
    assert np.array_equal(index.search(vectors[400:], 60)[1], expected)
    assert (index.rerank, index.parameters, index.metric) == (name, parameters, "cosine")
    assert len(np.unique(index.search(vectors[400], 300)[1])) == 300


def test_search_is_independent_of_batch(index, vectors):
    scores, ids = index.search(vectors[400:], 50)
    for row in (0, 33, 79):
        single_scores, single_ids = index.search(vectors[400 + row], 50)
        assert np.array_equal(single_ids, ids[[row]]) and np.array_equal(single_scores, scores[[row]])


def test_search_returns_equal_item_first(index, vectors):
    index.add(vectors[400:420])
    assert np.array_equal(index.search(vectors[:420], 3)[1][:, 0], np.arange(420))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock", "braycurtis"])
@pytest.mark.parametrize("dimension_count", [3, 300])
def test_auto_returns_equal_item_first_under_each_metric(metric, dimension_count):
    gallery = np.abs(make_blobs((30,) * 6, dimension_count)[0])
    scores, ids = Index.build(gallery, metric=metric).search(gallery, 2)
    assert np.array_equal(ids[:, 0], np.arange(180)) and (scores[:, 0] == 1).all()


def test_auto_returns_item_first_for_noisy_copy(vectors):
    noise = np.random.default_rng(0).normal(0, 1e-4, vectors.shape)
    assert np.array_equal(Index.build(vectors).search(vectors + noise, 1)[1][:, 0], np.arange(480))


@pytest.mark.parametrize("allowed_count", [0, 3, 50, 390])
def test_search_filters_full_ranking_by_allowed_ids(index, vectors, allowed_count):
    allowed_ids = np.random.default_rng(0).permutation(400)[:allowed_count]
    all_scores, all_ids = index.search(vectors[400:], 400)
    is_allowed = np.isin(all_ids, allowed_ids)
    scores, ids = index.search(vectors[400:], 10, allowed_ids=allowed_ids)
    assert np.array_equal(ids, all_ids[is_allowed].reshape(80, allowed_count)[:, :10])
    assert scores == pytest.approx(all_scores[is_allowed].reshape(80, allowed_count)[:, :10])


def test_search_returns_allowed_ids_beyond_depth(vectors, method_name):
    index, allowed_ids = Index.build(vectors[:400], rerank=method_name, depth=20), {3, 77, 150, 399}
    scores, ids = index.search(vectors[400:], 10, allowed_ids=allowed_ids)
    assert (np.sort(ids, axis=1) == sorted(allowed_ids)).all() and (np.diff(scores, axis=1) <= 0).all()


@pytest.mark.parametrize("item_count", [1, 2, 5, 63, 64])
def test_search_narrows_result_for_small_gallery(vectors, method_name, item_count):
    index = Index.build(vectors[:item_count], rerank=method_name)
    scores, ids = index.search(vectors[400:403], 100)
    assert (np.sort(ids, axis=1) == np.arange(item_count)).all() and np.isfinite(scores).all()
    assert index.search(vectors[:0], 1)[1].shape == (0, 1)


def test_auto_scores_unrelated_query_low(vectors):
    index, rng = Index.build(vectors[:400]), np.random.default_rng(0)
    assert np.median(index.search(vectors[400:], 1)[0]) > 0.6
    for queries in (rng.normal(0, 4, (20, 24)), 10 * vectors[400:], vectors[400:] + 1e30):
        scores = index.search(queries, 5)[0]
        assert 0 <= scores.min() <= scores.max() < 0.1


def test_auto_scores_noise_with_gallery_variance_low():
    vectors = make_blobs((40,) * 10, 200, 1.5)[0]
    index, noise = Index.build(vectors[40:]), np.random.default_rng(1).normal(0, vectors.std(), (40, 200))
    assert index.search(noise, 1)[0].max() < 0.2 and np.median(index.search(vectors[:40], 1)[0]) > 0.6


@pytest.mark.parametrize("factor", [2.0**-200, 2.0**80])
def test_search_is_scale_invariant(index, vectors, method_name, factor):
    scaled = vectors.astype(np.float64) * factor
    actual = Index.build(scaled[:400], rerank=method_name).search(scaled[400:])[1]
    assert (actual == index.search(vectors[400:])[1]).mean() > 0.99


@pytest.mark.parametrize("gallery", [np.zeros((150, 20)), np.repeat(np.eye(3), 50, axis=0), np.eye(150)])
def test_search_returns_distinct_ids_for_degenerate_gallery(gallery, method_name):
    index = Index.build(gallery, rerank=method_name)
    index.add(gallery[:5])
    scores, ids = index.search(np.vstack([gallery[:2], np.ones(gallery.shape[1])]), 155)
    assert (np.sort(ids, axis=1) == np.arange(155)).all()
    assert np.isfinite(scores).all() and (np.diff(scores, axis=1) <= 0).all()


def test_search_unpacks_bytes_that_resemble_bits():
    gallery = np.random.default_rng(0).integers(0, 256, (100, 4), np.uint8)
    gallery[7] = [1, 0, 0, 1]
    scores, ids = Index.build(gallery, rerank="none", metric="hamming").search([1, 0, 1, 1], 1)
    assert (ids.item(), scores.item()) == (7, -1)


def test_build_copies_features(vectors, method_name):
    gallery = vectors[:400].copy()
    index = Index.build(gallery, rerank=method_name)
    expected = index.search(vectors[400:])
    gallery[:] = 1
    assert all(map(np.array_equal, index.search(vectors[400:]), expected, strict=True))


def test_large_gallery_keeps_ids_and_quality(monkeypatch):
    vectors, labels = make_blobs((60,) * 55, 24, 1.1)
    gallery, queries = vectors[200:], vectors[:200]
    assert len(gallery) > cells.MAX_EXACT_ITEMS
    monkeypatch.setattr(reordering, "MIN_ITEM_COUNT", 0)
    index = Index.build(gallery, depth=150)
    assert np.array_equal(index.search(gallery[::10], 1)[1][:, 0], np.arange(0, 3100, 10))
    plain_map, index_map = (
        measure(lists, labels[200:], query_labels=labels[:200])["MAP"]
        for lists in (rank(gallery, queries=queries, depth=150), index.search(queries, 150)[1])
    )
    assert index_map > plain_map + 10


def test_cell_index_finds_nearly_all_exact_neighbors():
    points = make_blobs((100,) * 60, 16, 1.0)[0]
    gallery, queries = points[100:], points[:100]
    index = cells.CellIndex.fit(gallery, rank(gallery, depth=30))
    ids, distances = index.search(queries, 15, np.ones(5900, bool))
    expected = cdist(queries, gallery, "sqeuclidean")
    assert compute_recall(ids, np.argsort(expected, axis=1)[:, :15]) > 0.99
    assert distances == pytest.approx(np.take_along_axis(expected, ids, axis=1), rel=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rerank": "cprr"}, "rerank=cprr cannot be served .* aqe, auto, diffusion"),
        ({"rerank": "atuo"}, "did you mean 'auto'"),
        ({"joint": True}, "^joint=True ranks queries together"),
        ({"rerank": "aqe", "k": 50, "depth": 20}, "^k=50 needs lists of 51"),
        ({"gamma": 2}, "unknown .*'gamma'"),
        ({"metric": "manhattan"}, "unknown metric 'manhattan'"),
        ({"depth": 1}, "^depth=1"),
        ({"ids": [1, 2]}, "ids has 2 values but features has 3 rows"),
        ({"ids": ["a", "b", "a"]}, "ids repeats 'a'"),
        ({"ids": ["a", 1, 2]}, "either integers or strings"),
        ({"ids": [0.0, 1.0, 2.0]}, "type float"),
        ({"ids": [0, 1, 2**63]}, "beyond 64 bits"),
        ({"metadata": {1, 2}}, "metadata is not a JSON value"),
    ],
)
def test_build_rejects_invalid_arguments(vectors, arguments, message):
    with pytest.raises(InputError, match=message):
        Index.build(vectors[:3], **arguments)
