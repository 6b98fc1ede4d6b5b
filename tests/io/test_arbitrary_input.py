"""Any file either loads or raises InputError."""

import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxexp.datasets.distances import load_distances
from ctxexp.datasets.embeddings import load_embeddings
from ctxexp.datasets.rankings import load_rankings
from ctxexp.errors import InputError

WORDS = [
    "name",
    "label",
    "embedding",
    "query",
    "neighbors",
    "score",
    "rank",
    "easy",
    "gnd",
    "f0",
    "f1",
    "a.jpg",
    "Q0",
]
CELLS = st.one_of(
    st.sampled_from([*WORDS, "", "nan", "1,5", "1e999", "[1, 2]", '"[1, 2]"', "[", '"', "#", "a:b", "²"]),
    st.integers(-1, 3).map(str),
    st.floats(width=32).map(str),
    st.text(max_size=3),
)
ROWS = st.integers(1, 10).flatmap(
    lambda width: st.lists(st.lists(CELLS, min_size=width, max_size=width), max_size=5)
)
JSON_VALUES = st.recursive(
    st.none() | st.integers(-1, 3) | st.floats() | st.sampled_from(WORDS),
    lambda values: st.lists(values, max_size=4) | st.dictionaries(st.sampled_from(WORDS), values, max_size=4),
    max_leaves=16,
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    np.save(directory / "x.npy", np.random.default_rng(0).normal(size=(3, 2)))
    return directory


def load_in_every_role(path, content):
    path.write_text(content, encoding="utf-8")
    calls = [(load, {"path": str(path)}) for load in (load_embeddings, load_distances, load_rankings)]
    calls += [
        (load_embeddings, {"path": str(path.with_name("x.npy")), key: str(path)})
        for key in ("labels", "names", "judgements")
    ]
    for load, keys in calls:
        with suppress(InputError):
            dataset = load(**keys)
            assert len(set(dataset.names)) == len(dataset.arrays[0].array) > 1
            assert np.isfinite(dataset.arrays[0].array).all()


@settings(max_examples=150)
@given(ROWS, st.sampled_from(",;\t |"))
def test_any_table_parses_or_raises_input_error(directory, rows, delimiter):
    load_in_every_role(directory / "table.csv", "\n".join(map(delimiter.join, rows)))


@settings(max_examples=150)
@given(st.lists(JSON_VALUES, min_size=1, max_size=3))
def test_any_json_parses_or_raises_input_error(directory, values):
    load_in_every_role(directory / "table.json", "\n".join(map(json.dumps, values)))
