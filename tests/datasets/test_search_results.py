"""The output of search engines as input: ids with scores, kNN graphs, lists in cells, and TREC runs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import savemat
from scipy.spatial.distance import cdist
from support import assert_valid_lists, make_blobs

from ctxexp.datasets.distances import load_distances
from ctxexp.datasets.rankings import load_rankings
from ctxexp.errors import InputError

X, Y = make_blobs((10,) * 3, 6)
MATRIX = cdist(X, X)
IDS, DISTANCES = MATRIX.argsort(axis=1)[:, :8], np.sort(MATRIX, axis=1)[:, :8]
NAMES = np.array([f"im{index}.jpg" for index in range(30)])
SHUFFLE = np.random.default_rng(0).permutation(30)
GRAPH = sparse.csr_array((DISTANCES[:, 1:].ravel(), IDS[:, 1:].ravel(), np.arange(0, 211, 7)), (30, 30))
EDGES = pd.DataFrame(
    {
        "query": NAMES.repeat(8),
        "iteration": "Q0",
        "neighbor": NAMES[IDS].ravel(),
        "rank": np.tile(range(8), 30),
        "score": -DISTANCES.ravel(),
        "run": "demo",
    }
)
CELLS = pd.DataFrame({"query": range(30), "neighbors": IDS.tolist()})
NAME_CELLS = pd.DataFrame({"query": NAMES, "neighbors": NAMES[IDS].tolist()})


def write_text(path, text):
    Path(path).write_text(text, encoding="utf-8")


def write_trec_run(path, edges=EDGES):
    edges.to_csv(path, sep=" ", header=False, index=False)


SCORED_WRITERS = {
    "sklearn.npz": lambda path: np.savez(path, distances=DISTANCES, indices=IDS),
    "faiss.npz": lambda path: np.savez(path, D=DISTANCES[:, 1:], I=IDS[:, 1:]),
    "graph.npz": lambda path: sparse.save_npz(path, GRAPH),
    "graph.mat": lambda path: savemat(path, {"D": GRAPH}),
    "run.trec": write_trec_run,
    "ranx.json": lambda path: write_text(
        path,
        json.dumps(
            {NAMES[row]: dict(zip(NAMES[IDS[row]], -DISTANCES[row], strict=True)) for row in range(30)}
        ),
    ),
    "edges.csv": lambda path: (
        EDGES[["query", "neighbor"]].assign(distance=DISTANCES.ravel()).to_csv(path, index=False)
    ),
}


def assert_scored_lists(dataset):
    data = dataset.arrays[0]
    assert data.kind == "lists"
    np.testing.assert_array_equal(data.array, IDS)
    np.testing.assert_allclose(data.distances, DISTANCES, rtol=1e-6)


@pytest.mark.parametrize("path", SCORED_WRITERS)
@pytest.mark.parametrize("load", [load_rankings, load_distances])
def test_scored_neighbors_give_lists_and_distances(path, load):
    SCORED_WRITERS[path](path)
    assert_scored_lists(load(path=path))


def test_scores_come_from_separate_file_or_cells():
    np.save("ids.npy", IDS)
    np.savetxt("scores.txt", 1 - DISTANCES)
    assert_scored_lists(load_rankings(path="ids.npy", scores="scores.txt"))
    CELLS.assign(distances=DISTANCES.tolist()).iloc[SHUFFLE].to_json(
        "knn.jsonl", orient="records", lines=True
    )
    assert_scored_lists(load_rankings(path="knn.jsonl"))
    np.savetxt("shuffled.txt", IDS[SHUFFLE], "%d")
    with pytest.raises(InputError, match="not in the order of their queries"):
        load_rankings(path="shuffled.txt", scores="scores.txt")


def test_trec_run_is_ordered_by_score_and_names_file():
    write_trec_run("run.txt", EDGES.assign(rank=0).sample(frac=1, random_state=0))
    np.savetxt("names.txt", NAMES, "%s")
    assert_scored_lists(load_rankings(path="run.txt", names="names.txt"))


def test_trec_run_of_separate_queries_is_rejected():
    write_trec_run("run.trec", EDGES.assign(query="topic " + EDGES["query"]))
    with pytest.raises(InputError, match="needs a list for every item"):
        load_rankings(path="run.trec")


LIST_WRITERS = {
    "quoted.txt": lambda path: np.savetxt(path, [" ".join(map(str, row)) for row in IDS], '"%s"'),
    "cells.csv": lambda path: CELLS.to_csv(path, index=False),
    "shuffled.csv": lambda path: CELLS.iloc[SHUFFLE].to_csv(path, index=False),
    "numpy.csv": lambda path: CELLS.assign(neighbors=list(IDS[:, 1:])).to_csv(path),
    "named_rows.csv": lambda path: CELLS.assign(query=NAMES).to_csv(path, index=False),
    "names.csv": lambda path: NAME_CELLS.to_csv(path, index=False),
    "spaced.csv": lambda path: pd.DataFrame({"id": NAMES, "images": map(" ".join, NAMES[IDS[:, 1:]])}).to_csv(
        path, index=False
    ),
    "cells.parquet": lambda path: CELLS.to_parquet(path),
    "names.parquet": lambda path: NAME_CELLS.to_parquet(path),
    "array.json": lambda path: write_text(path, json.dumps(IDS.tolist())),
    "by_name.json": lambda path: write_text(
        path, json.dumps(dict(zip(NAMES, NAMES[IDS[:, 1:]].tolist(), strict=True)))
    ),
    "ids.ivecs": lambda path: np.c_[np.full(30, 8), IDS].astype("<i4").tofile(path),
    "names.npy": lambda path: np.save(path, NAMES[IDS]),
    "ranks.csv": lambda path: EDGES[["query", "rank", "neighbor"]].to_csv(path, index=False),
    "reversed_columns.csv": lambda path: (
        pd.DataFrame(IDS)
        .add_prefix("rank")
        .assign(note="ok")
        .iloc[:, ::-1]
        .assign(query=NAMES)
        .to_csv(path, index=False)
    ),
    "float_keys.csv": lambda path: CELLS.astype({"query": float}).iloc[SHUFFLE].to_csv(path, index=False),
    "shuffled_index.csv": lambda path: pd.DataFrame(IDS[:, 1:]).iloc[SHUFFLE].to_csv(path),
    "key_column.csv": lambda path: (
        pd.DataFrame(IDS[:, 1:]).add_prefix("nn").assign(query=NAMES).set_index("query").to_csv(path)
    ),
}


@pytest.mark.parametrize("path", LIST_WRITERS)
def test_list_layouts_give_same_ids(path):
    LIST_WRITERS[path](path)
    np.testing.assert_array_equal(load_rankings(path=path).arrays[0].array, IDS)


def test_short_lists_are_completed_with_warning(tmp_path):
    padded = np.where((np.arange(30) == 4)[:, None] & (np.arange(8) > 2), -1, IDS)
    np.save("ids.npy", padded)
    np.savetxt("ids.txt", padded, "%d")
    write_text("ids.json", json.dumps([row[row >= 0].tolist() for row in padded]))
    write_trec_run("run.trec", EDGES[padded.ravel() >= 0])
    for path in ("ids.npy", "ids.txt", "ids.json", "run.trec"):
        dataset = load_rankings(path=str(tmp_path / path))
        assert_valid_lists(dataset.arrays[0].array, (30, 8))
        np.testing.assert_array_equal(dataset.arrays[0].array[padded >= 0], IDS[padded >= 0])
        assert dataset.warnings[0].startswith(f"1 of the 30 lists of {path} have")


def test_query_by_gallery_matrix_is_rejected():
    np.save("distmat.npy", cdist(X + np.random.default_rng(0).normal(size=X.shape), X[SHUFFLE]))
    with pytest.raises(InputError, match=r"diagonal .* query-by-gallery"):
        load_distances(path="distmat.npy")


def test_junk_is_removed_from_matrices_and_lists():
    np.save("matrix.npy", MATRIX)
    np.save("ids.npy", MATRIX.argsort(axis=1))
    np.save("y.npy", Y - 1)
    np.save("cameras.npy", SHUFFLE % 2)
    expected, keys = MATRIX[np.ix_(Y > 0, Y > 0)], {"labels": "y.npy", "cameras": "cameras.npy"}
    np.testing.assert_allclose(load_distances(path="matrix.npy", **keys).arrays[0].array, expected, rtol=1e-6)
    np.testing.assert_array_equal(
        load_rankings(path="ids.npy", **keys).arrays[0].array, expected.argsort(axis=1)
    )
