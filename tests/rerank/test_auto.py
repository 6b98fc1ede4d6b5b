import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import (
    SHARED,
    assert_valid_lists,
    compute_reference_map,
    make_blobs,
    needs_shared,
    search_with_queries,
)
from threadpoolctl import threadpool_limits

from ctxexp import measure, rank
from ctxexp.neighbors.search import search_neighbors
from ctxexp.rerank import auto
from ctxexp.rerank.methods.auto.graph import build_undirected_graph, compute_edge_weights
from ctxexp.rerank.methods.auto.metric import fit_projection, fit_whitening, whiten_points
from ctxexp.rerank.methods.auto.scale import AutoParameters, compute_reciprocity
from ctxexp.rerank.methods.auto.walks import compute_profiles, make_overlap_scorer
from ctxexp.space import MatrixSpace, Ranking, RankSpace, VectorSpace


def rank_vectors(vectors, depth=1000, metric="euclidean"):
    space = VectorSpace(np.ascontiguousarray(vectors, np.float32), metric)
    return Ranking(search_neighbors(space, min(depth, len(vectors))), space)


def run_auto(*inputs):
    lists = auto.configure({}, inputs[0].depth, len(inputs)).run(inputs).lists
    assert_valid_lists(lists, inputs[0].lists.shape)
    return lists


def compute_gains(vectors, labels):
    """Return the gain in MAP with the vectors, and with only their lists."""
    ranking = rank_vectors(vectors)
    plain_map = compute_reference_map(ranking.lists, labels)
    return [
        compute_reference_map(run_auto(variant), labels) - plain_map
        for variant in (ranking, Ranking.of(ranking.lists))
    ]


@pytest.mark.parametrize("alpha", [0.5, 0.9, 0.99])
def test_profiles_equal_square_roots_of_dense_inverse(alpha):
    lists = rank_vectors(make_blobs(spread=1.5)[0]).lists
    graph = build_undirected_graph(lists, compute_edge_weights(lists, 15, 2))
    degrees = graph.sum(axis=1)
    inverse = np.linalg.inv(
        np.eye(len(lists)) - alpha * graph.toarray() / np.sqrt(np.outer(degrees, degrees))
    )
    expected = np.sqrt(inverse / inverse.sum(axis=1, keepdims=True))
    actual = compute_profiles(graph, lists, alpha, len(lists)).toarray()
    assert np.linalg.norm(actual, axis=1) == pytest.approx(1, abs=1e-4)
    assert (actual * expected).sum(axis=1).min() > 0.99


def test_overlap_scorer_returns_inner_products():
    lists = rank_vectors(make_blobs()[0], 60).lists
    profiles = compute_profiles(
        build_undirected_graph(lists, compute_edge_weights(lists, 15, 2)), lists, 0.9, 30
    )
    expected = np.take_along_axis((profiles @ profiles.T).toarray(), lists, axis=1)
    assert make_overlap_scorer(profiles)(lists[:, 0], lists) == pytest.approx(expected, abs=1e-5)


def test_reciprocity_peaks_at_class_size():
    lists = rank_vectors(make_blobs((8,) * 10, spread=0.01)[0]).lists
    curve = compute_reciprocity(lists)
    assert curve[6] == pytest.approx(1 - 7 / 79) == curve.max()
    assert curve[-1] == pytest.approx(0)


@pytest.mark.parametrize("class_size", [2, 4, 10, 40, 120])
def test_parameters_estimate_class_size(class_size):
    parameters = AutoParameters.from_lists(
        rank_vectors(make_blobs((class_size,) * (600 // class_size), 32, 0.6)[0], 400).lists
    )
    assert class_size / 1.5 < parameters.group_size < class_size * 1.5


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("class_sizes", [(2,) * 150, (4,) * 75, (10,) * 30, (150, 60, 30, *(2, 5) * 10)])
def test_auto_preserves_map_at_any_class_size(class_sizes, seed):
    assert min(compute_gains(*make_blobs(class_sizes, 32, 1.0, seed))) > -0.5


def test_auto_improves_overlapping_classes():
    assert min(compute_gains(*make_blobs((40,) * 10, 32, 1.5))) > 10


def test_auto_keeps_mutual_nearest_neighbors_in_large_groups():
    lists = rank_vectors(make_blobs((60,) * 5, 32)[0]).lists
    nearest_ids = lists[:, 1]
    mutual = nearest_ids[nearest_ids] == np.arange(len(lists))
    assert AutoParameters.from_lists(lists).group_size > 30 and mutual.sum() > 20
    assert (run_auto(Ranking.of(lists))[:, 1] == nearest_ids)[mutual].mean() > 0.95


def test_whitening_discounts_within_group_variance():
    vectors, labels = make_blobs((40,) * 5, 32, 0.5)
    vectors[:, :12] += np.random.default_rng(0).normal(0, 3, (200, 12))
    points = fit_projection(VectorSpace(vectors)).project_gallery(vectors)
    pseudo_positives = np.array([np.flatnonzero(labels == label) for label in labels], np.int32)
    before, after = (
        compute_reference_map(rank_vectors(x).lists, labels)
        for x in (points, whiten_points(points, fit_whitening(points, pseudo_positives, 0.1)))
    )
    assert after > before + 20


def test_auto_ignores_two_dimensional_vectors():
    ranking = rank_vectors(make_blobs(dimensions=2)[0])
    assert np.array_equal(run_auto(ranking), run_auto(Ranking.of(ranking.lists)))


@pytest.mark.parametrize("metric", ["cosine", "cityblock", "braycurtis"])
def test_auto_improves_histograms_under_each_metric(metric):
    vectors, labels = make_blobs((30,) * 10, 48, 1.5)
    ranking = rank_vectors(np.maximum(vectors, 0), metric=metric)
    assert (
        compute_reference_map(run_auto(ranking), labels) > compute_reference_map(ranking.lists, labels) + 10
    )


@pytest.mark.parametrize("factor", [2.0**-80, 2.0**80])
def test_auto_is_scale_invariant(factor):
    vectors = make_blobs((30,) * 10, 32, 1.5)[0]
    assert np.array_equal(run_auto(rank_vectors(vectors * factor)), run_auto(rank_vectors(vectors)))


def test_fusion_outperforms_inputs_and_ignores_noise():
    vectors, labels = make_blobs((30,) * 10, 48, 2.0)
    left, right = rank_vectors(vectors[:, :24]), Ranking.of(rank_vectors(vectors[:, 24:]).lists)
    noise = rank_vectors(np.random.default_rng(0).normal(size=(300, 24)))
    fused_map = compute_reference_map(run_auto(left, right), labels)
    assert fused_map > max(compute_reference_map(run_auto(ranking), labels) for ranking in (left, right)) + 2
    informative = rank_vectors(make_blobs((30,) * 10, 48, 1.5)[0])
    assert (
        compute_reference_map(run_auto(noise, informative), labels)
        > compute_reference_map(informative.lists, labels) + 10
    )


def test_auto_leaves_small_collection_unchanged():
    ranking = rank_vectors(make_blobs((4,) * 10, spread=2)[0])
    with pytest.warns(UserWarning, match="unchanged: it needs at least 64 items, and there are 40"):
        assert np.array_equal(run_auto(ranking), ranking.lists)


def make_degenerate_inputs():
    vectors = make_blobs((25,) * 4, 300)[0]
    return {
        "three items": vectors[:3],
        "zeros": np.zeros((100, 20)),
        "constant": np.ones((100, 300)),
        "some zeros": np.vstack([vectors, np.zeros((30, 300))]),
        "duplicates": np.repeat(vectors[:20], 5, axis=0),
        "one dimension": vectors[:, :1],
        "hub": np.vstack([np.zeros(100), np.eye(100)]),
        "disconnected": make_blobs((3, 50, 2, 45), 40, 1e-3)[0],
    }


@pytest.mark.filterwarnings("error", "ignore:auto (left|only fused) the lists")
@pytest.mark.parametrize("depth", [1, 2, 3, 10, 1000])
@pytest.mark.parametrize("name", make_degenerate_inputs())
def test_auto_returns_valid_lists_for_degenerate_input(name, depth):
    ranking = rank_vectors(make_degenerate_inputs()[name], depth)
    before = ranking.lists.copy(), ranking.space.vectors.copy()
    run_auto(ranking)
    run_auto(ranking, Ranking.of(ranking.lists))
    assert all(map(np.array_equal, before, (ranking.lists, ranking.space.vectors), strict=True))


def test_auto_is_independent_of_thread_count(monkeypatch):
    ranking = rank_vectors(make_blobs((50,) * 12, 400, 4.0)[0], 200)
    results = []
    for thread_count in (1, 2):
        monkeypatch.setenv("CTXEXP_THREADS", str(thread_count))
        with threadpool_limits(thread_count):
            results.append(run_auto(ranking, Ranking.of(ranking.lists)))
    assert np.array_equal(*results)


@needs_shared
@pytest.mark.parametrize(
    ("models", "min_map"), [(["resnet50"], 78), (["swint"], 84), (["resnet50", "swint"], 86)]
)
def test_auto_reaches_expected_map_on_flowers(models, min_map):
    directory = SHARED / "features"
    inputs = [rank_vectors(np.load(directory / f"flowers_{model}.npy")) for model in models]
    assert compute_reference_map(run_auto(*inputs), np.load(directory / "flowers_labels.npy")) > min_map


@pytest.mark.filterwarnings("ignore:Queries influenced", "ignore:auto left the lists")
@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("shift", [0, 0.5, 1, 2])
def test_auto_preserves_map_of_cross_domain_queries(shift, joint):
    vectors, labels = make_blobs((20,) * 30, 64, spread=1.6)
    gallery, queries = vectors[:300], vectors[300:] + shift * vectors.std(axis=0)
    plain_map, auto_map = (
        measure(lists, labels[:300], query_labels=labels[300:])["MAP"]
        for lists in (rank(gallery, queries=queries), auto(features=gallery, queries=queries, joint=joint))
    )
    assert auto_map >= plain_map + (0 if shift else 5)


@pytest.mark.filterwarnings("ignore:Queries influenced")
def test_joint_auto_warns_about_cross_domain_queries():
    vectors = make_blobs((20,) * 10, 64)[0]
    with pytest.warns(UserWarning, match="unchanged: the queries are much nearer to each other"):
        auto(features=vectors[:100], queries=vectors[100:] + 5, joint=True)


def test_joint_auto_equals_one_set_without_queries():
    vectors = make_blobs((30,) * 6, spread=1.3)[0]
    with pytest.warns(UserWarning, match="Queries influenced each other"):
        actual = auto(features=vectors[:160], queries=vectors[160:], joint=True)
    expected = auto(features=vectors)[160:]
    assert np.array_equal(actual, expected[expected < 160].reshape(20, 160))


@pytest.mark.filterwarnings("ignore:Queries influenced")
@pytest.mark.parametrize("class_size", [8, 40])
def test_auto_keeps_joint_gain_for_queries_ranked_alone(class_size):
    vectors, labels = make_blobs((class_size,) * (800 // class_size), 32, 1.3)
    arrays = {"features": vectors[80:], "queries": vectors[:80]}
    plain_map, joint_map, alone_map = (
        measure(lists, labels[80:], query_labels=labels[:80])["MAP"]
        for lists in (rank(**arrays), auto(**arrays, joint=True), auto(**arrays))
    )
    assert alone_map - plain_map > 0.85 * (joint_map - plain_map) > 4


@pytest.mark.filterwarnings("error")
def test_fusion_ranks_each_query_alone_and_outperforms_inputs():
    vectors, labels = make_blobs((40,) * 10, 48, 2.0)
    galleries, queries = np.hsplit(vectors[50:], 2), np.hsplit(vectors[:50], 2)
    fused = auto(features=galleries, queries=queries)
    assert np.array_equal(auto(features=galleries, queries=[part[7:8] for part in queries])[0], fused[7])
    assert (np.sort(fused, axis=1) == np.arange(350)).all()
    separate = [
        auto(features=gallery, queries=part) for gallery, part in zip(galleries, queries, strict=True)
    ]
    fused_map, *input_maps = (
        measure(lists, labels[50:], query_labels=labels[:50])["MAP"] for lists in (fused, *separate)
    )
    assert fused_map > max(input_maps) + 2


@pytest.mark.filterwarnings("ignore:MAP counts")
@pytest.mark.parametrize("has_distances", [False, True])
def test_auto_improves_separate_queries_without_vectors(has_distances):
    vectors, labels = make_blobs((40,) * 10, 32, 1.5)
    lists = search_with_queries(VectorSpace(vectors), 200, 40).lists
    space = MatrixSpace(cdist(vectors, vectors).astype(np.float32)) if has_distances else RankSpace(lists)
    result = auto.configure({}, 200).run([Ranking(lists, space, 40)]).lists
    plain_map, auto_map = (
        measure(rows[360:], labels[:360], query_labels=labels[360:])["MAP"] for rows in (lists, result)
    )
    assert auto_map > plain_map + 10
