"""The plain order after the lists, and queries that are also gallery items."""

import json

import numpy as np
import pytest
from pytest import approx
from support import SHARED, make_blobs, needs_shared

from ctxexp import measure, rank
from ctxexp.errors import InputError
from ctxexp.evaluation import context
from ctxexp.evaluation.ground_truth import GroundTruth
from ctxexp.evaluation.protocols import build_scorer
from ctxexp.runs import Run

VECTORS, LABELS = make_blobs(spread=2.5)
GALLERY, QUERIES = VECTORS[:150], VECTORS[150:]


def make_ground_truth(protocol):
    rng = np.random.default_rng(0)
    if protocol == "revisited":
        splits = (rng.permutation(150)[:18].reshape(3, 6) for _ in QUERIES)
        return {"judgements": [dict(zip(("easy", "hard", "junk"), ids, strict=True)) for ids in splits]}
    cameras = rng.integers(3, size=180)
    return {
        "labels": LABELS[:150],
        "query_labels": LABELS[150:],
        "cameras": cameras[:150],
        "query_cameras": cameras[150:],
    }


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock"])
@pytest.mark.parametrize("protocol", ["reid", "revisited"])
def test_reranked_top_is_followed_by_the_plain_order(protocol, metric):
    plain, truth = rank(GALLERY, queries=QUERIES, metric=metric), make_ground_truth(protocol)
    top = np.random.default_rng(1).permuted(plain[:, :60], axis=1)[:, :25]
    full = np.array([[*row, *order[~np.isin(order, row)]] for row, order in zip(top, plain, strict=True)])
    actual = measure(top, **truth, features=GALLERY, queries=QUERIES, metric=metric, per_query=True)
    for name, expected in measure(full, **truth, per_query=True).items():
        assert actual[name] == approx(expected, nan_ok=True), name


def test_truncated_map_is_reported_where_the_tail_is_unavailable(monkeypatch):
    lists, truth = rank(GALLERY, queries=QUERIES, depth=20), make_ground_truth("reid")
    vectors = {"features": GALLERY, "queries": QUERIES}
    truncated, full = (measure(lists, **truth, **vectors, tail=tail)["MAP"] for tail in (False, None))
    assert truncated < full
    with pytest.warns(UserWarning, match="only the first 20 of 150 ranks"):
        assert measure(lists, **truth)["MAP"] == truncated
    with pytest.raises(InputError, match="tail=True needs vectors"):
        measure(lists, **truth, tail=True)
    monkeypatch.setattr(context, "MAX_DEFAULT_TAIL_PAIRS", 100)
    with pytest.warns(UserWarning, match="set tail=True"):
        assert measure(lists, **truth, **vectors)["MAP"] == truncated
    assert measure(lists, **truth, **vectors, tail=True)["MAP"] == full


def test_query_in_the_gallery_is_not_its_own_match():
    lists, gallery_ids = np.int32([[0, 2, 1], [2, 0, 1]]), np.int32([0, -1])
    by_label = GroundTruth(np.array(list("aab" + "ab")), query_gallery_ids=gallery_ids)
    judgements = [{"easy": np.array([0, 1])}, {"easy": np.array([2])}]
    by_judgement = GroundTruth(judgements=judgements, query_gallery_ids=gallery_ids)
    for truth in (by_label, by_judgement):
        assert build_scorer({"ap": "plain"}, truth, 5, 2, 3)(lists).per_query["MAP"] == approx([50, 100])


def test_python_detects_queries_in_the_gallery():
    lists = rank(VECTORS, queries=VECTORS)
    actual = measure(lists, LABELS, query_labels=LABELS, features=VECTORS, queries=VECTORS)
    assert actual["MAP"] == approx(measure(rank(VECTORS), LABELS, protocol="reid")["MAP"])


def test_queries_that_share_a_match_form_one_group():
    judgements = [{"easy": np.array(ids), "junk": np.array([9])} for ids in ([0, 1], [5], [1, 2], [2], [6])]
    groups = build_scorer({}, GroundTruth(judgements=judgements), 15, 5, 10).groups
    assert groups.tolist() == [0, 1, 0, 0, 2]


def test_command_line_gives_the_full_depth_figure(run_cli, tmp_path):
    (tmp_path / "gnd.json").write_text(
        json.dumps(make_ground_truth("revisited")["judgements"], default=np.ndarray.tolist)
    )
    np.save("gallery.npy", GALLERY)
    np.save("queries.npy", QUERIES)
    data = ["dataset=embeddings", "dataset.path=gallery.npy", "dataset.queries=queries.npy", "rerank=none"]
    for depth in (20, "null"):
        run_cli(*data, "dataset.judgements=gnd.json", f"ranking.depth={depth}", f"out=depth-{depth}")
    short, full = (Run.open(tmp_path / f"depth-{depth}") for depth in (20, "null"))
    assert short.stages["rerank"]["values"] == approx(full.stages["rerank"]["values"])
    assert "followed by the plain order" in short.record["description"]


@needs_shared
def test_roxford_baseline_is_the_published_protocols_by_default(run_cli, tmp_path):
    files = {"path": "gallery.npy", "queries": "query.npy", "judgements": "gnd.json"}
    data = [f"dataset.{key}={SHARED / 'features/roxford' / name}" for key, name in files.items()]
    run_cli("dataset=embeddings", *data, "ranking.metric=cosine", "rerank=none", "out=run")
    values = Run.open(tmp_path / "run").stages["rerank"]["values"]
    assert (values["MAP"], values["MAP-Hard"]) == approx((55.94, 29.57), abs=0.005)
