"""Embeddings, distances and rankings, from their files to a dataset."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.io import savemat
from scipy.spatial.distance import cdist
from support import ROOT, make_blobs

from ctxexp.datasets.distances import load_distances
from ctxexp.datasets.embeddings import load_embeddings
from ctxexp.datasets.image_directory import load_image_directory
from ctxexp.datasets.rankings import load_rankings
from ctxexp.errors import InputError
from ctxexp.io.ids import read_ids
from ctxexp.parameters import get_parameters

X, Y = make_blobs((10,) * 5, 6)
LABELS = Y.astype(str).tolist()
NAMES = np.array([f"im{index}.jpg" for index in range(50)])
D = cdist(X, X)
LISTS = D.argsort(axis=1)
SHUFFLE = np.random.default_rng(0).permutation(50)


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    np.save("y.npy", Y)
    np.savetxt("names.txt", NAMES, "%s")


def get_array(dataset):
    return dataset.arrays[0].array


@pytest.mark.parametrize(
    ("name", "loader"),
    [
        ("folder", load_image_directory),
        ("embeddings", load_embeddings),
        ("distances", load_distances),
        ("rankings", load_rankings),
    ],
)
def test_config_lists_loader_keys_and_defaults(name, loader):
    config = yaml.safe_load((ROOT / f"configs/dataset/{name}.yaml").read_text())["dataset"]
    defaults = {name: parameter.default for name, parameter in get_parameters(loader).items()}
    assert config == defaults | {"name": name, "path": None}


def test_npy_is_independent_of_its_file():
    vectors = get_array(load_embeddings(path="x.npy"))
    vectors[0] = 0
    np.testing.assert_array_equal(np.load("x.npy"), X)
    np.save("x.npy", X[:2] + 1)
    np.testing.assert_array_equal(vectors[1:], X[1:])


def test_archives_give_vectors_with_annotations():
    import torch
    from safetensors.numpy import save_file

    np.savez_compressed("a.npz", emb=X, labels=Y, paths=NAMES, unused=np.array({}))
    np.savez("a2.npz", embeddings=X, labels=Y, paths=NAMES, unused=np.array({}))
    torch.save({"features": torch.tensor(X), "targets": torch.tensor(Y), "names": NAMES.tolist()}, "a.pt")
    torch.save((torch.tensor(X), torch.tensor(Y)), "b.pt")
    save_file({"z": X, "y": Y}, "a.safetensors")
    savemat("a.mat", {"z": X, "label": Y})
    for path in ("a.npz", "a2.npz", "a.pt", "b.pt", "a.safetensors", "a.mat"):
        dataset = load_embeddings(path=path)
        np.testing.assert_array_equal(get_array(dataset), X)
        assert dataset.ground_truth.labels.tolist() == LABELS
    assert load_embeddings(path="a.pt").names == load_embeddings(path="a.npz").names == NAMES.tolist()

    torch.save(dict(zip(NAMES.tolist(), torch.tensor(X), strict=True)), "by_name.pt")
    dataset = load_embeddings(path="by_name.pt", labels="a.npz")
    assert dataset.names == NAMES.tolist() and dataset.ground_truth.labels.tolist() == LABELS


def test_bfloat16_files_are_read():
    import torch
    from safetensors.torch import save_file

    tensor = torch.tensor(X).bfloat16()
    save_file({"x": tensor}, "x.safetensors")
    torch.save(tensor.requires_grad_(), "x.pt")
    for path in ("x.pt", "x.safetensors"):
        np.testing.assert_allclose(get_array(load_embeddings(path=path)), X, rtol=2**-8)


def test_member_is_selected_by_name():
    np.savez("both.npz", gallery=X[5:], query=X[:5], gallery_y=Y[5:], query_y=Y[:5])
    with pytest.raises(InputError, match=r"contains gallery, query.*both\.npz:gallery"):
        load_embeddings(path="both.npz")
    keys = {"path": "gallery", "queries": "query", "labels": "gallery_y", "query_labels": "query_y"}
    dataset = load_embeddings(**{key: f"both.npz:{name}" for key, name in keys.items()})
    np.testing.assert_array_equal(get_array(dataset), np.roll(X, -5, axis=0))
    assert dataset.query_count == 5 and dataset.ground_truth.labels.tolist() == LABELS[5:] + LABELS[:5]


class MaliciousPickle:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def test_readers_never_unpickle(tmp_path):
    import torch

    torch.save(MaliciousPickle(), "t.pt")
    np.save("t.npy", np.array([MaliciousPickle()]))
    np.savez("t.npz", np.array([MaliciousPickle()]))
    for name in ("p.npy", "p.pt", "p.pkl"):
        (tmp_path / name).write_bytes(pickle.dumps(MaliciousPickle(), protocol=2 + 2 * (name == "p.pkl")))
    for path in ("t.pt", "t.npy", "t.npz", "p.npy", "p.pt"):
        with pytest.raises(InputError, match="pickled"):
            load_embeddings(path=path)
    for keys in ({"labels": "t.npy"}, {"names": "t.npz"}, {"labels": "p.pkl"}, {"judgements": "p.pkl"}):
        with pytest.raises(InputError):
            load_embeddings(path="x.npy", **keys)
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".mat", ".parquet", ".csv"])
def test_missing_or_damaged_file_is_named(suffix, tmp_path):
    (tmp_path / f"cut{suffix}").write_bytes((tmp_path / "x.npy").read_bytes()[:200])
    (tmp_path / f"empty{suffix}").touch()
    (tmp_path / f"directory{suffix}").mkdir()
    for stem in ("cut", "empty", "directory", "absent"):
        with pytest.raises(InputError, match=rf"^{stem}{suffix}: .+; .+$"):
            load_embeddings(path=stem + suffix)


def test_fingerprint_follows_content_and_settings():
    np.savetxt("d.txt", np.ones((4, 4)))
    pd.DataFrame(X).to_csv("x.csv")
    first = load_embeddings(path="x.npy")
    assert load_embeddings(path="x.npy", labels="y.npy").arrays[0].fingerprint == first.arrays[0].fingerprint
    datasets = [first, load_embeddings(path="x.npy", queries="x.npy")]
    datasets += [
        load_distances(path="d.txt"),
        load_distances(path="d.txt", similarities=True),
        load_embeddings(path="d.txt"),
    ]
    datasets += [load_embeddings(path="x.csv"), load_embeddings(path="x.csv", columns="0:3")]
    status = Path("x.npy").stat()
    np.save("x.npy", X + 1)
    os.utime("x.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    datasets.append(load_embeddings(path="x.npy"))
    assert len({dataset.arrays[0].fingerprint for dataset in datasets}) == len(datasets)


def test_queries_are_appended_to_gallery():
    np.save("one.npy", X[7])
    dataset = load_embeddings(path="x.npy", queries="one.npy", labels="y.npy")
    assert (dataset.query_count, dataset.names[-1], dataset.ground_truth) == (1, "q0", None)
    assert "dataset.query_labels" in dataset.warnings[0]

    frame = pd.DataFrame(X, columns=[*"abcdef"]).assign(name=NAMES, pid=Y, camid=SHUFFLE % 3)
    frame.to_csv("g.csv")
    frame.iloc[:4, ::-1].to_csv("q.csv")
    dataset = load_embeddings(path="g.csv", queries="q.csv")
    np.testing.assert_array_equal(get_array(dataset)[50:], get_array(dataset)[:4])
    assert dataset.names[50] == "query/im0.jpg"
    assert dataset.ground_truth.cameras.tolist() == [str(row % 3) for row in [*SHUFFLE, *SHUFFLE[:4]]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"queries": "narrow.npy"}, "3 values per item"),
        ({"queries": ["x.npy", "x.npy"]}, "2 files"),
        ({"query_labels": "y.npy"}, "without dataset.queries"),
        ({"queries": "x.npy", "labels": "y.npy", "query_labels": "other.npy"}, "no query's label"),
        (
            {"queries": "x.npy", "labels": "y.npy", "query_labels": "y.npy", "cameras": "y.npy"},
            "query_cameras",
        ),
        ({"path": ["x.npy", "short.npy"]}, "49 items"),
        ({"path": "y.npy"}, "1 item"),
        ({"path": "short.npy", "names": "names.txt"}, "50 names for 49"),
        ({"path": []}, "empty"),
    ],
)
def test_incompatible_files_are_rejected(keys, message):
    np.save("narrow.npy", X[:, :3])
    np.save("short.npy", X[1:])
    np.save("other.npy", Y + 100)
    with pytest.raises(InputError, match=message):
        load_embeddings(**{"path": "x.npy"} | keys)


def test_judgements_resolve_ids_and_names(tmp_path):
    np.save("q.npy", X[:2])
    graded = [{"easy": [0, 3], "hard": [6], "junk": [9]}, {"easy": [], "hard": [1], "junk": []}]
    reversed_ids = [
        {key: [49 - index for index in ids] for key, ids in entry.items()} | {"bbx": [0.5]}
        for entry in graded
    ]
    rows = [
        f"{grade},{NAMES[index]},{q}\n" for q in (0, 1) for grade, ids in graded[q].items() for index in ids
    ]
    files = {
        "ids.json": json.dumps(graded),
        "revisited.json": json.dumps({"gnd": reversed_ids, "imlist": [name[:-4] for name in NAMES[::-1]]}),
        "table.csv": "grade,image,query\n" + "".join(rows),
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
        judgements = load_embeddings(
            path="x.npy", names="names.txt", queries="q.npy", judgements=name
        ).ground_truth.judgements
        assert [{key: ids.tolist() for key, ids in entry.items()} for entry in judgements] == graded
    (tmp_path / "lists.json").write_text(
        json.dumps({"gnd": graded, "imlist": [*NAMES], "qimlist": ["a", "b"]})
    )
    assert load_embeddings(path="x.npy", queries="q.npy", judgements="lists.json").ground_truth.judgements[1][
        "hard"
    ] == [1]
    for content, message in [
        ([{"ok": [50]}, {}], "50 not found"),
        ([{}], "1 entries"),
        ([1, 2], "not readable"),
    ]:
        (tmp_path / "bad.json").write_text(json.dumps(content))
        with pytest.raises(InputError, match=message):
            load_embeddings(path="x.npy", queries="q.npy", judgements="bad.json")


MATRICES = {
    "udlf": lambda path: np.savetxt(path, D, "%f", newline=" \n"),
    "one a line": lambda path: np.savetxt(path, D.ravel()),
    "pandas": lambda path: pd.DataFrame(D).to_csv(path),
    "pandas without index": lambda path: pd.DataFrame(D).to_csv(path, index=False),
    "pandas without header": lambda path: pd.DataFrame(D).to_csv(path, header=False),
    "named": lambda path: pd.DataFrame(D, NAMES, NAMES).to_csv(path, sep=";", decimal=","),
    "named by numbers": lambda path: pd.DataFrame(D, SHUFFLE + 100, SHUFFLE + 100).to_csv(path),
    "named columns": lambda path: pd.DataFrame(D, columns=NAMES).to_csv(path, index=False),
    "named, with labels": lambda path: pd.DataFrame(D, NAMES, NAMES).assign(label="a").to_csv(path),
    "named columns shuffled": lambda path: pd.DataFrame(D, NAMES, NAMES).iloc[:, SHUFFLE].to_csv(path),
}


@pytest.mark.parametrize("layout", MATRICES)
def test_text_matrix_layouts_are_read(layout):
    MATRICES[layout]("d.txt")
    dataset = load_distances(path="d.txt")
    np.testing.assert_allclose(get_array(dataset), D, atol=1e-6)
    assert (dataset.names[1] != "1") == layout.startswith("named")


def test_oversized_text_matrix_is_rejected_from_first_line(tmp_path):
    (tmp_path / "d.txt").write_text(("0.5 " * 60_000 + "\n") * 2)
    with pytest.raises(InputError, match="limit of 50,000"):
        load_distances(path="d.txt")


RANKINGS = {
    "udlf": lambda path, ids: np.savetxt(path, ids, "%d", newline=" \n"),
    "savetxt": lambda path, ids: np.savetxt(path, ids),
    "names": lambda path, ids: np.savetxt(path, NAMES[ids], "%s", newline=" \r\n"),
    "rows shuffled": lambda path, ids: np.savetxt(path, ids[SHUFFLE], "%d"),
    "without the query": lambda path, ids: np.savetxt(path, ids[:, 1:], "%d", ","),
    "the query twice": lambda path, ids: np.savetxt(path, np.c_[ids[:, 0], ids], "%d", "\t"),
    "pandas": lambda path, ids: pd.DataFrame(ids).to_csv(path),
    "pandas without index": lambda path, ids: pd.DataFrame(ids).to_csv(path, index=False),
    "pandas without the query": lambda path, ids: pd.DataFrame(ids[:, 1:]).to_csv(path, index=False),
    "pandas with names": lambda path, ids: pd.DataFrame(NAMES[ids]).to_csv(path),
    "pandas with names, no index": lambda path, ids: pd.DataFrame(NAMES[ids]).to_csv(path, index=False),
    "headings": lambda path, ids: pd.DataFrame(NAMES[ids]).add_prefix("rank").to_csv(path, index=False),
}


@pytest.mark.parametrize("layout", RANKINGS)
@pytest.mark.parametrize("names", [None, "names.txt"])
@pytest.mark.parametrize("depth", [8, 50])
def test_text_list_layouts_are_read(layout, names, depth):
    RANKINGS[layout]("rk.txt", LISTS[:, :depth])
    np.testing.assert_array_equal(get_array(load_rankings(path="rk.txt", names=names)), LISTS[:, :depth])


@pytest.mark.parametrize("seed", range(5))
def test_read_ids_equals_loadtxt(seed, tmp_path):
    rng = np.random.default_rng(seed)
    ids = rng.integers(0, 10 ** rng.integers(1, 10, (150, 7)))
    separators = [" ", "\t", "  "]
    lines = [
        "".join(f"{rng.choice(separators)}{item}" for item in row) + rng.choice(["", " ", "\n"])
        for row in ids
    ]
    (tmp_path / "rk.txt").write_text("\r\n".join(lines))
    np.testing.assert_array_equal(read_ids("rk.txt", 7), np.loadtxt("rk.txt"))
    np.testing.assert_array_equal(read_ids("rk.txt", 3, cut=True), ids[:, :3])
    assert read_ids("rk.txt", 3) is None and read_ids("rk.txt", 8, cut=True) is None
    names = [str(item) for item in np.unique(ids)]
    np.testing.assert_array_equal(np.unique(ids)[read_ids("rk.txt", 3, True, names)], ids[:, :3])
    assert read_ids("rk.txt", 7, names=names[1:]) is None and read_ids("rk.txt", 3, names=names) is None
    for invalid_line in ("1 2.5", "1 -2", "1 2a", "1 12345678901", "1"):
        (tmp_path / "rk.txt").write_text(f"0 1\n{invalid_line}")
        assert read_ids("rk.txt", 2, cut=True) is None


def test_first_list_that_counts_upward_is_not_header():
    line = np.abs(np.arange(20) - np.arange(20)[:, None])
    np.savetxt("rk.txt", line.argsort(axis=1, kind="stable"), "%d")
    np.savetxt("d.txt", line, "%d")
    np.testing.assert_array_equal(
        get_array(load_rankings(path="rk.txt")), line.argsort(axis=1, kind="stable")
    )
    np.testing.assert_array_equal(get_array(load_distances(path="d.txt")), line)


@pytest.mark.parametrize("numbers", [np.arange(1, 51), SHUFFLE, SHUFFLE + 1000])
def test_numeric_names_are_told_from_ids(numbers):
    np.savetxt("names.txt", numbers, "%d")
    for entries in (numbers[LISTS], LISTS):
        np.savetxt("rk.txt", entries, "%d")
        np.testing.assert_array_equal(get_array(load_rankings(path="rk.txt", names="names.txt")), LISTS)


def test_invalid_lists_are_rejected(tmp_path):
    np.savetxt("bare.txt", NAMES[LISTS[:, 1:]], "%s")
    np.savetxt("unknown.txt", NAMES[LISTS[:30]], "%s")
    (tmp_path / "ragged.txt").write_text("0 1 2\n1 0\n2 1 0\n")
    for path, message in [("bare", r"dataset\.names"), ("unknown", "not among"), ("ragged", "line 2 has 2")]:
        with pytest.raises(InputError, match=message):
            load_rankings(path=f"{path}.txt")
    np.testing.assert_array_equal(get_array(load_rankings(path="bare.txt", names="names.txt")), LISTS)


@pytest.mark.parametrize("loader", [load_embeddings, load_distances, load_rankings])
def test_fused_files_are_aligned_by_name(loader):
    for path, order in (("a.npz", np.arange(50)), ("b.npz", SHUFFLE)):
        matrix = D[np.ix_(order, order)]
        values = {load_embeddings: X[order], load_distances: matrix, load_rankings: matrix.argsort(axis=1)}[
            loader
        ]
        np.savez(path, values, names=NAMES[order], labels=Y[order])
    first, second = loader(path=["a.npz", "b.npz"]).arrays
    assert (first.name, second.name) == ("a", "b")
    np.testing.assert_array_equal(first.array, second.array)
    assert second.fingerprint != loader(path="b.npz").arrays[0].fingerprint

    np.savez("b.npz", values, labels=Y[order])
    with pytest.raises(InputError, match="labels differ"):
        loader(path=["a.npz", "b.npz"])
