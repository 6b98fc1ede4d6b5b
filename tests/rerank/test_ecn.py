import numpy as np
import pytest
from formulas import make_top_k_matrix, scatter_to_dense
from reference_implementations import assert_matches_reference, make_ranking, run_with_scores

from ctxexp.rerank import ecn
from ctxexp.space import Ranking


def compute_reference_scores(lists, k=25, t=3, m=8):
    rank_weights, neighbors = scatter_to_dense(lists, k - np.arange(k)), make_top_k_matrix(lists[:, 1:], t)
    scores = (neighbors + neighbors @ make_top_k_matrix(lists[:, 1:], m)) @ rank_weights @ rank_weights.T
    return scores + scores.T


@pytest.mark.parametrize(("depth", "parameters"), [(150, {}), (25, {}), (40, {"k": 6, "t": 5, "m": 2})])
def test_ecn_matches_dense_reference(depth, parameters):
    lists = make_ranking(depth, seed=depth).lists
    assert_matches_reference(
        run_with_scores(ecn, [Ranking.of(lists)], **parameters),
        compute_reference_scores(lists, **parameters),
        tolerance=0,
    )
