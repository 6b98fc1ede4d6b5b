"""Judgements, junk items, and queries that are also gallery items."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import make_blobs

from ctxexp.datasets.embeddings import load_embeddings
from ctxexp.errors import InputError

X, Y = make_blobs((10,) * 3, 6)
NAMES = [f"doc{index}" for index in range(30)]
QRELS = pd.DataFrame(
    {
        "query-id": ["t0", "t0", "t0", "t1"],
        "corpus-id": ["doc7", "doc2", "doc3", "doc5"],
        "score": [2, 1, 0, 3],
    }
)


@pytest.fixture(autouse=True)
def input_files(working_directory):
    np.save("x.npy", X)
    np.save("y.npy", Y)
    np.save("q.npy", X[:2] + 1)
    np.savetxt("names.txt", NAMES, "%s")
    np.savetxt("query_names.txt", ["t0", "t1"], "%s")


def write_json(path, value):
    Path(path).write_text(json.dumps(value))


QRELS_WRITERS = {
    "beir.tsv": lambda path: QRELS.to_csv(path, sep="\t", index=False),
    "bare.tsv": lambda path: QRELS.to_csv(path, sep="\t", index=False, header=False),
    "qrels.trec": lambda path: (
        QRELS.assign(iteration=0).iloc[:, [0, 3, 1, 2]].to_csv(path, sep=" ", index=False, header=False)
    ),
    "qrels.jsonl": lambda path: QRELS.to_json(path, orient="records", lines=True),
    "qrels.parquet": lambda path: QRELS.set_axis(["q_id", "doc_id", "score"], axis=1).to_parquet(path),
    "ranx.json": lambda path: write_json(path, {"t1": {"doc5": 3}, "t0": {"doc7": 2, "doc2": 1, "doc3": 0}}),
}


@pytest.mark.parametrize("path", QRELS_WRITERS)
def test_qrels_give_relevant_ids_and_gains(path):
    QRELS_WRITERS[path](path)
    dataset = load_embeddings(
        path="x.npy", names="names.txt", queries="q.npy", query_names="query_names.txt", judgements=path
    )
    assert [
        {key: values.tolist() for key, values in entry.items()} for entry in dataset.ground_truth.judgements
    ] == [
        {"easy": [2, 7], "hard": [], "junk": [], "gains": [1, 2]},
        {"easy": [5], "hard": [], "junk": [], "gains": [3]},
    ]


@pytest.mark.parametrize(
    ("ids", "expected"), [(["3", "7"], [2, 6]), ([0, 7], [0, 7]), ([3, 30], [2, 29]), ([3, 7], None)]
)
def test_integer_ids_are_rows_or_names_or_ambiguous(ids, expected):
    np.savetxt("names.txt", np.arange(1, 31), "%d")
    write_json("gnd.json", [{"easy": ids}] * 2)
    keys = {"path": "x.npy", "names": "names.txt", "queries": "q.npy", "judgements": "gnd.json"}
    if expected is None:
        with pytest.raises(InputError, match="ambiguous"):
            load_embeddings(**keys)
    else:
        assert load_embeddings(**keys).ground_truth.judgements[0]["easy"].tolist() == expected


def test_imlist_restricts_named_gallery_and_checks_unnamed_one():
    write_json("gnd.json", {"imlist": NAMES[2:], "qimlist": NAMES[:2], "gnd": [{"easy": [0]}, {"easy": [1]}]})
    dataset = load_embeddings(path="x.npy", names="names.txt", queries="q.npy", judgements="gnd.json")
    np.testing.assert_array_equal(dataset.arrays[0].array[:-2], X[2:])
    assert dataset.ground_truth.judgements[1]["easy"].tolist() == [1]
    with pytest.raises(InputError, match=r"30 items, but the imlist of gnd\.json has 28"):
        load_embeddings(path="x.npy", queries="q.npy", judgements="gnd.json")


def test_junk_identity_is_removed_only_with_cameras():
    np.save("y.npy", Y - 1)
    np.save("cameras.npy", np.arange(30) % 2)
    assert len(load_embeddings(path="x.npy", labels="y.npy").names) == 30
    dataset = load_embeddings(path="x.npy", labels="y.npy", cameras="cameras.npy")
    np.testing.assert_array_equal(dataset.arrays[0].array, X[Y > 0])
    assert dataset.names == list(map(str, np.flatnonzero(Y > 0))) and "10 junk items" in dataset.warnings[0]


def find_overlap(gallery, queries, **keys):
    np.save("x.npy", gallery)
    np.save("q.npy", queries)
    np.save("query_y.npy", Y[: len(queries)])
    dataset = load_embeddings(
        path="x.npy", labels="y.npy", queries="q.npy", query_labels="query_y.npy", **keys
    )
    ids = dataset.ground_truth.query_gallery_ids
    return None if ids is None else ids.tolist()


def test_unnamed_query_is_gallery_item_if_vectors_are_equal():
    assert find_overlap(X, np.array([X[9], X[0] + 1, X[4]], np.float64)) == [9, -1, 4]
    assert find_overlap(X, X + 1) is None
    codes = X[:, :3] > 0
    assert find_overlap(codes, codes[5:9]) is None
    assert find_overlap(codes, codes) == list(range(30))


def test_named_query_is_gallery_item_if_name_and_vector_agree():
    np.savetxt("query_names.txt", ["doc3", "doc4", "copy"], "%s")
    queries = [X[3].astype(np.float16), X[20], X[5]]
    assert find_overlap(X, queries, names="names.txt", query_names="query_names.txt") == [3, -1, -1]
