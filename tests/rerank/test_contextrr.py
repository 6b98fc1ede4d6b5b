from itertools import product

import numpy as np
import pytest
from formulas import (
    assert_matches_udlf,
    assert_similar_lists,
    make_noisy_lists,
    make_rank_matrix,
    sort_descending,
)
from reference_implementations import assert_valid_scores, run_with_scores
from support import assert_valid_lists, compute_reference_map, make_blobs, needs_shared

from ctxexp.kernels.distance_matrix import DenseDistanceMatrix
from ctxexp.neighbors.search import search_neighbors
from ctxexp.rerank import contextrr
from ctxexp.rerank.common import distances
from ctxexp.rerank.methods.contextrr.images import (
    filter_context_images,
    threshold_context_images,
    unpack_dark_pixels,
)
from ctxexp.space import MatrixSpace, Ranking, VectorSpace

f32 = np.float32


def compute_reference_images(matrix, lists, k, side):
    """Return the dark pixels [q, k, a, b] unfiltered and after filtering."""
    pixels = matrix[lists[:, None, :side, None], lists[lists[:, 1 : k + 1], None, :side]]
    second_row = pixels[:, :, 1:2, 1:]
    maximum, mean = second_row.max(axis=3, keepdims=True), second_row.cumsum(axis=3)[..., -1:] / f32(side - 1)
    with np.errstate(all="ignore"):
        light = np.where(
            maximum > 0, np.floor(255 * (pixels / maximum)) > np.floor(255 * (mean / maximum)), pixels > 0
        )
    unfiltered = ~light
    for a, b in product(range(1, side - 1), repeat=2):
        light[..., a, b] = light[..., a - 1 : a + 2, b - 1 : b + 2].sum(axis=(2, 3)) >= 4
    return unfiltered, ~light


def add_pixel_weights(weight_sums, matrix, lists, k, side):
    q, rank, a, b = np.nonzero(compute_reference_images(matrix, lists, k, side)[1])
    j = lists[q, rank + 1]
    x, y = lists[q, a], lists[j, b]
    weights = f32(k - rank) * (int(side * 2**0.5) / np.sqrt(f32((a + 1) ** 2 + (b + 1) ** 2)))
    pairs = np.column_stack([x, q, q, j, j]), np.column_stack([y, x, y, x, y])
    np.add.at(weight_sums, pairs, weights[:, None] / f32([1, 4, 4, 4, 4]))


def compute_reference_result(inputs, k, side, iterations):
    """Return the final distance matrix and lists. `inputs` contains such a pair for each input."""
    divisor = inputs[-1][0].max()
    for _ in range(iterations):
        weight_sums = np.ones_like(inputs[0][0])
        for matrix, lists in inputs:
            add_pixel_weights(weight_sums, matrix, lists, k, side)
        matrix = np.where(weight_sums > 1, 2 / weight_sums, 1 + matrix / divisor)
        matrix = np.minimum(matrix, matrix.T) * (1 - np.eye(len(weight_sums), dtype=f32))
        inputs, divisor = [(matrix, sort_descending(lists, -matrix))], 2
    return inputs[0]


def assert_equal_result(result, matrix, lists):
    assert_valid_lists(result.lists, lists.shape)
    assert_valid_scores(result)
    np.testing.assert_array_equal(result.lists, lists)
    np.testing.assert_allclose(result.scores, -np.take_along_axis(matrix, lists, axis=1), rtol=1e-6)


def make_rank_input(lists):
    return f32(make_rank_matrix(lists, lists.shape[1] + 1) - 1), lists


@pytest.mark.parametrize("side", [2, 3, 25, 32, 33, 64, 70])
def test_context_images_match_reference_for_any_side(side):
    (lists,) = make_noisy_lists(1, 90)
    matrix = np.random.default_rng(side).random((90, 90), f32)
    for build_images, expected in zip(
        (threshold_context_images, filter_context_images),
        compute_reference_images(matrix, lists, 2, side),
        strict=True,
    ):
        images = build_images(DenseDistanceMatrix(matrix), lists, 2, side)[2].swapaxes(1, 2)
        assert (
            np.array([[unpack_dark_pixels(image) for image in item_images] for item_images in images])
            == expected
        ).all()


@pytest.mark.parametrize(("input_count", "k", "side"), [(1, 7, 25), (1, 30, 6), (1, 3, 40), (2, 5, 23)])
def test_contextrr_matches_dense_reference(input_count, k, side):
    inputs = make_noisy_lists(input_count, 90)
    expected = compute_reference_result([make_rank_input(lists) for lists in inputs], k, side, 3)
    rankings = [Ranking.of(lists) for lists in inputs]
    assert_equal_result(run_with_scores(contextrr, rankings, k=k, side=side, iterations=3), *expected)


def test_contextrr_accepts_asymmetric_matrix():
    matrix = np.random.default_rng(0).random((60, 60), f32) * (1 - np.eye(60, dtype=f32))
    lists, original = search_neighbors(MatrixSpace(matrix), 60), matrix.copy()
    result = run_with_scores(contextrr, [Ranking(lists, MatrixSpace(matrix))], side=15)
    assert_equal_result(result, *compute_reference_result([(original, lists)], 7, 15, 5))
    assert (matrix == original).all()


@pytest.mark.parametrize("input_count", [1, 2])
def test_contextrr_sparse_matches_dense_storage(input_count, monkeypatch):
    inputs = [Ranking.of(lists) for lists in make_noisy_lists(input_count, 30)]
    expected = run_with_scores(contextrr, inputs, side=10)
    monkeypatch.setattr(distances, "MAX_DENSE_RATIO", 1)
    result = run_with_scores(contextrr, inputs, side=10)
    assert_valid_lists(result.lists, (90, 30))
    assert_similar_lists(result.lists, expected.lists)
    np.testing.assert_allclose(result.scores, expected.scores, rtol=1e-6)


def test_contextrr_computes_unlisted_pixel_distances():
    points, labels = make_blobs(spread=1.5)
    space, step = VectorSpace(points), contextrr.configure({"side": 15, "iterations": 1}, 15)
    short, full = (
        step.run([Ranking(search_neighbors(space, depth), space)]).lists for depth in (15, len(points))
    )
    assert_similar_lists(short, full[:, :15])
    assert compute_reference_map(short, labels) > compute_reference_map(search_neighbors(space, 15), labels)


@pytest.mark.parametrize(("item_count", "depth"), [(2, 2), (3, 2), (40, 40), (40, 4)])
def test_contextrr_accepts_identical_items(item_count, depth):
    space = VectorSpace(np.ones((item_count, 40), f32))
    result = contextrr.configure({}, depth).run([Ranking(search_neighbors(space, depth), space)])
    assert_valid_lists(result.lists, (item_count, depth))


@needs_shared
@pytest.mark.parametrize("name", ["contextrr", "contextrr_fusion"])
def test_contextrr_matches_udlf_reference(name):
    assert_matches_udlf(contextrr, name, 0.999)
