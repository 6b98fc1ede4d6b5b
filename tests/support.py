"""Data and checks that many tests share."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from ctxexp.pipeline.inputs import PipelineInput
from ctxexp.pipeline.plain_lists import PlainLists
from ctxexp.pipeline.stages import Observer

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("CTXEXP_TEST_DATA", ROOT.parent / "shared"))

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference data is not beside the checkout")
needs_udlf = pytest.mark.skipif(not os.environ.get("UDLF_BIN"), reason="UDLF_BIN is not set")


def make_blobs(sizes=(30,) * 6, dimensions=16, spread=1.0, seed=0):
    """Return shuffled float32 points in overlapping classes of `sizes`, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    centers = rng.normal(size=(len(sizes), dimensions))
    return (centers[labels] + spread * rng.normal(size=(len(labels), dimensions))).astype(np.float32), labels


def search_with_queries(space, depth, query_count):
    """Return the `Ranking` that an independent method gets if the last `query_count` items are queries."""
    source = PipelineInput.from_stacked(space, query_count, "", "")
    return PlainLists(source, depth, "auto", None, Observer()).create_ranking(is_joint=False)


def compute_reference_map(lists, labels):
    """Return UDLF's MAP in percent from its formula, independently of `ctxexp.evaluation`."""
    hits = labels[lists] == labels[: len(lists), None]
    sums = (hits * hits.cumsum(axis=1) / np.arange(1, lists.shape[1] + 1)).sum(axis=1)
    return 100 * np.mean(sums / np.minimum(lists.shape[1], np.bincount(labels)[labels]))


@cache
def load_udlf_reference():
    """Return UDLF's runs on Flowers: the cases, their inputs and labels, and the top 40 of their outputs."""
    directory = SHARED / "reference"
    cases = json.loads((directory / "cases.json").read_text())
    return cases, dict(np.load(directory / "inputs.npz")), dict(np.load(directory / "top40.npz"))


def assert_valid_lists(lists, shape):
    assert lists.shape == shape and lists.dtype == np.int32
    assert (lists[:, 0] == np.arange(len(lists))).all()
    assert lists.min() >= 0 and lists.max() < len(lists)
    assert (np.diff(np.sort(lists, axis=1), axis=1) > 0).all()


def damage_file(path, damage):
    """Damage a file in place: `cut` halves it, `zeroed` clears its second half, `one bit` flips a bit."""
    data = bytearray(path.read_bytes())
    middle = len(data) // 2
    if damage == "one bit":
        data[middle] ^= 1
    else:
        data[middle:] = bytes(len(data) - middle) if damage == "zeroed" else b""
    path.unlink()  # an earlier run in this process may still map it
    path.write_bytes(data)
