import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from support import assert_valid_lists, make_blobs

from ctxexp.errors import InputError
from ctxexp.io.frames import convert_frame
from ctxexp.validation import (
    as_bit_vectors,
    as_distances,
    as_labels,
    as_lists,
    as_padded_lists,
    as_query_lists,
    as_scored_lists,
    as_vectors,
    check_nonzero_rows,
)

X = np.arange(24).reshape(6, 4)
D = cdist(*[make_blobs((15,) * 4)[0]] * 2)
ORDER = D.argsort(axis=1)


def replace_diagonal(matrix, value):
    return np.where(np.eye(len(matrix), dtype=bool), value, matrix)


@pytest.mark.parametrize(
    "values",
    [
        X.astype(">f4"),
        X.astype(np.float16),
        X.astype(np.uint8),
        np.asfortranarray(X),
        X[:, None, :],
        X[None],
        X[:, :, None, None],
        X.tolist(),
        list(X),
        pd.DataFrame(X),
        pd.DataFrame(X).astype("Int64"),
        pd.Series(list(X)),
        pd.DataFrame(X).assign(name=list("abcdef"), label=[1, 1, 1, 2, 2, 2]),
        pd.DataFrame({"embedding": list(X)}, index=list("abcdef")),
        sparse.csr_array(X),
    ],
)
def test_as_vectors_accepts_any_container(values):
    vectors = as_vectors(convert_frame(values, "x"), "x")
    assert vectors.flags.c_contiguous and vectors.dtype in (np.float32, np.float64) and vectors.dtype.isnative
    np.testing.assert_array_equal(vectors, X)


def test_validators_accept_tensors():
    import torch

    tensor = torch.tensor(X, dtype=torch.float32, requires_grad=True)
    for values in (tensor, tensor.bfloat16(), list(tensor), tensor.detach().to_sparse()):
        np.testing.assert_array_equal(as_vectors(values, "x"), X)
    assert as_labels(torch.tensor([[1.0], [2.0]]), "y", 2).tolist() == ["1", "2"]
    assert as_labels(list(torch.tensor([1, 2])), "y", 2).tolist() == ["1", "2"]


def test_as_vectors_keeps_precision_and_does_not_copy_valid_input():
    np.testing.assert_array_equal(as_vectors(X + 2**40, "x") - 2**40, X)
    valid = X.astype(np.float32)
    assert np.shares_memory(as_vectors(valid, "x"), valid)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.where(X == 9, np.nan, X), "NaN.* item c;"),
        (np.where(X % 12 == 0, np.inf, X), "items a, d;"),
        (np.ma.masked_equal(X, 9), "item c;"),
        (pd.DataFrame(X).astype("Int64").mask(X == 9), "item c;"),
        (pd.DataFrame(X).assign(year=2020), "column year may not belong.*to_numpy"),
        (pd.Series(["a", "b"]), "not all numbers"),
        (X.astype(complex), "complex"),
        (X.reshape(2, 3, 4), r"\(2, 3, 4\)"),
        (np.empty((0, 4)), r"\(0, 4\)"),
        ([[1, 2], [3]], "equal length"),
        ("x.npy", "text"),
        (np.broadcast_to(np.float16(1), (10**9, 10**4)), "needs about 40000.0 GB of memory"),
        (np.where(X == 9, 1e24, X), "item c are over 1e.12 times"),
    ],
)
def test_as_vectors_rejects_invalid_input(values, message):
    with pytest.raises(InputError, match=f"^features: .*{message}"):
        as_vectors(convert_frame(values, "features"), "features", "abcdef")


def test_check_nonzero_rows_names_rows():
    check_nonzero_rows(X, "x")
    with pytest.raises(InputError, match="rows 0, 1 "):
        check_nonzero_rows(X // 8, "x")


@pytest.mark.parametrize(
    ("matrix", "similarities"),
    [
        (D, False),
        (D - 3, False),
        (D + 1e9, False),
        (D * 1e60, False),
        (replace_diagonal(D, np.inf), False),
        (replace_diagonal(D, 1e9), False),
        (-D, True),
        (1 / (1 + D), True),
        (np.exp(-(D**2)), True),
        (replace_diagonal(1 / (1 + D), 0), True),
        (replace_diagonal(-D, -np.inf), True),
    ],
)
def test_as_distances_keeps_order_and_rejects_wrong_direction(matrix, similarities):
    original = matrix.copy()
    distances = as_distances(matrix, "d", similarities)
    assert distances.dtype == np.float32 and distances.min() == 0 and not distances.diagonal().any()
    np.testing.assert_array_equal(replace_diagonal(distances, -1).argsort(axis=1), ORDER)
    np.testing.assert_array_equal(matrix, original)
    with pytest.raises(InputError, match=f"similarities={str(similarities).lower()}"):
        as_distances(matrix, "d", not similarities)


@pytest.mark.parametrize("seed", range(20))
def test_as_distances_accepts_true_distances(seed):
    rng = np.random.default_rng(seed)
    item_count = rng.integers(2, 40)
    points = rng.normal(size=(item_count, rng.choice([2, 500]))) * rng.lognormal(size=(item_count, 1))
    for matrix in (
        cdist(points, points),
        cdist(points, points, "cosine"),
        rng.random((item_count, item_count)),
        np.ones((item_count, item_count)),
    ):
        matrix = replace_diagonal(matrix, 0)
        np.testing.assert_allclose(as_distances(matrix, "d"), matrix, rtol=1e-6)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (D[:5], "square"),
        (pdist(X), "squareform"),
        (np.triu(D), "triangle"),
        (D[:30, 30:], "diagonal"),
        (np.where(ORDER.argsort() < 8, D, 0), "kNN graph"),
        (sparse.csr_array(np.where(ORDER.argsort() < 8, D, 0)), "kNN graph"),
        (np.where(D[3, 7] == D, np.nan, D), "rows 3, 7 "),
        (np.broadcast_to(np.float32(0), (60_000, 60_000)), "limit of 50,000"),
    ],
)
def test_as_distances_rejects_invalid_input(values, message):
    with pytest.raises(InputError, match=message):
        as_distances(values, "d")


@pytest.mark.parametrize(
    ("values", "depth"),
    [
        (ORDER, 60),
        (ORDER[:, 1:], 60),
        (ORDER[:, 1:10], 10),
        (np.roll(ORDER, -1, axis=1), 60),
        (ORDER[:, [1, 0, 2]].astype(">f8"), 3),
    ],
)
def test_as_lists_puts_query_first(values, depth):
    lists = as_lists(values, "lists")
    assert_valid_lists(lists, (60, depth))
    np.testing.assert_array_equal(lists, ORDER[:, :depth])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (ORDER + 1, "id 60 .*1-based"),
        (np.where(ORDER == 5, -1, ORDER), "-1 pads"),
        (ORDER[:30], "a list for every item"),
        (ORDER[:, [0, 1, 1]], "repeated"),
        (ORDER[:, ::-1], "worst to best"),
        (D, "not integers"),
    ],
)
def test_as_lists_rejects_invalid_input(values, message):
    with pytest.raises(InputError, match=message):
        as_lists(values, "lists")


def test_as_query_lists_keeps_rows():
    np.testing.assert_array_equal(as_query_lists(ORDER[5:8], "lists", 60), ORDER[5:8])
    with pytest.raises(InputError, match="id 59 is outside 0 to 58"):
        as_query_lists(ORDER[5:8], "lists", 59)


def test_as_distances_aligns_frame_columns_with_rows():
    np.testing.assert_allclose(as_distances(pd.DataFrame(D).iloc[:, ::-1], "d"), D, rtol=1e-6)


def test_as_labels_normalizes_spelling_only():
    values = [1, 1.0, "1.0", "1.000000000000000000e+00", b"1", "01", "1.10", 1.1, "NA", 2**60 + 1]
    assert as_labels(values, "y", 10).tolist() == ["1"] * 5 + ["01", "1.10", "1.1", "NA", str(2**60 + 1)]
    assert as_labels(np.eye(3)[[2, 0]], "y", 2).tolist() == ["2", "0"]
    assert as_labels(pd.Series(["a", "b"], dtype="category"), "y", 2).tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "values",
    [
        ["a", None],
        ["a", np.nan],
        ["a", " "],
        pd.Series([1, None], dtype="Int64"),
        [1, 2, 3],
        X[:2],
        [[1, 1], [0, 1]],
        [[1], [1, 2]],
    ],
)
def test_as_labels_rejects_missing_or_miscounted_labels(values):
    with pytest.raises(InputError, match=r"^y: "):
        as_labels(values, "y", 2)


def test_as_labels_merges_whitespace_variants():
    assert set(as_labels(["red fox", "red\xa0fox", "red  fox\u200b"], "y", 3)) == {"red fox"}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_as_distances_keeps_order_that_float32_subtraction_would_tie(dtype):
    similarities = (1 / (1 + D)).astype(dtype)
    similarities[0, [5, 9, 7, 8]] = 0.06666878, 0.06666881, 0.06666879, 0.06666879
    distances = as_distances(similarities, "s", True)
    assert distances[0, 9] < distances[0, 7] == distances[0, 8] < distances[0, 5]
    np.testing.assert_allclose(distances, 1 - similarities, atol=1e-6)


def test_as_distances_keeps_order_of_close_float64_values():
    matrix = D.copy()
    matrix[0, [1, 2]] = 3 + 1e-12, 3
    distances = as_distances(matrix, "d")
    assert distances[0, 2] < distances[0, 1]


def test_as_distances_accepts_inner_products_and_duplicates():
    vectors = make_blobs((15,) * 4)[0] * np.linspace(0.2, 3, 60)[:, None]
    assert as_distances(vectors @ vectors.T, "s", True).shape == (60, 60)
    vectors[:50] = vectors[0]
    np.testing.assert_allclose(as_distances(cdist(vectors, vectors), "d"), cdist(vectors, vectors), rtol=1e-6)


SORTED_DISTANCES = np.sort(D, axis=1)


@pytest.mark.parametrize("columns", [slice(0, 10), slice(1, 10), [3, 0, 9, 1, 7, 5, 2, 8, 4, 6]])
@pytest.mark.parametrize("similarities", [False, True])
def test_as_scored_lists_sorts_and_adds_query(columns, similarities):
    scores = SORTED_DISTANCES[:, columns] * (-1 if similarities else 1)
    lists, distances = as_scored_lists(ORDER[:, columns], scores, "knn", similarities)
    assert_valid_lists(lists, (60, 10))
    np.testing.assert_array_equal(lists, ORDER[:, :10])
    assert distances.dtype == np.float32 and not distances[:, 0].any()
    np.testing.assert_allclose(np.diff(distances[:, 1:]), np.diff(SORTED_DISTANCES[:, 1:10]), atol=1e-5)


def test_as_scored_lists_infers_direction_and_rejects_contradiction():
    ids, scores = ORDER[:, :10], -SORTED_DISTANCES[:, :10]
    np.testing.assert_array_equal(as_scored_lists(ids, scores, "knn", None)[0], ids)
    with pytest.raises(InputError, match="look like similarities"):
        as_scored_lists(ids, scores, "knn", False)
    with pytest.raises(InputError, match="not sorted"):
        as_scored_lists(ids, scores[:, [3, 0, 9, 1, 7, 5, 2, 8, 4, 6]], "knn", None)


@pytest.mark.parametrize(("padding_id", "padding_score"), [(-1, np.finfo(np.float32).max), (60, np.inf)])
def test_as_scored_lists_completes_padded_lists(padding_id, padding_score):
    ids, scores, warnings = ORDER[:, :10].copy(), SORTED_DISTANCES[:, :10].copy(), []
    for row, length in ((3, 2), (4, 0)):
        ids[row, length:], scores[row, length:] = padding_id, padding_score
    lists, distances = as_scored_lists(ids, scores, "knn", warn=warnings.append)
    assert_valid_lists(lists, (60, 10))
    np.testing.assert_array_equal(lists[5:], ORDER[5:, :10])
    assert lists[3, 2:].tolist() == [item for item in ids[ids[3, 1], 1:] if item != 3][:8]
    assert (distances[3, 2:] == distances.max()).all() and distances.max() < D.max()
    assert warnings[0].startswith("2 of the 60 lists")
    with pytest.warns(UserWarning, match="2 of the 60 lists"):
        np.testing.assert_array_equal(as_padded_lists(np.where(ids == 60, -1, ids), "knn"), lists)


@pytest.mark.parametrize("convert", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_as_scored_lists_reads_sparse_matrix_as_knn_graph(convert):
    is_stored = ORDER.argsort() < 8
    lists, distances = as_scored_lists(convert(np.where(is_stored, D, 0)), None, "graph")
    np.testing.assert_array_equal(lists, ORDER[:, :8])
    np.testing.assert_allclose(distances, SORTED_DISTANCES[:, :8], rtol=1e-6)
    affinities = convert(np.where(is_stored, 1 / (1 + D), 0))
    np.testing.assert_array_equal(as_scored_lists(affinities, None, "graph", True)[0], ORDER[:, :8])
    for graph, message in ((affinities, "look like similarities"), (convert(is_stored), "no order")):
        with pytest.raises(InputError, match=message):
            as_scored_lists(graph, None, "graph")


def test_as_distances_keeps_order_in_dense_clusters_of_scores():
    similarities = 1 / (1 + D)
    similarities[:, 20:] = 0.05 + 1e-8 * np.random.default_rng(0).integers(0, 200, (60, 40))
    similarities = replace_diagonal(np.minimum(similarities, similarities.T), 1)
    order = as_distances(similarities, "s", True).argsort(axis=1, kind="stable")
    np.testing.assert_array_equal(order, (-similarities).argsort(axis=1, kind="stable"))


def test_as_bit_vectors_accepts_bits_signs_and_packed_bytes():
    bits = np.random.default_rng(0).integers(0, 2, (9, 32))
    packed = np.packbits(bits, axis=1)
    for values in (bits, 2 * bits - 1, packed, packed.view(np.int8), packed.astype(int) - 128):
        vectors = as_bit_vectors(as_vectors(values, "x"), "x")
        np.testing.assert_array_equal(cdist(vectors, vectors, "hamming"), cdist(bits, bits, "hamming"))
    with pytest.raises(InputError, match="expects bits"):
        as_bit_vectors(bits / 2, "x")


def test_as_vectors_finds_nan_in_any_block():
    vectors = np.ones((3000, 1000), np.float32)
    vectors[2999, 7] = np.nan
    with pytest.raises(InputError, match="row 2999 "):
        as_vectors(vectors, "x")


@pytest.mark.parametrize("classes", [[7, -1, 300], ["a ", "b", "1.0"], [True, False]])
def test_many_labels_are_normalized_as_few_are(classes):
    expected = as_labels(np.array(classes), "labels", len(classes))
    assert (
        as_labels(np.tile(classes, 12_000), "labels", 12_000 * len(classes)) == np.tile(expected, 12_000)
    ).all()
