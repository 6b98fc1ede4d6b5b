import numpy as np
import pytest
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import make_blobs

from ctxexp import Index
from ctxexp.errors import InputError
from ctxexp.index.transformer import RerankTransformer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
VECTORS, LABELS = make_blobs(spread=0.7)


@parametrize_with_checks([RerankTransformer()])
def test_transformer_passes_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_without_reranking_the_graph_is_that_of_scikit_learn(mode):
    actual, expected = (
        transformer.fit(VECTORS[:150]).transform(VECTORS[140:])
        for transformer in (RerankTransformer(mode=mode, rerank="none"), KNeighborsTransformer(mode=mode))
    )
    assert type(actual) is type(expected) and (actual.indices == expected.indices).all()
    np.testing.assert_allclose(actual.data, expected.data, atol=1e-2)


def test_graph_has_the_lists_of_the_index_and_feeds_clustering():
    graph = RerankTransformer(n_neighbors=20).fit_transform(VECTORS)
    assert (graph.indices.reshape(180, 21) == Index.build(VECTORS).search(VECTORS, 21)[1]).all()
    assert (np.diff(graph.data.reshape(180, 21)) >= 0).all() and graph.data.min() == 0
    model = make_pipeline(
        RerankTransformer(n_neighbors=20), DBSCAN(np.median(graph.data), metric="precomputed")
    )
    assert adjusted_rand_score(LABELS, model.fit_predict(VECTORS)) > 0.8


def test_more_neighbors_than_samples_is_an_error():
    with pytest.raises(InputError, match="n_neighbors=5 needs 6 training samples"):
        RerankTransformer().fit_transform(VECTORS[:5])
