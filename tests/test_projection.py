import numpy as np
import pytest
from scipy.spatial.distance import pdist
from support import assert_valid_lists, make_blobs

from ctxexp import measure, project, rank
from ctxexp.errors import InputError
from ctxexp.neighbors.ivf import compute_recall
from ctxexp.utils.parallel import limit_blas_threads


def test_duplicates_share_one_point_and_classes_stay_together():
    vectors, labels = make_blobs((40,) * 5, spread=0.8)
    vectors[:30], labels[:30] = vectors[0], labels[0]
    points = project(vectors)
    assert points.shape == (200, 2) and (points[:30] == points[0]).all()
    assert_valid_lists(rank(points, depth=20), (200, 20))
    assert measure(rank(points), labels)["MAP"] > 95


def test_umap_depends_on_the_seed_and_not_on_the_thread_count(monkeypatch):
    import numba

    vectors, results = make_blobs()[0], []
    for thread_count in (1, numba.config.NUMBA_NUM_THREADS):
        monkeypatch.setenv("CTXEXP_THREADS", str(thread_count))
        numba.set_num_threads(thread_count)
        results.append(project(vectors, dimensions=3, seed=4))
    assert results[0].shape == (180, 3) and (results[0] == results[1]).all()
    assert (project(vectors, dimensions=3, seed=5) != results[0]).any()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_seed_gives_the_layout_that_umap_learn_gives(metric):
    from umap import UMAP

    vectors = make_blobs((40,) * 5, 100, spread=3)[0].astype(np.float32)
    with limit_blas_threads():
        expected = UMAP(metric=metric, random_state=7, compatibility_layout=True).fit_transform(vectors)
    assert (project(vectors, seed=7, metric=metric) == expected).all()


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_umap_handles_extreme_scales(scale):
    vectors = make_blobs((100,) * 2, 2, spread=3)[0].astype(np.float32)
    lists = rank(project(vectors * np.float32(scale)), depth=10)
    assert compute_recall(lists, rank(vectors, depth=10)) > 0.7


def test_umap_needs_five_distinct_items():
    assert np.isfinite(project(make_blobs((6, 6))[0])).all()
    with pytest.raises(InputError, match="needs 5 distinct items"):
        project(np.ones((50, 4)))


def test_pca_with_all_components_keeps_distances():
    vectors = make_blobs()[0].astype(np.float64) + 1e4
    np.testing.assert_allclose(pdist(project(vectors, "pca")), pdist(vectors), rtol=1e-3)
    assert project(vectors, "pca", dimensions=3, whiten=True).std(axis=0) == pytest.approx(1, abs=0.01)
