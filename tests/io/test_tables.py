"""Tables of embeddings and labels, as people and their programs write them."""

import numpy as np
import pandas as pd
import pytest
from support import make_blobs

from ctxexp.datasets.embeddings import load_embeddings
from ctxexp.errors import InputError
from ctxexp.io import delimited, text
from ctxexp.io.labels import read_classes, read_labels
from ctxexp.io.matching import match_names
from ctxexp.io.names import read_names

X, Y = make_blobs((20, 20, 20), 3)
X = X.astype(float).round(4)
NAMES = [f"photo {index}, é.jpg" for index in range(60)]
LABELS = np.array(["tench, Tinca tinca", "NA", "golden retriever"])[Y].tolist()
FRAME = pd.DataFrame({"name": NAMES, "f0": X[:, 0], "f1": X[:, 1], "f2": X[:, 2], "label": LABELS})


def format_csv(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


VARIANTS = {
    "clean": format_csv,
    "semicolons and decimal commas": lambda frame: format_csv(frame, sep=";", decimal=","),
    "quoted decimal commas": lambda frame: format_csv(frame, decimal=","),
    "tabs": lambda frame: format_csv(frame, sep="\t"),
    "tabs and decimal commas": lambda frame: format_csv(frame, sep="\t", decimal=","),
    "blanks": lambda frame: format_csv(frame, sep=" "),
    "BOM": lambda frame: "\ufeff" + format_csv(frame),
    "CRLF": lambda frame: format_csv(frame, lineterminator="\r\n"),
    "CR": lambda frame: format_csv(frame, lineterminator="\r"),
    "blank rows": lambda frame: "\n" + format_csv(frame).replace("\n", "\n\n", 3) + ",,\n \n",
    "title": lambda frame: "Export of 3 May\n" + format_csv(frame),
    "title with a comma": lambda frame: "Flowers, 2nd run\n\n" + format_csv(frame),
    "padded title": lambda frame: "Export" + "," * (frame.shape[1] - 1) + "\n" + format_csv(frame),
    "comment": lambda frame: "# made by, and for\n" + format_csv(frame),
    "header as a comment": lambda frame: "# " + format_csv(frame),
    "capitals": lambda frame: format_csv(frame.rename(columns=str.upper)),
    "unknown headings": lambda frame: format_csv(frame.rename(columns={"name": "Foto", "label": "Art"})),
    "no header": lambda frame: format_csv(frame, header=False),
    "index": lambda frame: format_csv(frame, index=True),
    "index of a filtered frame": lambda frame: format_csv(frame.set_axis(frame.index * 3 + 5), index=True),
    "index saved twice": lambda frame: format_csv(frame.reset_index(names="Unnamed: 0"), index=True),
    "names as the index": lambda frame: format_csv(frame.set_index("name").rename_axis(None), index=True),
    "everything quoted": lambda frame: format_csv(frame, quoting=1),
    "trailing separators": lambda frame: format_csv(frame).replace("\n", ",\n"),
    "remarks": lambda frame: format_csv(frame.assign(remarks=[""] * 55 + ["blurred"] * 5)),
    "labels first": lambda frame: format_csv(frame[["label", *frame.columns[:-1]]]),
    "all at once": lambda frame: (
        "\ufeffsep=;\r\nExport\r\n\r\n"
        + format_csv(frame.rename(columns=str.title), sep=";", decimal=",", lineterminator="\r\n", index=True)
    ),
}


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return write


def assert_equals_clean_file(dataset):
    assert list(dataset.names) == NAMES and dataset.ground_truth.labels.tolist() == LABELS
    np.testing.assert_array_equal(dataset.arrays[0].array, X)


@pytest.mark.parametrize("variant", VARIANTS)
def test_embeddings_variant_equals_clean_file(variant, write_file):
    assert_equals_clean_file(load_embeddings(path=write_file(VARIANTS[variant](FRAME))))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("min_pandas_file_size", [0, 1 << 30], ids=["pandas", "numpy"])
def test_wide_variant_is_parsed_exactly(variant, min_pandas_file_size, write_file, monkeypatch):
    monkeypatch.setattr(delimited, "MIN_PANDAS_FILE_SIZE", min_pandas_file_size)
    vectors = np.random.default_rng(0).normal(size=(60, 9))
    frame = pd.concat([FRAME["name"], pd.DataFrame(vectors).add_prefix("f"), FRAME["label"]], axis=1)
    dataset = load_embeddings(path=write_file(VARIANTS[variant](frame)))
    assert list(dataset.names) == NAMES and dataset.ground_truth.labels.tolist() == LABELS
    np.testing.assert_array_equal(dataset.arrays[0].array, vectors)


@pytest.mark.parametrize("min_pandas_file_size", [0, 1 << 30], ids=["pandas", "numpy"])
def test_wide_table_skips_comments_and_names_invalid_lines(min_pandas_file_size, write_file, monkeypatch):
    monkeypatch.setattr(delimited, "MIN_PANDAS_FILE_SIZE", min_pandas_file_size)
    content = "".join(f"item{row}{',1.5' * 9}\n" for row in range(50))
    assert len(load_embeddings(path=write_file(f"{content}# removed{',1.5' * 9}\n")).names) == 50
    for cells, message in ((",1.5" * 8, "9 values"), (",1.5" * 10, "11 values"), (",1.5" * 8 + ",?", "'.'")):
        with pytest.raises(InputError, match=f"line 51 has {message}"):
            load_embeddings(path=write_file(f"{content}last{cells}\n"))


@pytest.mark.parametrize("variant", VARIANTS)
def test_labels_variant_equals_clean_file(variant, write_file):
    table = FRAME[["name", "label"]]
    shuffled = write_file(VARIANTS[variant](table.sample(frac=1, random_state=0)))
    assert read_labels(shuffled, 60, NAMES).values.tolist() == LABELS
    in_order = read_labels(write_file(VARIANTS[variant](table)), 60)
    assert in_order.values.tolist() == LABELS and in_order.names == NAMES


@pytest.mark.parametrize("variant", [variant for variant in VARIANTS if variant != "names as the index"])
@pytest.mark.parametrize("labels", [LABELS, Y.astype(str).tolist()], ids=["words", "numbers"])
def test_read_labels_accepts_single_column(variant, labels, write_file):
    assert (
        read_labels(write_file(VARIANTS[variant](pd.DataFrame({"label": labels}))), 60).values.tolist()
        == labels
    )


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("title", ["", "Export of today\n", "Embeddings\n"])
@pytest.mark.parametrize(("sep", "decimal"), [(",", "."), (";", ","), ("\t", "."), (" ", "."), (" ", ",")])
def test_embeddings_accept_bare_numbers(header, index, title, sep, decimal, write_file):
    content = title + format_csv(pd.DataFrame(X), header=header, index=index, sep=sep, decimal=decimal)
    dataset = load_embeddings(path=write_file(content))
    np.testing.assert_array_equal(dataset.arrays[0].array, X)
    assert dataset.ground_truth is None


def test_embeddings_accept_parquet_and_nested_vectors(tmp_path, write_file):
    packed = FRAME[["name", "label"]].assign(embedding=X.tolist(), year=2020)
    for frame in (FRAME, FRAME.set_index("name"), FRAME.set_axis(FRAME.index * 2), packed):
        frame.to_parquet(tmp_path / "x.parquet")
        assert_equals_clean_file(load_embeddings(path=str(tmp_path / "x.parquet")))
    assert_equals_clean_file(load_embeddings(path=write_file(format_csv(packed))))
    assert_equals_clean_file(load_embeddings(path=write_file(format_csv(packed.assign(embedding=list(X))))))


INTEGERS = np.arange(24).reshape(6, 4)


@pytest.mark.parametrize(
    ("content", "key", "value", "expected"),
    [
        ("1,234;2,500\n3,000;4,125\n", "decimal", "comma", [[1.234, 2.5], [3, 4.125]]),
        ("1,234;2,500\n3,000;4,125\n", "decimal", "point", [[1234, 2500], [3000, 4125]]),
        (format_csv(pd.DataFrame(INTEGERS), header=False), "header", False, INTEGERS),
        (format_csv(pd.DataFrame(INTEGERS + 7)), "header", True, INTEGERS + 7),
        (format_csv(pd.DataFrame(X).assign(y=Y), header=False), "label_column", 4, X),
        (format_csv(pd.DataFrame(X).assign(y=Y), header=False), "columns", "all", np.c_[X, Y]),
        (format_csv(FRAME.assign(label=Y).rename(columns={"label": "digit"})), "label_column", "Digit", X),
        (format_csv(FRAME.assign(year=2020 + Y)), "columns", "f0:f2", X),
        (format_csv(pd.DataFrame({"a": X.tolist(), "b": (2 * X).tolist()})), "columns", "b", 2 * X),
    ],
    ids=range(9),
)
def test_ambiguous_table_error_names_resolving_key(content, key, value, expected, write_file):
    with pytest.raises(InputError, match=rf"table.csv: .*dataset\.{key}"):
        load_embeddings(path=write_file(content))
    np.testing.assert_allclose(
        load_embeddings(path=write_file(content), **{key: value}).arrays[0].array, expected
    )


def test_label_column_applies_to_file_that_has_it(write_file):
    path = write_file(format_csv(FRAME.drop(columns="label")), "x.csv")
    labels = write_file(format_csv(pd.DataFrame({"file": NAMES, "species": LABELS, "site": Y})))
    with pytest.raises(InputError, match=r"species, site .*dataset\.label_column"):
        load_embeddings(path=path, labels=labels)
    for column in ("species", 2):
        assert_equals_clean_file(load_embeddings(path=path, labels=labels, label_column=column))


VALID_ROWS = "1.5,2.5,3.5\n" * 50


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VALID_ROWS + "1.5,2.5\n", "line 51 has 2 values"),
        (VALID_ROWS + "1.5,2.5,3.5,4.5\n", "line 51 has 4 values"),
        ("1.5,2.5\n" + VALID_ROWS, "line 1 has 2 values"),
        (VALID_ROWS + "1.5,,2\n", "line 51 has an empty cell"),
        (",3,5\n" + "1,2,4\n" * 9, "line 1 has an empty cell"),
        ("1.5,n/a,2\n" + VALID_ROWS, "line 1 has 'n/a'"),
        ("NA,NA,NA\n" + VALID_ROWS, "line 1 has 'NA'"),
        ("name,a,b\n,-,-\np,1.5,2\nq,2.5,1\n", "line 2 has '-'"),
        ("0,5;1,5\n2.5;1,5\n", "line 2 has '2.5'.*decimal"),
        (VALID_ROWS + "nan,1,2\n", "NaN.* row 50 "),
        ("name,f0\na,1.5\na,2.5\n", "a is repeated"),
        ("a,b\nc,d\n", "no columns of numbers"),
        ("name,f0\n", "no data"),
        ("\n\n", "empty"),
        (VALID_ROWS.encode("utf-16"), "UTF-8"),
        (b"PK\x03\x04\x00\x00", "UTF-8"),
        ("1," * text.MAX_LINE_LENGTH, "line 1 is over the limit of 4,000,000"),
    ],
    ids=range(17),
)
def test_table_error_names_line(content, message, write_file):
    with pytest.raises(InputError, match=f"table.csv: .*{message}"):
        load_embeddings(path=write_file(content))


@pytest.mark.parametrize(
    "labels",
    [
        LABELS,
        ["a:b", "a:c"] * 3,
        ["class 1", "class 2"] * 3,
        ["image", "label"] * 3,
        ["black cat", "white cat"],
        ["person 1", "person 2"],
    ],
    ids=range(6),
)
def test_read_labels_keeps_each_line_verbatim(labels, write_file):
    assert read_labels(write_file("\n".join(labels), "y.txt"), len(labels)).values.tolist() == labels


@pytest.mark.parametrize("item_count", [59, 61])
def test_read_labels_rejects_count_off_by_one(item_count, write_file):
    for lines in (LABELS, ["label", *LABELS], Y.astype(str)):
        with pytest.raises(InputError, match=f"60 labels for {item_count} items"):
            read_labels(write_file("\n".join(lines), "y.txt"), item_count)


@pytest.mark.parametrize("separator", [":", " ", ",", "\t", ": "])
def test_read_labels_joins_pairs_in_any_order(separator, write_file):
    path = write_file(
        "".join(f"{name}.png{separator}{label}\n" for name, label in ("c1", "a2", "d2", "b1", "e3")), "y.txt"
    )
    assert read_labels(path, 4, ["a.png", "b.png", "c.png", "d.png"]).values.tolist() == ["2", "1", "1", "2"]
    with pytest.raises(InputError, match=r"no label for f\.png"):
        read_labels(path, 2, ["a.png", "f.png"])


def test_read_labels_joins_pairs_to_unnamed_items(write_file):
    assert read_labels(write_file("2:b\n0:a\n1:b\n3:a"), 4).values.tolist() == [*"abba"]
    assert read_labels(write_file("id,label\n3,b\n1,a\n2,b\n4,a"), 4).values.tolist() == [*"abba"]
    assert read_labels(write_file("i8:a i9:b\ni10:b i11:a"), 4).names == ["i8", "i9", "i10", "i11"]
    with pytest.raises(InputError, match=r"any order.*dataset\.names"):
        read_labels(write_file("i9:b\ni8:a\ni10:b\ni11:a"), 4)


def test_udlf_class_and_list_files_are_read(write_file):
    assert read_classes(write_file("b:1 a:x:y\r\n\r\nc:1\n")) == {"b": "1", "a": "x:y", "c": "1"}
    with pytest.raises(InputError, match="more than one label for a"):
        read_classes(write_file("a:1\na:2\n"))
    assert read_labels(write_file("b:x,y\na:z"), 2, "ab").values.tolist() == ["z", "x,y"]
    assert read_labels(write_file("12:30.jpg,x\n13:30.jpg,x\n14:00.jpg,y"), 3).values.tolist() == [*"xxy"]
    assert read_names(write_file("a b\nc\n", "list.txt"), 3) == ["a", "b", "c"]
    assert read_names(write_file("a b\nc\n", "list.txt"), 2) == ["a b", "c"]
    assert read_names(write_file(format_csv(FRAME, index=True)), 60) == NAMES


def test_match_names_normalizes_paths_and_rejects_ambiguity():
    names = ["cat/1.jpg", "dog/1.jpg", "dog/é.jpg", "dog/2.JPG", "dog/3.png"]
    keys = ["C:\\photos\\dog\\1.jpg", "./cat/1.jpg", "e\u0301.jpg", "dog/2.jpg", "3"]
    assert match_names(names, keys) == [[1], [0], [2], [3], [4]]
    assert match_names(names[:2], ["1.jpg"]) == [[], []]
    assert match_names(names[:1], ["dog/1.jpg"]) == [[]]
