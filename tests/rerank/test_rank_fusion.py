import numpy as np
import pytest
from formulas import make_noisy_lists, run_on_lists

from ctxexp.rerank import borda, rrf


def fuse_reference(inputs, compute_points):
    depth, result = inputs[0].shape[1], []
    for rows in np.stack(inputs, axis=1).tolist():
        items = list(dict.fromkeys(item for row in rows for item in row))
        scores = {
            j: sum(compute_points(row.index(j) + 1 if j in row else None, len(items)) for row in rows)
            for j in items
        }
        result.append(sorted(items, key=scores.get, reverse=True)[:depth])
    return result


@pytest.mark.parametrize(("input_count", "depth"), [(2, 2), (3, 20), (2, 90)])
def test_borda_shares_remaining_points_among_unlisted_items(input_count, depth):
    inputs = make_noisy_lists(input_count, depth)
    assert run_on_lists(borda, inputs).tolist() == fuse_reference(
        inputs, lambda r, c: c - r + 1 if r else (c - depth + 1) / 2
    )


@pytest.mark.parametrize(("parameters", "k"), [({}, 60), ({"k": 500}, 500)])
def test_rrf_sums_reciprocal_ranks_for_any_k(parameters, k):
    inputs = make_noisy_lists(2, 20)
    assert run_on_lists(rrf, inputs, **parameters).tolist() == fuse_reference(
        inputs, lambda r, c: 1 / (k + r) if r else 0
    )


@pytest.mark.parametrize("method", [borda, rrf])
def test_fusion_leaves_single_input_unchanged(method):
    inputs = make_noisy_lists(1, 20)
    assert (run_on_lists(method, inputs) == inputs[0]).all()
