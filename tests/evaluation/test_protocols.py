import subprocess
import sys

import numpy as np
import pytest
from omegaconf import OmegaConf
from pytest import approx
from support import ROOT, compute_reference_map, load_udlf_reference, make_blobs, needs_shared

from ctxexp.errors import InputError
from ctxexp.evaluation.ground_truth import GroundTruth
from ctxexp.evaluation.protocols import PROTOCOLS, build_scorer
from ctxexp.parameters import get_parameters
from ctxexp.rerank import cprr
from ctxexp.space import Ranking


def as_strings(values):
    return None if values is None else np.array(list(values)).astype(str)


def make_scorer(labels, depth, query_count=0, cameras=None, defaults=None, **settings):
    return build_scorer(
        settings,
        GroundTruth(as_strings(labels), as_strings(cameras)),
        len(labels),
        query_count,
        depth,
        defaults or {},
    )


def make_judged_scorer(judgements, gallery_size, **settings):
    truth = GroundTruth(
        judgements=[{grade: np.array(ids) for grade, ids in query.items()} for query in judgements]
    )
    return build_scorer(settings, truth, gallery_size + len(judgements), len(judgements), gallery_size)


def make_identity_lists(query_count, depth):
    return np.tile(np.arange(depth, dtype=np.int32), (query_count, 1))


def rank_exactly(points, gallery):
    return np.linalg.norm(points[:, None] - gallery, axis=2).argsort(axis=1).astype(np.int32)


def test_udlf_matches_worked_example():
    lists = np.array([[0, 3, 1], [1, 0, 2], [2, 3, 4], [3, 4, 0], [4, 0, 3]], np.int32)
    scorer = make_scorer("aaabb", 3, precision=[2], recall=[3], ndcg=[])
    scores = scorer(lists)
    assert scores.per_query["MAP"] == approx(100 * np.array([5 / 9, 1, 1 / 3, 1, 5 / 6]))
    assert list(scores.values) == ["P@2", "Recall@3", "MAP"]
    assert scores.values["P@2"] == approx(70)
    assert scores.values["Recall@3"] == approx(100 * (2 / 3 + 1) / 2), "the mean is over classes"
    assert (scorer.protocol, scorer.headline) == ("udlf", "MAP")


def test_udlf_divides_by_the_depth_where_a_class_is_larger():
    lists = (np.arange(100)[:, None] // 50 * 50 + (np.arange(100)[:, None] + np.arange(20)) % 50).astype("i4")
    scorer = make_scorer("a" * 50 + "b" * 50, 20)
    assert scorer(lists).values["MAP"] == approx(100)
    assert "lists of 20;" in scorer.description


@needs_shared
@pytest.mark.parametrize(("source", "depth"), [("resnet50", 400), ("umap", 40)])
def test_udlf_on_flowers_matches_reference_map(source, depth):
    _, inputs, _ = load_udlf_reference()
    lists, labels = inputs[source][:, :depth], inputs["labels"]
    assert make_scorer(labels, depth)(lists).values["MAP"] == approx(compute_reference_map(lists, labels))


@needs_shared
def test_udlf_map_is_the_one_that_udlf_reported():
    cases, inputs, top = load_udlf_reference()
    case = cases["cprr_paper"]  # CPRR's lists equal UDLF's
    ranking = Ranking.of(np.ascontiguousarray(inputs["umap"][:, :1000], np.int32))
    lists = cprr.configure({"k": 80}, 1000).run([ranking]).lists
    assert (lists[:, :40] == top["cprr_paper"]).all()
    assert make_scorer(inputs["labels"], 1000)(lists).values["MAP"] == approx(case["map"], abs=2e-3)


@pytest.mark.parametrize(("rule", "expected"), [("plain", 7 / 12), ("trapezoid", 5 / 12)])
def test_matches_at_ranks_two_and_three(rule, expected):
    scorer = make_scorer("baab" + "a", 4, query_count=1, ap=rule, cmc=[1, 2], ndcg=4, recall=2)
    scores = scorer(make_identity_lists(1, 4))
    ndcg = (1 / np.log2(3) + 1 / 2) / (1 + 1 / np.log2(3))
    expected = {"CMC@1": 0, "CMC@2": 1, "Recall@2": 0.5, "MAP": expected, "nDCG@4": ndcg, "MRR": 0.5}
    assert scores.values == approx({name: 100 * value for name, value in expected.items()})
    assert scorer.protocol == "reid" and f"{rule} AP" in scorer.description


def test_reid_ignores_junk_and_matches_from_the_querys_camera():
    labels, cameras = ["a", "-1", "b", "a", "c", "a", "c"], "1212" + "2" + "12"
    scorer = make_scorer(labels, 5, query_count=2, cameras=cameras, cmc=[1, 2])
    assert scorer.mark_relevance(np.array([0]), make_identity_lists(1, 5)).tolist() == [[-1, -1, 0, 1, 0]]
    assert scorer.find_relevant(0).tolist() == [3] and scorer.find_relevant(1).tolist() == []
    scores = scorer(make_identity_lists(2, 5))
    assert scores.per_query["MAP"] == approx([50, np.nan], nan_ok=True)
    assert scores.values["MAP"] == 50 and "1 of 2 queries with no match" in scorer.description
    assert any("'c'" in message for message in scorer.warnings)


def test_minus_one_is_an_ordinary_label_without_cameras():
    labels = [1, -1, -1]
    assert make_scorer(labels, 2, query_count=1)(make_identity_lists(1, 2)).values["MAP"] == 50
    assert make_scorer(labels, 2, query_count=1, junk=1)(make_identity_lists(1, 2)).values["MAP"] == 100


def test_revisited_matches_worked_example():
    judgements = [{"easy": [2], "hard": [4], "junk": [0]}, {"easy": [0], "hard": [], "junk": []}]
    scorer = make_judged_scorer(judgements, 6, precision=[1, 5])
    per_query = scorer(make_identity_lists(2, 6)).per_query
    assert per_query["MAP"] == approx([100 * (0 + 1 / 2 + 1 / 3 + 2 / 4) / 4, 100])
    assert per_query["MAP-Easy"] == approx([25, 100])
    assert per_query["MAP-Hard"] == approx([100 / 6, np.nan], nan_ok=True)
    assert per_query["mP@5"] == approx([50, 100]) and per_query["mP@1"] == approx([0, 100])
    assert scorer.mark_relevance(np.array([1, 0]), make_identity_lists(2, 3)).tolist() == [
        [1, 0, 0],
        [-1, 0, 1],
    ]
    assert any("MAP-Hard: 1 of 2" in message for message in scorer.warnings)


def test_revisited_with_one_grade_has_one_setup():
    scores = make_judged_scorer([{"easy": [1, 2, 2]}], 4, precision=[], ndcg=[])(make_identity_lists(1, 4))
    assert scores.values == approx({"MAP": 500 / 12, "MRR": 50})


def test_a_class_of_one_is_counted():
    lists = np.array([[0, 2, 1], [1, 0, 2], [2, 0, 1]], np.int32)
    for name, expected in [("udlf", 100), ("metric", np.nan), ("reid", np.nan)]:
        scorer = make_scorer("aab", 3, name=name)
        assert scorer(lists).per_query["MAP"][2] == approx(expected, nan_ok=True)
        assert "1 of 3 queries with no match" in scorer.description


@pytest.mark.parametrize("seed", range(8))
def test_reid_agrees_with_the_formulas_on_any_number_of_threads(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    gallery_size, query_count, depth = 60, 300, int(rng.integers(5, 61))
    labels, cameras = (
        rng.integers(-1, 20, gallery_size + query_count),
        rng.integers(3, size=gallery_size + query_count),
    )
    lists = rng.permuted(make_identity_lists(query_count, gallery_size), axis=1)[:, :depth]
    monkeypatch.setenv("CTXEXP_THREADS", str(1 + seed % 3))
    per_query = make_scorer(labels, depth, query_count, cameras, cmc=5, precision=3)(lists).per_query
    for q, ids in enumerate(lists):
        same = labels[:gallery_size] == labels[gallery_size + q]
        ignored = (same & (cameras[:gallery_size] == cameras[gallery_size + q])) | (
            labels[:gallery_size] == -1
        )
        ranks, total = 1 + np.flatnonzero(same[ids[~ignored[ids]]]), (same & ~ignored).sum()
        expected = [np.nan] * 3
        if total:
            ap = (np.arange(1, len(ranks) + 1) / ranks).sum() / total
            expected = [ap, (ranks <= 5).any(), (ranks <= 3).sum() / 3]
        actual = [per_query[name][q] / 100 for name in ("MAP", "CMC@5", "P@3")]
        assert np.allclose(actual, expected, equal_nan=True)


@pytest.mark.parametrize("query_count", [0, 40])
def test_metric_agrees_with_pytorch_metric_learning(query_count):
    import torch
    from pytorch_metric_learning.distances import LpDistance
    from pytorch_metric_learning.evaluation import AccuracyCalculator, CustomKNN

    points, labels = make_blobs((50, 30, 20, 9, 2, 1), spread=2)
    gallery_size = len(points) - query_count
    lists = rank_exactly(points[-query_count:], points[:gallery_size])
    names = {
        "precision_at_1": "Recall@1",
        "r_precision": "R-precision",
        "mean_average_precision_at_r": "MAP@R",
        "mean_average_precision": "MAP",
        "mean_reciprocal_rank": "MRR",
    }
    search = CustomKNN(LpDistance(normalize_embeddings=False))
    calculator = AccuracyCalculator(include=tuple(names), knn_func=search, device=torch.device("cpu"))
    reference = calculator.get_accuracy(
        points[-query_count:],
        labels[-query_count:],
        points[:gallery_size],
        labels[:gallery_size],
        ref_includes_query=not query_count,
    )
    actual = make_scorer(labels, gallery_size, query_count, name="metric")(lists).values
    assert {name: actual[name] for name in names.values()} == approx(
        {name: 100 * reference[key] for key, name in names.items()}, abs=1e-4
    )


def test_default_cutoffs_follow_the_dataset_and_the_depth():
    labels = "ab" * 50
    default_names = ["P@10", "P@20", "P@30", "P@50", "P@80", "Recall@40", "MAP", "nDCG@10"]
    assert [measure.name for measure in make_scorer(labels, 100).measures] == default_names
    short = make_scorer(labels, 12, defaults={"precision": [4, 15], "recall": None})
    assert [measure.name for measure in short.measures] == ["P@4", "MAP", "nDCG@10"]
    assert len(short.warnings) == 2
    assert make_scorer(labels, 100, name="metric", defaults={"recall": [40]}).measures[0].name == "Recall@1"


@pytest.mark.parametrize("name", [*PROTOCOLS, "auto"])
def test_config_files_list_every_parameter_at_its_default(name):
    config = OmegaConf.load(ROOT / "configs" / "protocol" / f"{name}.yaml")
    functions = PROTOCOLS.values() if name == "auto" else [PROTOCOLS[name]]
    declared = {key: p.default for function in functions for key, p in get_parameters(function).items()}
    assert config.keys() == {"name", *declared}
    assert all(config[key] in (None, default) for key, default in declared.items())
    config.precision = [1, 2]
    truth = GroundTruth(as_strings("aabb"), judgements=[{"easy": np.array([1])}] * 4)
    assert any(measure.name.endswith("P@2") for measure in build_scorer(config, truth, 4, 0, 4).measures)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: make_scorer("aabb", 4, name="metirc"), "did you mean 'metric'"),
        (lambda: make_scorer("aabb", 4, precison=[1]), "did you mean 'precision'"),
        (lambda: make_scorer("aabb", 4, cmc=[1]), "does not apply to udlf"),
        (lambda: make_scorer("aabb", 4, precision=[5]), "needs lists of 5"),
        (lambda: make_scorer("aabb", 4, name="metric", recall=4), "needs lists of 5"),
        (lambda: make_scorer("aabb", 4, precision=[0]), "out of range"),
        (lambda: make_scorer("aabb", 4, precision="1,2"), "an integer"),
        (lambda: make_scorer("aabb", 4, name="reid", ap="plane"), "did you mean 'plain'"),
        (lambda: make_scorer("aabb", 4, name="reid", junk="z"), "no item has this label"),
        (lambda: make_scorer("aaab", 2, name="metric"), "ranking.depth=3"),
        (lambda: make_scorer("abab", 3, 1, name="udlf"), "separate queries"),
        (lambda: make_scorer("abab", 3, 1, cameras="1111"), "one camera"),
        (lambda: make_scorer("abab", 3, 1, cameras="12"), "2 cameras for 4 items"),
        (lambda: make_scorer(["a", "b", "a\n"], 2, 1), "no query has a match in the gallery"),
        (lambda: make_scorer("abcd", 4), "no query has a match among the other items"),
        (lambda: make_scorer("abab", 3, 1, name="revisited"), "easy, hard and junk"),
        (lambda: make_judged_scorer([{"easy": [4]}], 4), "ids run from 0 to 3"),
        (lambda: make_judged_scorer([{"junk": [1]}], 4), "no query has an easy or a hard match"),
        (lambda: make_judged_scorer([{"easy": [1]}], 4, name="reid"), "needs labels"),
    ],
)
def test_bad_settings_are_rejected_in_one_line(build, message):
    with pytest.raises(InputError, match=message) as error:
        build()
    assert "\n" not in str(error.value)


def test_import_loads_no_heavy_library():
    code = (
        "import sys, ctxexp.evaluation.protocols, ctxexp.evaluation.significance, ctxexp.io.csv_writer;"
        "assert not {'pandas', 'scipy.stats', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
