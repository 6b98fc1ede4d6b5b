"""CPRR, LHRR and RFE against recorded UDLF runs on Flowers."""

import pytest
from support import compute_reference_map, load_udlf_reference, needs_shared

from ctxexp import rerank


@needs_shared
@pytest.mark.parametrize("variant", ["", "_paper", "_fusion"])
@pytest.mark.parametrize("name", ["cprr", "lhrr", "rfe"])
def test_method_matches_udlf(name, variant):
    cases, arrays, top_lists = load_udlf_reference()
    case = cases[name + variant]
    inputs = [arrays[input_name] for input_name in case["inputs"]]
    lists = getattr(rerank, name)(inputs, k=case["params"]["K"], depth=case["params"]["L"])
    assert compute_reference_map(lists, arrays["labels"]) == pytest.approx(case["map"], abs=0.1)
    assert name != "cprr" or (lists[:, :40] == top_lists[name + variant]).all()
