import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import assert_valid_lists, make_blobs

from ctxexp import rank
from ctxexp.neighbors.ivf import IvfIndex, compute_recall
from ctxexp.neighbors.search import create_index, get_rows, search_neighbors
from ctxexp.space import MatrixSpace, VectorSpace


def assert_nearest(lists, distances):
    """Assert that the lists' distances are the smallest ones, in order, up to near ties."""
    expected = np.sort(distances, axis=1)[:, : lists.shape[1]]
    np.testing.assert_allclose(
        np.take_along_axis(distances, lists, axis=1), expected, rtol=1e-4, atol=1e-7 * distances.max()
    )


@pytest.mark.parametrize("dimensions", [2, 8, 9, 300])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock", "braycurtis"])
def test_rank_matches_float64_brute_force(dimensions, metric):
    vectors = np.abs(make_blobs((100,) * 5, dimensions)[0])
    for depth in (4, 120):
        lists = rank(vectors, depth=depth, metric=metric)
        assert_valid_lists(lists, (500, depth))
        assert_nearest(lists, cdist(vectors, vectors, metric))


@pytest.mark.parametrize("index", ["exact", "balltree"])
@pytest.mark.parametrize(("offset", "scale"), [(1e4, 1), (0, 1e25), (0, 1e-25)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_offset_and_scale_do_not_change_lists(index, offset, scale, dtype):
    vectors = (make_blobs(dimensions=200)[0].astype(np.float64) * scale + offset).astype(dtype)
    assert_nearest(rank(vectors, depth=50, index=index), cdist(vectors, vectors))


def test_a_far_outlier_does_not_change_other_lists():
    vectors = make_blobs(dimensions=64)[0]
    vectors[0] = 1e9
    distances = cdist(vectors[1:], vectors)
    assert (rank(vectors, depth=5)[1:] == np.argsort(distances, axis=1)[:, :5]).all()


@pytest.mark.parametrize("dimensions", [3, 20])
def test_ties_go_to_the_lower_id_and_the_query_is_first(dimensions):
    vectors = np.random.default_rng(0).integers(0, 2, (200, dimensions))
    distances = cdist(vectors, vectors) - np.eye(200)
    assert (rank(vectors, depth=20) == np.argsort(distances, axis=1, kind="stable")[:, :20]).all()


@pytest.mark.parametrize("depth", [2, 300])
def test_symmetric_search_gives_the_same_lists(depth, monkeypatch):
    vectors = np.random.default_rng(0).integers(0, 4, (4500, 64)).astype(np.float32)  # exact, with many ties
    vectors[100:900] = vectors[0]
    lists = search_neighbors(VectorSpace(vectors), depth)
    monkeypatch.setattr("ctxexp.neighbors.exact.should_use_symmetric_search", lambda *_: False)
    assert (lists == search_neighbors(VectorSpace(vectors), depth)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("dimension_count", [3, 40])
@pytest.mark.parametrize("step", [1e3, 1e6, 1e9])
def test_a_column_of_zero_or_a_huge_value_gives_float64_lists(dtype, dimension_count, step):
    vectors = make_blobs(dimensions=dimension_count)[0].astype(dtype)
    vectors[:, 0] = step * (np.arange(len(vectors)) % 2)
    gallery, queries = vectors[:160], vectors[160:]
    for lists, distances in (
        (rank(gallery, depth=30), cdist(gallery, gallery)),
        (rank(gallery, queries=queries, depth=30), cdist(queries, gallery)),
    ):
        np.testing.assert_allclose(np.take_along_axis(distances, lists, 1), np.sort(distances)[:, :30], 1e-5)


@pytest.mark.parametrize(
    ("metric", "kind", "dimension_count"),
    [
        ("euclidean", "exact", 30),
        ("euclidean", "exact", 2),
        ("cosine", "balltree", 30),
        ("cosine", "auto", 30),
        ("cityblock", "auto", 30),
        (None, "auto", 30),
    ],
)
def test_index_returns_distances_and_ids(metric, kind, dimension_count):
    vectors = make_blobs((100,) * 6, dimension_count)[0]
    gallery, queries = vectors[:560], vectors[560:]
    expected = cdist(queries, gallery, metric or "euclidean")
    space = VectorSpace(gallery, metric) if metric else MatrixSpace(cdist(gallery, gallery).astype("f"))
    index = create_index(space, 5, kind).fit(get_rows(space))
    distances, ids = index.search(queries if metric else expected.astype("f"), 5)
    assert ids.dtype == np.int32 and distances.dtype == np.float32 and (np.diff(distances) >= 0).all()
    assert_nearest(ids, expected)
    np.testing.assert_allclose(distances, np.sort(expected)[:, :5], rtol=1e-4)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("depth", [7, 1500])
def test_a_query_gets_the_same_list_alone_and_in_a_batch(metric, depth):
    rng = np.random.default_rng(0)
    gallery, queries = rng.normal(size=(1500, 48)).astype("f"), rng.normal(size=(60, 48)).astype("f")
    gallery[1000:] = gallery[:500] * np.float32(1 + 2e-7)  # near ties
    gallery[600:630] = queries[3]  # exact ties past the last rank
    index = create_index(VectorSpace(gallery, metric), depth).fit(gallery)
    lists = index.search_ids(queries, depth)
    assert lists[3, :7].tolist() == list(range(600, 607))
    assert all(
        (index.search_ids(query[None], depth) == row).all() for query, row in zip(queries, lists, strict=True)
    )


def test_hamming_reads_bits_and_packed_bytes_alike():
    bits = np.random.default_rng(0).integers(0, 2, (90, 64), np.uint8)
    expected = 64 * cdist(bits[80:], bits[:80], "hamming")
    for vectors in (bits, np.packbits(bits, axis=1)):
        distances, lists = rank(vectors[:80], queries=vectors[80:], metric="hamming", return_scores=True)
        assert (lists == expected.argsort(kind="stable")).all() and (distances == np.sort(expected)).all()


def test_approximate_index_finds_most_neighbors_on_any_number_of_threads(monkeypatch):
    vectors = make_blobs((100,) * 60, 24)[0]
    index = IvfIndex().fit(vectors)
    lists = index.search_gallery(50)
    assert_valid_lists(lists, (6000, 50))
    recall = compute_recall(lists, rank(vectors, depth=50))
    assert 0.95 < recall < 1
    assert index.measure_recall(vectors, lists) == pytest.approx(recall, abs=0.01)
    monkeypatch.setenv("CTXEXP_THREADS", "1")
    with pytest.warns(UserWarning, match=r"approximate \(faiss\).* 9\d\.\d% of the 50 true"):
        assert (rank(vectors, depth=50, index="faiss") == lists).all()


def test_large_gallery_is_approximate_only_for_many_searches(monkeypatch):
    monkeypatch.setattr("ctxexp.neighbors.search.MAX_EXACT_ITEMS", 100)
    monkeypatch.setattr("ctxexp.neighbors.search.MIN_APPROXIMATE_QUERIES", 50)
    vectors = make_blobs()[0]
    assert not create_index(VectorSpace(vectors), 10, query_count=1).is_approximate
    with pytest.warns(UserWarning, match="approximate"):
        rank(vectors, depth=10)


def test_faiss_can_be_kept_out_of_the_callers_process(tmp_path):
    vectors = make_blobs()[0]
    np.save(tmp_path / "x.npy", vectors)
    (tmp_path / "script.py").write_text(
        "import sys, numpy, ctxexp, ctxexp.pipeline.plain_lists as plain_lists\n"
        "plain_lists.ISOLATES_FAISS = True\n"
        "numpy.save('lists.npy', ctxexp.rank(numpy.load('x.npy'), depth=10, index='faiss'))\n"
        "assert 'faiss' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-W", "ignore", "script.py"], cwd=tmp_path, check=True)
    assert (np.load(tmp_path / "lists.npy") == IvfIndex().fit(vectors).search_gallery(10)).all()
