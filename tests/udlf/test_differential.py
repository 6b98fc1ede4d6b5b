"""Every method against the UDLF binary, on seeded random data and parameters.

UDLF_SEEDS sets the number of seeds.
"""

import os

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import assert_valid_lists, compute_reference_map, make_blobs, needs_udlf
from udlf.agreement import RUNS, describe_miss, get_tolerance, match_top_ids

from ctxexp.space import MatrixSpace, Ranking
from ctxexp.udlf import binary, translate
from ctxexp.udlf.config import CHOICES
from ctxexp.udlf.defaults import METHODS
from ctxexp.udlf.inputs import sort_distance_rows

pytestmark = needs_udlf

SEEDS = range(int(os.environ.get("UDLF_SEEDS", 1)))
EXPECTED_MISSES = {
    ("LHRR", False, "equal"): [5],
    ("LHRR", False, "unequal"): [0],
    ("LHRR", True, "equal"): [3, 4, 5],
    ("LHRR", True, "duplicates"): [3],
    ("RFE", False, "unequal"): [0, 4],
    ("RLSIM", True, "duplicates"): [1, 6],
    ("CORGRAPH", False, "unequal"): [1, 4, 7],
    ("CORGRAPH", False, "duplicates"): [0, 1, 3, 4, 5, 7],
    ("CORGRAPH", True, "equal"): [1, 5],
    ("CORGRAPH", True, "unequal"): [1, 3],
    ("CORGRAPH", True, "duplicates"): [0, 3, 6, 7],
}
"""By method, fusion and data kind, the seeds below 8 whose result is outside the tolerance."""
UNEXPLAINED_MISSES = {
    ("LHRR", False, "unequal", 0),  # MAP +0.23
    ("LHRR", True, "equal", 5),  # MAP -0.44; only 9 top 10s are invariant under renumbering
    ("CORGRAPH", False, "unequal", 7),  # MAP +6.6, from the order of ties
}
"""The misses that the binary's dependence on the item order does not explain."""
CASES = [(*run, kind, seed) for run in RUNS for kind in ("equal", "unequal", "duplicates") for seed in SEEDS]
MISSED_CASES = [case for case in CASES if case[3] in EXPECTED_MISSES.get(case[:3], ())]


def sample_parameters(name, rng, item_count):
    def sample_integer(low, high):
        return int(rng.integers(low, high + 1))

    def sample_float(low, high):
        return round(float(rng.uniform(low, high)), 3)

    def sample_choice(*options):
        return options[rng.integers(len(options))]

    # L is large relative to K: UDLF's CPRR overruns a buffer when an item is in more than L top-K lists.
    common = {
        "L": sample_choice(
            item_count,
            sample_integer(item_count // 3, item_count),
            sample_integer(item_count // 3, item_count // 2),
        ),
        "K": sample_integer(5, 20),
        "T": sample_integer(1, 3),
    }
    specific = {
        "RFE": {"PA": sample_float(0.05, 0.3), "TH_CC": sample_choice(0.0, sample_float(0.05, 0.4))}
        | {"PERFORM_CCS": sample_choice(True, True, False), "RERANK_BY_EMB": sample_choice(True, False)},
        "CONTEXTRR": {"L": sample_integer(8, 25), "K": sample_integer(3, 8)},
        "RDPAC": {
            "L": sample_integer(40, item_count // 2),
            "L_MULT": sample_integer(1, 3),
            "K_START": sample_integer(1, 5),
            "K_END": sample_integer(6, 20),
        }
        | {"P": sample_float(0.5, 0.9), "PL": sample_float(0.95, 0.995)},
        "RLSIM": {
            "TOPK": sample_integer(5, 15),
            "CK": sample_integer(40, item_count - 1),
            "METRIC": sample_choice(*CHOICES["PARAM_RLSIM_METRIC"]),
        },
        "RLRECOM": {
            "K": sample_integer(4, 12),
            "LAMBDA": sample_float(0.5, 3),
            "EPSILON": sample_float(0.01, 0.05),
        },
        "RECKNNGRAPH": {"EPSILON": sample_float(0.01, 0.05)},
        "RKGRAPH": {"P": sample_float(0.7, 0.98)},
        "CORGRAPH": {
            "K": sample_integer(15, 30),
            "THRESHOLD_START": sample_float(0.2, 0.5),
            "THRESHOLD_INC": sample_float(0.005, 0.03),
        },
    }
    return METHODS[name] | common | specific.get(name, {})


def sample_views(rng, kind, view_count):
    """Return noisy views of the same points, and their labels."""
    sizes = (40,) * 8 if kind == "equal" else (1, 3, *rng.integers(10, 80, 7))
    points, labels = make_blobs(sizes, spread=0.8, seed=rng.integers(1 << 30))
    views = [points + 0.9 * rng.normal(size=points.shape).astype(np.float32) for _ in range(view_count)]
    if kind == "duplicates":
        copies, originals = rng.permutation(len(points))[:30], rng.integers(len(points), size=12)
        for array in (*views, labels):
            array[copies] = array[np.resize(originals, len(copies))]
    return [MatrixSpace(cdist(view, view).astype(np.float32)) for view in views], labels


def sample_case(name, is_fused, kind, seed):
    rng = np.random.default_rng([seed, is_fused, *f"{name} {kind}".encode()])
    spaces, labels = sample_views(rng, kind, rng.integers(2, 4) if is_fused else 1)
    keys, method = sample_parameters(name, rng, len(labels)), translate.get_method(name)
    depth = translate.compute_depth(name, keys, len(labels))
    udlf_fusion = {"fusion": "udlf"} if name == "CORGRAPH" else {}
    step = method.configure(translate.from_udlf(method, keys) | udlf_fusion, depth, len(spaces))
    inputs = [Ranking(sort_distance_rows(space.matrix, depth), space) for space in spaces]
    if rng.random() < 0.5:
        inputs = [Ranking.of(ranking.lists) for ranking in inputs]
    return step, inputs, labels


def run_binary_renumbered(step, inputs, seed):
    """Return the binary's lists for randomly permuted items, in the original ids."""
    order = np.random.default_rng(seed).permutation(len(inputs[0].lists)).astype(np.int32)
    new_ids = order.argsort().astype(np.int32)
    permuted_inputs = [
        Ranking(new_ids[ranking.lists[order]], MatrixSpace(ranking.space.matrix[np.ix_(order, order)]))
        if isinstance(ranking.space, MatrixSpace)
        else Ranking.of(new_ids[ranking.lists[order]])
        for ranking in inputs
    ]
    return order[binary.run_binary(binary.find_binary(), step, permuted_inputs).lists[new_ids]]


def run_both_backends(name, is_fused, kind, seed):
    step, inputs, labels = sample_case(name, is_fused, kind, seed)
    binary_lists = binary.run_binary(binary.find_binary(), step, inputs).lists
    native_lists = step.run(inputs).lists
    assert_valid_lists(native_lists, binary_lists.shape)
    return step, inputs, labels, native_lists, binary_lists


def mark_expected_failures(cases, failing_cases, reason):
    mark = pytest.mark.xfail(reason=reason, raises=pytest.fail.Exception, strict=True)
    return [pytest.param(*case, marks=[mark] * (case in failing_cases)) for case in cases]


@pytest.mark.parametrize(
    ("name", "is_fused", "kind", "seed"),
    mark_expected_failures(CASES, MISSED_CASES, "the order of ties differs"),
)
def test_method_matches_binary(name, is_fused, kind, seed):
    step, inputs, labels, native_lists, binary_lists = run_both_backends(name, is_fused, kind, seed)
    tolerance = get_tolerance(name, is_fused)
    if not tolerance.max_map_difference:
        assert (native_lists == binary_lists).all()
    binary_map = compute_reference_map(binary_lists, labels)
    if miss := describe_miss(native_lists, labels, binary_lists, binary_map, tolerance):
        pytest.fail(f"{miss}; {len(labels)} items, L={inputs[0].depth}, {step.parameters}")


@pytest.mark.parametrize(
    ("name", "is_fused", "kind", "seed"),
    mark_expected_failures(MISSED_CASES, UNEXPLAINED_MISSES, "unexplained"),
)
def test_expected_miss_is_within_variation_of_binary(name, is_fused, kind, seed):
    """The binary disagrees with itself on renumbered items, and ctxexp matches its invariant top 10s."""
    step, inputs, labels, native_lists, binary_lists = run_both_backends(name, is_fused, kind, seed)
    tolerance, binary_map = get_tolerance(name, is_fused), compute_reference_map(binary_lists, labels)
    renumbered = [run_binary_renumbered(step, inputs, order_seed) for order_seed in range(6)]
    is_invariant = np.all([match_top_ids(lists, binary_lists) for lists in renumbered], axis=0)
    matches = match_top_ids(native_lists, binary_lists)[is_invariant]
    min_binary_map = min(compute_reference_map(lists, labels) for lists in (binary_lists, *renumbered))
    if not (
        any(describe_miss(lists, labels, binary_lists, binary_map, tolerance) for lists in renumbered)
        and compute_reference_map(native_lists, labels) >= min_binary_map - tolerance.max_map_difference
        and matches.sum() >= tolerance.min_match_fraction * len(matches)
    ):
        pytest.fail(f"{matches.sum()} of the {len(matches)} invariant top 10s match")
