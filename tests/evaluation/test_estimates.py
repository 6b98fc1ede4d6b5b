import numpy as np
import pytest
from pytest import approx

from ctxexp.evaluation.estimates import compute_estimates


def test_closed_groups_score_the_maximum_and_k_is_capped():
    estimates = compute_estimates(np.array([[0, 1], [1, 0], [2, 3], [3, 2]], np.int32))
    assert estimates["Authority@2"] == approx(100)
    assert estimates["Reciprocal density@2"] == approx(75)


@pytest.mark.parametrize("query_count", [0, 15])
def test_estimates_match_the_matrix_form(query_count):
    n, k = 90, 7
    lists = np.random.default_rng(query_count).random((n, n - query_count)).argsort(axis=1).astype(np.int32)
    weights = np.zeros((n, n))
    np.put_along_axis(weights, lists[:, :k], 1 / np.arange(1, k + 1), axis=1)
    listed = np.sign(weights)
    edges = listed @ listed * listed
    estimates = compute_estimates(lists, k)
    assert estimates["Authority@7"] == approx(100 * edges.sum(axis=1) / k**2)
    assert estimates["Reciprocal density@7"] == approx(100 * (edges * weights).sum(axis=1) / k**2)
