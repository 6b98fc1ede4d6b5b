"""Embeddings and labels in each format, and inputs whose rows or columns could be mistaken."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save_file
from scipy import sparse
from scipy.io import savemat
from support import make_blobs

from ctxexp.datasets.embeddings import load_embeddings
from ctxexp.errors import InputError
from ctxexp.io.dialect import TableOptions
from ctxexp.io.formats import open_input

X, Y = make_blobs((10,) * 3, 12)
X = X.astype(float).round(4)
NAMES = [f"img_{index}.jpg" for index in range(30)]
LABELS = np.array(["cat", "dog", "fox"])[Y].tolist()
WIDE = pd.DataFrame(X).add_prefix("f").assign(name=NAMES, label=LABELS)
NESTED = pd.DataFrame({"id": NAMES, "label": LABELS, "embedding": X.tolist(), "width": 300 + Y, "height": 7})
SHUFFLE = np.random.default_rng(0).permutation(30)


def write_text(path, text):
    Path(path).write_text(text, encoding="utf-8")


def write_hdf5(path, attributes=(), **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs.update(attributes)


def write_matlab_73(path):
    """Write the layout of `save -v7.3`: transposed arrays, and a cell array of UTF-16 strings."""
    with h5py.File(path, "w", userblock_size=512) as file:

        def add_variable(key, values, matlab_class):
            file[key] = values
            file[key].attrs["MATLAB_class"] = np.bytes_(matlab_class)
            return file[key].ref

        add_variable("fea", X.T, "double")
        for key, cells in (("names", NAMES), ("gnd", LABELS)):
            references = [
                add_variable(f"#refs#/{key}{row}", np.array([[ord(letter)] for letter in cell], "u2"), "char")
                for row, cell in enumerate(cells)
            ]
            add_variable(key, np.array([references], h5py.ref_dtype), "cell")
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def write_parquet_shards(path):
    Path(path).mkdir()
    Path(path, "_SUCCESS").touch()
    for shard in range(15):
        NESTED[2 * shard : 2 * shard + 2].to_parquet(f"{path}/part-{shard}.parquet", index=False)


def write_word_vectors(path, tokens, first_line=""):
    lines = (f"{token} {' '.join(map(str, row))} \n" for token, row in zip(tokens, X, strict=True))
    write_text(path, first_line + "".join(lines))


RECORDS = NESTED.to_dict("records")
ANNOTATED_WRITERS = {
    "records.jsonl": lambda path: NESTED.to_json(path, orient="records", lines=True),
    "lines.json": lambda path: NESTED.to_json(path, orient="records", lines=True),
    "lines.txt": lambda path: NESTED.to_json(path, orient="records", lines=True),
    "wide.jsonl": lambda path: WIDE.to_json(path, orient="records", lines=True),
    "nan.jsonl": lambda path: write_text(
        path, "\n".join(json.dumps(row | {"width": np.nan}) for row in RECORDS)
    ),
    "metadata.jsonl": lambda path: write_text(
        path,
        "\n".join(
            json.dumps({"id": row["id"], "values": row["embedding"], "metadata": {"label": row["label"]}})
            for row in RECORDS
        ),
    ),
    "records.json": lambda path: NESTED.to_json(path, orient="records", indent=2),
    "columns.json": lambda path: NESTED.to_json(path),
    "index.json": lambda path: NESTED.set_index("id").to_json(path, orient="index"),
    "split.json": lambda path: WIDE.to_json(path, orient="split"),
    "lists.json": lambda path: write_text(path, json.dumps(NESTED.to_dict("list") | {"model": "m"})),
    "arrays.json": lambda path: write_text(
        path, json.dumps({"ids": NAMES, "labels": LABELS, "embeddings": X.tolist(), "included": ["a"]})
    ),
    "response.json": lambda path: write_text(
        path, json.dumps({"object": "list", "data": RECORDS, "usage": {"tokens": 1}})
    ),
    "wide.csv": lambda path: WIDE.to_csv(path),
    "commas.csv": lambda path: WIDE.to_csv(path, decimal=","),
    "semicolons.csv": lambda path: WIDE.to_csv(path, sep=";", decimal=",", header=False, index=False),
    "strings.h5": lambda path: write_hdf5(path, features=X, labels=LABELS, paths=NAMES),
    "groups.h5": lambda path: write_hdf5(path, **{"set/x": X, "set/y": LABELS, "set/names": NAMES}),
    "v7.mat": lambda path: savemat(path, {"fea": X, "gnd": LABELS, "names": NAMES}),
    "v73.mat": write_matlab_73,
    "shards": write_parquet_shards,
    "struct.parquet": lambda path: (
        NESTED.drop(columns="id")
        .assign(image=[{"bytes": b"\xff\xd8", "path": name} for name in NAMES])
        .to_parquet(path)
    ),
    "tensor.parquet": lambda path: pq.write_table(
        pa.table({"name": NAMES, "label": LABELS, "z": pa.FixedShapeTensorArray.from_numpy_ndarray(X)}), path
    ),
}


def assert_annotated(dataset, order=slice(None)):
    np.testing.assert_array_equal(dataset.arrays[0].array[order], X)
    assert np.array(dataset.names)[order].tolist() == NAMES
    assert dataset.ground_truth.labels[order].tolist() == LABELS


@pytest.mark.parametrize("path", ANNOTATED_WRITERS)
def test_format_gives_vectors_names_and_labels(path):
    ANNOTATED_WRITERS[path](path)
    assert_annotated(load_embeddings(path=path))


BARE_WRITERS = {
    "array.json": lambda path: write_text(path, json.dumps(X.tolist())),
    "rows.jsonl": lambda path: write_text(path, "\n".join(map(json.dumps, X.tolist()))),
    "rows.txt": lambda path: write_text(path, "\n".join(map(json.dumps, X.tolist()))),
    "by_name.json": lambda path: write_text(
        path, json.dumps(dict(zip(["name", "x", *NAMES[2:]], X.tolist(), strict=True)))
    ),
    "x.fvecs": lambda path: np.c_[np.full(30, 12, "<i4").view("<f4"), X.astype("<f4")].tofile(path),
    "sparse.npz": lambda path: sparse.save_npz(path, sparse.csr_array(X)),
    "word2vec.vec": lambda path: write_word_vectors(path, NAMES, "30 12\n"),
    "quoted.csv": lambda path: write_text(path, "".join(f'"{",".join(map(str, row))}"\n' for row in X)),
}


@pytest.mark.parametrize("path", BARE_WRITERS)
def test_format_gives_vectors(path):
    BARE_WRITERS[path](path)
    dataset = load_embeddings(path=path)
    np.testing.assert_allclose(dataset.arrays[0].array, X, rtol=1e-6)
    assert dataset.ground_truth is None


@pytest.mark.parametrize("first_line", ["", "30 12\n"])
def test_word_vectors_keep_punctuation_tokens(first_line):
    tokens = ["the", ",", '"', "#", "2010", ";", "'s", "null", "name", "|", *NAMES[10:]]
    write_word_vectors("glove.txt", tokens, first_line)
    dataset = load_embeddings(path="glove.txt")
    assert dataset.names == tokens
    np.testing.assert_array_equal(dataset.arrays[0].array, X)


def test_word2vec_row_count_is_checked():
    write_word_vectors("cut.vec", NAMES, "31 12\n")
    with pytest.raises(InputError, match="declares 31 rows"):
        load_embeddings(path="cut.vec")


@pytest.mark.parametrize("title", ["embedding", "output"])
@pytest.mark.parametrize(
    ("template", "separator"),
    [
        ("[[{}]]", ", "),
        ("{{{}}}", ","),
        ("({})", ", "),
        ("tensor([{}], device='cuda:0')", ",\n  "),
        ("array([{}], dtype=float32)", ", "),
        ("[np.float32({})]", "), np.float32("),
        ("{}", " "),
        ("{}", "|"),
        ("{}", ","),
    ],
)
def test_vector_cell_syntaxes_are_parsed(template, separator, title):
    cells = [template.format(separator.join(map(str, row))) for row in X]
    NESTED.assign(embedding=cells).rename(columns={"embedding": title}).to_csv("x.csv", index=False)
    assert_annotated(load_embeddings(path="x.csv"))


INTEGERS = (50 + 10 * X).round().astype(int)


@pytest.mark.parametrize(
    ("frame", "header", "message"),
    [
        (NESTED.assign(embedding=[f"[{row[0]} ... {row[1]}]" for row in X]), True, "line 2 has a truncated"),
        (NESTED.assign(embedding=[str(row.tolist())[:40] for row in X]), True, "truncated"),
        (NESTED.assign(embedding=[base64.b64encode(row).decode() for row in X]), True, "column embedding"),
        (NESTED.assign(embedding=[None, *X.tolist()[1:]]), True, "line 2 .* column embedding"),
        (NESTED.assign(embedding=[*X.tolist()[1:], [1.5]]), True, "line 31 has 1 values"),
        (NESTED.assign(embedding=X.reshape(30, 2, 6).tolist()), True, "several vectors"),
        (NESTED.assign(embedding="[0,5; 1,5]"), True, "decimal commas"),
        (
            NESTED.assign(embedding="AAAA").rename(columns={"embedding": "blob"}),
            True,
            "width, height may not",
        ),
        (WIDE.assign(bbox="[1, 2, 3, 4]"), True, "column bbox may be the vectors"),
        (WIDE.assign(f3=[f"{value} cm" for value in X[:, 3]]), True, "column f3"),
        (WIDE.assign(**{f"extra_{letter}": 1.5 for letter in "abcdefghij"}), True, "extra_a"),
        (pd.DataFrame({"name": NAMES, "x": X[:, 0], "y": X[:, 1], "cluster": Y}), True, "column cluster"),
        (pd.DataFrame({"x": X[:, 0], "topic": Y, "y": X[:, 1]}), True, "column topic has integers"),
        (pd.DataFrame(np.c_[449_000_000 + 7 * SHUFFLE, INTEGERS]), False, "column 1 has far larger"),
        (pd.DataFrame(np.c_[40 + 2 * np.arange(30), INTEGERS]), False, "column 1 is distributed"),
        (pd.DataFrame(np.c_[INTEGERS, Y]), False, "column 13 is distributed"),
    ],
    ids=range(16),
)
def test_unusable_or_ambiguous_column_is_named(frame, header, message):
    frame.to_csv("x.csv", index=False, header=header)
    with pytest.raises(InputError, match=message):
        load_embeddings(path="x.csv")


def test_integer_vectors_and_damaged_unused_columns_are_accepted():
    np.savetxt("x.csv", INTEGERS, "%d", ",")
    np.testing.assert_array_equal(load_embeddings(path="x.csv").arrays[0].array, INTEGERS)
    np.savetxt("x.csv", np.c_[SHUFFLE == 3, INTEGERS], "%d", ",")  # as the corner of an image
    assert load_embeddings(path="x.csv").arrays[0].array.shape == (30, 13)
    WIDE.assign(year=[2020] * 29 + ["unknown"]).to_csv("x.csv")
    assert_annotated(load_embeddings(path="x.csv", columns="f0:f11"))


def test_partitioned_parquet_gives_labels_and_rejects_positional_ones():
    NESTED.to_parquet("parts", partition_cols=["label"])
    dataset = load_embeddings(path="parts")
    assert_annotated(dataset, [dataset.names.index(name) for name in NAMES])
    np.save("y.npy", Y)
    with pytest.raises(InputError, match="does not keep the order"):
        load_embeddings(path="parts", labels="y.npy")


@pytest.mark.parametrize("path", ["x.csv", "x.parquet"])
@pytest.mark.parametrize(
    "rows", [SHUFFLE, SHUFFLE[:20], slice(None, None, -1)], ids=["shuffled", "sampled", "reversed"]
)
def test_saved_index_joins_labels(path, rows):
    frame = pd.DataFrame(X).add_prefix("f").iloc[rows]
    frame.to_csv(path) if path == "x.csv" else frame.to_parquet(path)
    pd.DataFrame({"id": range(30), "label": LABELS}).to_csv("y.csv", index=False)
    assert (
        load_embeddings(path=path, labels="y.csv").ground_truth.labels.tolist()
        == np.array(LABELS)[rows].tolist()
    )
    pd.DataFrame({"id": range(1, 31), "label": LABELS}).to_csv("y.csv", index=False)
    with pytest.raises(InputError, match=r"y\.csv: "):
        load_embeddings(path=path, labels="y.csv")


def test_shuffled_index_rejects_positional_files():
    pd.DataFrame(X).iloc[SHUFFLE].to_csv("shuffled.csv")
    pd.DataFrame({"label": Y}).iloc[SHUFFLE].to_csv("y.csv")
    np.save("x.npy", X)
    np.save("y.npy", Y)
    np.savetxt("names.txt", NAMES, "%s")
    for keys in (
        {"labels": "y.npy"},
        {"names": "names.txt"},
        {"path": ["x.npy", "shuffled.csv"]},
        {"path": "x.npy", "labels": "y.csv"},
    ):
        with pytest.raises(InputError, match="rows were shuffled"):
            load_embeddings(**{"path": "shuffled.csv"} | keys)
    assert load_embeddings(path="shuffled.csv", labels="y.csv").ground_truth.labels.tolist() == list(
        map(str, Y[SHUFFLE])
    )


@pytest.mark.parametrize("path", ["x.safetensors", "x.h5"])
def test_reordered_keys_need_labels_by_name(path):
    vectors = dict(zip(NAMES, X, strict=True))
    write_hdf5(path, **vectors) if path == "x.h5" else save_file(vectors, path)
    np.save("y.npy", Y)
    with pytest.raises(InputError, match="each item's name beside its label"):
        load_embeddings(path=path, labels="y.npy")
    write_text("y.json", json.dumps(dict(zip(NAMES, LABELS, strict=True))))
    dataset = load_embeddings(path=path, labels="y.json")
    assert_annotated(dataset, [dataset.names.index(name) for name in NAMES])


def test_transposed_features_are_reported_and_read():
    np.save("x.npy", X.T)
    np.save("y.npy", LABELS)
    np.savetxt("names.txt", NAMES, "%s")
    savemat("x.mat", {"fea": X.T, "gnd": LABELS, "names": NAMES})
    pd.DataFrame(X.T, columns=NAMES).to_csv("x.csv")
    for keys in ({"labels": "y.npy"}, {"names": "names.txt"}, {"path": "x.mat"}):
        with pytest.raises(InputError, match=r"dataset\.transpose=true"):
            load_embeddings(**{"path": "x.npy"} | keys)
    for keys in ({"path": "x.npy", "names": "names.txt"}, {"path": "x.mat"}, {"path": "x.csv"}):
        assert_annotated(load_embeddings(**keys, labels="y.npy", transpose=True))


@pytest.mark.parametrize("separator", [" ", ","])
def test_text_label_matrix_must_be_one_hot(separator):
    np.save("x.npy", X)
    np.savetxt("y.txt", np.eye(3)[Y], "%d", separator)
    assert load_embeddings(path="x.npy", labels="y.txt").ground_truth.labels.tolist() == list(map(str, Y))
    np.savetxt("y.txt", np.maximum(np.eye(3)[Y], np.eye(3)[Y[SHUFFLE]]), "%d", separator)
    with pytest.raises(InputError, match="several labels"):
        load_embeddings(path="x.npy", labels="y.txt")


def test_no_break_space_does_not_split_class():
    WIDE.assign(label=["red\xa0fox"] + ["red fox"] * 29).to_csv("x.csv")
    assert set(load_embeddings(path="x.csv").ground_truth.labels) == {"red fox"}


@pytest.mark.parametrize(
    "keys",
    [
        ("features", "labels", "query_features", "query_labels"),
        ("X_train", "y_train", "X_test", "y_test"),
        ("gallery_f", "gallery_label", "query_f", "query_label"),
        ("gf", "g_pids", "qf", "q_pids"),
    ],
)
def test_each_set_gets_its_labels_from_shared_archive(keys):
    np.savez("all.npz", **dict(zip(keys, (X, Y, X + 1, Y[SHUFFLE]), strict=True)))
    dataset = load_embeddings(path=f"all.npz:{keys[0]}", queries=f"all.npz:{keys[2]}")
    assert dataset.ground_truth.labels.tolist() == list(map(str, [*Y, *Y[SHUFFLE]]))


@pytest.mark.parametrize("key", ["query_features", "other"])
def test_queries_never_get_gallery_labels(key):
    np.savez("all.npz", features=X, labels=Y, **{key: X + 1})
    dataset = load_embeddings(path="all.npz", queries=f"all.npz:{key}")
    assert dataset.ground_truth is None and "query_labels" in dataset.warnings[0]


def test_ann_benchmarks_file_gives_queries_judgements_and_metric():
    neighbors = np.array([[3, 1], [0, 2]])
    write_hdf5(
        "x.hdf5",
        {"distance": "angular"},
        train=X[2:],
        test=X[:2],
        neighbors=neighbors,
        distances=np.ones((2, 2)),
    )
    dataset = load_embeddings(path="x.hdf5")
    np.testing.assert_array_equal(dataset.arrays[0].array, np.roll(X, -2, axis=0))
    assert (dataset.query_count, dataset.arrays[0].metric) == (2, "cosine")
    assert [entry["easy"].tolist() for entry in dataset.ground_truth.judgements] == [[1, 3], [0, 2]]


def test_summary_names_sources_without_directories(tmp_path):
    WIDE.to_csv("x.csv")
    np.save("y.npy", Y)
    assert load_embeddings(path=str(tmp_path / "x.csv"), labels=str(tmp_path / "y.npy")).summary == (
        "30 items (12 dimensions: x.csv, columns f0 to f11; names: column name; labels: y.npy, by position)"
    )


def test_file_replaced_while_read_is_rejected():
    np.save("x.npy", X)
    with pytest.raises(InputError, match="changed while it was read"), open_input("x.npy", TableOptions()):
        np.save("x.npy", X[1:])


def test_array_larger_than_memory_is_rejected_from_header():
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**4)}
        )
    with pytest.raises(InputError, match="of memory"):
        load_embeddings(path="x.npy")


def test_npy_with_csv_labels_imports_no_heavy_library():
    np.save("x.npy", X)
    WIDE[["name", "label"]].to_csv("y.csv")
    script = (
        "import sys; from ctxexp.datasets.embeddings import load_embeddings; "
        "load_embeddings(path='x.npy', labels='y.csv'); "
        "sys.exit(sorted({'pandas', 'pyarrow', 'h5py', 'torch'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_accounting_format_is_not_taken_as_names_or_header():
    write_text("x.csv", "".join(f"{abs(row[0])}-,{row[1]},{row[2]}\n" for row in X))
    with pytest.raises(InputError, match=r"line 1 has .* in column 1"):
        load_embeddings(path="x.csv")


def test_labels_that_differ_in_case_are_reported():
    WIDE.assign(label=["Cat", *LABELS[1:]]).to_csv("x.csv")
    assert "'Cat' and 'cat'" in load_embeddings(path="x.csv").warnings[0]


def test_matlab_file_that_crashes_its_parser_is_rejected():
    savemat("x.mat", {"x": X})
    content = bytearray(Path("x.mat").read_bytes())
    content[176] = 0  # the data type of the values
    Path("x.mat").write_bytes(content)
    with pytest.raises(InputError, match=r"not a readable \.mat file"):
        load_embeddings(path="x.mat")
