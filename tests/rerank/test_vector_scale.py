"""Vectors of extreme magnitude give the result of the unscaled vectors."""

import numpy as np
import pytest
from support import assert_valid_lists, compute_reference_map, make_blobs

from ctxexp import rerank

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")

POINTS, LABELS = make_blobs((40,) * 5, dimensions=80, spread=2.2)
VIEWS = np.hsplit(POINTS.astype(np.float64), 2)
SCALES = [1e-60, 1e-8, 1e30]
"""The pipeline rescales the first and the last. With the second, 1 + D equals 1 in float32."""
UNIT_DEPENDENT_FUSIONS = ["corgraph", "rlsim"]
"""Their formulas multiply the inputs' 1 + D, so the result changes with any change of unit."""
FUSIONS = [
    name for name in rerank.NAMES if getattr(rerank, name).fuses and name not in UNIT_DEPENDENT_FUSIONS
]


@pytest.mark.parametrize(
    ("name", "input_count", "depth"),
    [(name, 1, 120) for name in rerank.NAMES]
    + [(name, 1, 24) for name in ("contextrr", "corgraph", "rlsim")]
    + [(name, 2, 120) for name in FUSIONS],
)
def test_method_is_independent_of_vector_scale(name, input_count, depth):
    def run_scaled(scale):
        views = [view * scale for view in VIEWS]
        return getattr(rerank, name)(features=views if input_count > 1 else views[0], depth=depth)

    expected = run_scaled(1)
    for scale in SCALES:
        lists = run_scaled(scale)
        assert_valid_lists(lists, expected.shape)
        assert (lists == expected).mean() > 0.99  # scaling rounds the vectors, which can swap near ties


@pytest.mark.parametrize("depth", [24, 120])
@pytest.mark.parametrize("name", UNIT_DEPENDENT_FUSIONS)
def test_unit_dependent_fusion_keeps_quality_at_extreme_scales(name, depth):
    def compute_map(scale):
        lists = getattr(rerank, name)(features=[view * scale for view in VIEWS], depth=depth)
        return compute_reference_map(lists, LABELS)

    assert min(map(compute_map, SCALES)) > min(map(compute_map, [0.01, 0.1, 1, 10])) - 1
