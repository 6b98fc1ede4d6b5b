"""The tolerances within which each method must agree with the UDLF binary."""

from typing import NamedTuple

from support import compute_reference_map

from ctxexp.udlf.defaults import METHODS

TOP_K = 10
RUNS = [
    (name, is_fused)
    for name in METHODS
    for is_fused in (False, True)
    if not (is_fused and name in ("NONE", "BFSTREE", "RLRECOM"))
]
"""Every method of UDLF, on one input and, if it has a fusion, on several."""


class Tolerance(NamedTuple):
    min_match_fraction: float
    """Of the queries, those with an identical top 10."""
    max_map_difference: float
    """In percentage points."""


def get_tolerance(name, is_fused):
    if name in ("NONE", "CPRR"):  # integer arithmetic throughout
        return Tolerance(1, 0)
    if name == "CORGRAPH":  # UDLF orders ties arbitrarily, and ctxexp keeps the input order
        return Tolerance(0.8, 0.6)
    if name in ("LHRR", "RFE") or (name == "RDPAC" and is_fused):  # ties affect later iterations
        return Tolerance(0.8, 0.1)
    return Tolerance(0.95, 0.1)  # near ties in float32 sums


def match_top_ids(lists, expected_lists):
    """Return whether each query has the same top 10 in both arrays."""
    return (lists[:, :TOP_K] == expected_lists[:, :TOP_K]).all(axis=1)


def describe_miss(lists, labels, expected_lists, expected_map, tolerance):
    """Return the differences if `lists` are outside `tolerance`, else an empty string."""
    match_fraction = match_top_ids(lists, expected_lists).mean()
    map_difference = compute_reference_map(lists, labels) - expected_map
    if (
        match_fraction >= tolerance.min_match_fraction
        and abs(map_difference) <= tolerance.max_map_difference + 1e-9
    ):
        return ""
    return f"same top 10: {match_fraction:.3f}, MAP {map_difference:+.3f}"
