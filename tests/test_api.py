import inspect
import pickle
import pydoc
import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors, kneighbors_graph
from support import ROOT, make_blobs

from ctxexp import measure, rank, rerank
from ctxexp.errors import InputError, ParameterError
from ctxexp.parameters import get_parameters
from ctxexp.pipeline import reordering
from ctxexp.rerank import aqe, auto, cprr


def test_the_documented_example_runs():
    names = {}
    exec((ROOT / "docs/python.md").read_text().split("```")[1].removeprefix("python"), names)
    assert names["results"].shape == (100, 1000)


def test_tensors_and_frames_give_the_arrays_result():
    vectors, labels = make_blobs()
    expected = cprr(features=vectors)
    for features in (torch.tensor(vectors, requires_grad=True), pd.DataFrame(vectors), vectors.tolist()):
        assert (cprr(features=features) == expected).all()
    assert (
        cprr([torch.tensor(rank(vectors)), pd.DataFrame(rank(vectors))]) == cprr([rank(vectors)] * 2)
    ).all()
    assert measure(torch.tensor(expected), pd.Series(labels).map("class {}".format)) == measure(
        expected, labels
    )


def test_distances_and_similarities_give_the_vectors_lists():
    vectors = make_blobs((9, 9))[0]
    distances = cdist(vectors, vectors)
    assert (rank(distances=distances) == rank(vectors)).all()
    assert (rank(similarities=1 / (1 + distances)) == rank(vectors)).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_judgements_alone_score_separate_queries():
    scores = measure([[4, 0, 1, 2]], judgements=[{"easy": [0], "hard": [2], "junk": [1]}])
    assert scores["MAP"] == pytest.approx(100 * 5 / 12)


def test_a_default_k_is_capped_and_an_explicit_one_is_rejected():
    lists = rank(make_blobs((6, 6))[0])
    with pytest.warns(UserWarning, match=r"^k is capped from 20 to 12"):
        assert cprr(lists).shape == (12, 12)
    with pytest.raises(InputError, match=r"^k=20 needs lists of 20"):
        cprr(lists, k=20)


def test_parameter_error_has_the_name_the_value_and_the_expected_value():
    with pytest.raises(ParameterError) as error:
        cprr(features=make_blobs()[0], k=1)
    assert (error.value.parameter, error.value.value, error.value.expected) == ("k", 1, "at least 2")


def test_warnings_reach_python_and_nothing_is_printed(capfd):
    vectors = make_blobs()[0]
    for call, message in (
        (lambda: cprr(features=vectors[:150], queries=vectors[150:]), "Queries influenced each other"),
        (lambda: rank(vectors, depth=500), "^depth is capped from 500 to 180"),
        (lambda: rerank.rrf(features=vectors), "RRF left the lists unchanged"),
    ):
        with pytest.warns(UserWarning, match=message) as caught:
            call()
        assert caught[0].filename == __file__
    code = "import numpy, ctxexp; ctxexp.rank(numpy.eye(30))"
    assert subprocess.run([sys.executable, "-c", code], check=True) and capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", rerank.NAMES)
def test_method_can_be_pickled_and_documents_its_parameters(name):
    method = getattr(rerank, name)
    assert pickle.loads(pickle.dumps(method)) is method
    text = pydoc.plain(pydoc.render_doc(method))
    for parameter in [*get_parameters(method.function), "features", "return_scores"]:
        assert f"{parameter}:" in text and parameter in inspect.signature(method).parameters


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", rerank.NAMES)
def test_scores_are_finite_and_never_rise(name, monkeypatch):
    method, vectors = getattr(rerank, name), make_blobs()[0]
    jobs = [{"features": vectors}, {"features": vectors[:160], "queries": vectors[160:]}]
    for min_item_count, job in product((50_000, 0), jobs):
        monkeypatch.setattr(reordering, "MIN_ITEM_COUNT", min_item_count)
        scores, lists = method(**job, depth=100, return_scores=True)
        assert scores.shape == lists.shape and scores.dtype == np.float32
        assert (
            np.isfinite(scores).all()
            and (np.diff(scores) <= 0).all()
            and (np.ptp(scores, axis=1) > 0).mean() > 0.8
        )
        assert (lists == method(**job, depth=100)).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["none", "borda", "rrf"])
def test_result_is_never_a_view_of_the_input(name):
    lists = rank(make_blobs()[0], depth=30)
    assert not np.shares_memory(getattr(rerank, name)(lists), lists)


@pytest.mark.parametrize("depth", [60, 180])
def test_search_engine_output_is_input(depth):
    vectors = make_blobs()[0]
    distances, ids = NearestNeighbors(n_neighbors=depth).fit(vectors).kneighbors(vectors)
    assert rerank.none(ids, distances=distances, return_scores=True)[0] == approx(-distances, abs=1e-3)
    assert (auto(ids, similarities=-distances) == auto(ids)).all()
    graph = kneighbors_graph(vectors, depth - 1, mode="distance")
    assert (rank(distances=graph) == ids).all()
    expected = rerank.kreciprocal(distances=cdist(vectors, vectors), depth=depth)
    assert (rerank.kreciprocal(ids, distances=distances)[:, :5] == expected[:, :5]).mean() > 0.8


X = make_blobs()[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rank(np.where(np.arange(180)[:, None] == 7, np.nan, X)), "features: .*7"),
        (lambda: rank(X, queries=X[:, :3]), "queries have 3 values each and features 16"),
        (lambda: rank(X, depth=0), "^depth=0 is out of range"),
        (lambda: cprr(features=X, kk=3), "unknown key 'kk'; did you mean 'k'"),
        (lambda: cprr(features=X, iterations=10**6), "^iterations=1000000 .* at most 10000"),
        (lambda: rank(distances=-cdist(X, X)), "set similarities=$"),
        (lambda: aqe(rank(X)), "^aqe needs vectors"),
        (lambda: rank(X, metric="cityblock", index="faiss"), "cannot search by cityblock"),
        (lambda: rank(distances=cdist(X, X), metric="cosine"), "need vectors"),
        (lambda: rank(), "there is no input"),
        (lambda: rank([X, X]), "takes one array"),
        (lambda: cprr(rank(X), features=X[:50]), "lists has 180 rows but features has 50"),
        (lambda: cprr(rank(X), features=X[:170], queries=X[170:]), "cannot be added to lists"),
        (lambda: cprr(rank(X) + 1), "1-based"),
        (lambda: measure(rank(X), np.zeros(5)), "labels"),
        (lambda: measure([[0, 9]], [1, 2, 1], query_labels=[1]), "id 9 is outside 0 to 2"),
        (lambda: measure([[0, 0]], [1, 2, 1], query_labels=[1]), "more than once|repeat"),
    ],
)
def test_bad_input_is_rejected_in_python_terms(call, message):
    with pytest.raises(InputError, match=message):
        call()
