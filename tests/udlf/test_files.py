from urllib.parse import unquote

import numpy as np
import pytest
from support import make_blobs

from ctxexp.neighbors.search import search_neighbors
from ctxexp.space import MatrixSpace, VectorSpace
from ctxexp.udlf import files

LISTS = np.array([[0, 2], [1, 0], [2, 1]], np.int32)


def test_export_files_escapes_names_and_labels(tmp_path):
    names = ["a b\tc.jpg", "C:/100%20é.png", "=x\n\u00a0y"]
    labels = ["big cat", "a:b", "3"]
    paths = files.export_files(tmp_path / "new", names, np.array(labels), LISTS)
    assert [path.name for path in paths] == ["list.txt", "classes.txt", "ranked_lists.txt"]
    tokens, pairs, _ = (path.read_text(encoding="utf-8").split() for path in paths)
    assert [unquote(token) for token in tokens] == names
    assert [tuple(map(unquote, pair.split(":"))) for pair in pairs] == list(zip(names, labels, strict=True))
    assert paths[2].read_text() == "0 2 \n1 0 \n2 1 \n"


def test_export_files_writes_rank_matrix(tmp_path):
    paths = files.export_files(tmp_path, "abc", None, LISTS, matrix=True)
    assert [path.name for path in paths] == ["list.txt", "matrix.txt"]
    assert paths[1].read_text() == "0 2 1 \n1 0 2 \n2 1 0 \n"
    assert (
        files.write_rank_matrix(tmp_path / "s", LISTS, similarity=True).read_text()
        == "2 0 1 \n1 2 0 \n0 1 2 \n"
    )


@pytest.mark.parametrize("max_length", [1, 7, 8, 30])
def test_write_lists_joins_names_of_any_length(tmp_path, max_length):
    rng = np.random.default_rng(max_length)
    names = ["".join(rng.choice(list("abé"), rng.integers(1, max_length + 1))) for _ in range(180)]
    lists = search_neighbors(VectorSpace(make_blobs()[0]), 25)
    text = files.write_lists(tmp_path / "lists", lists, names).read_text(encoding="utf-8")
    assert text == "".join("".join(f"{names[item]} " for item in row) + "\n" for row in lists)


def test_write_distances_is_lossless(tmp_path):
    matrix = np.exp(np.random.default_rng(0).normal(size=(70, 70)) * 20).astype(np.float32)
    path = files.write_distances(tmp_path / "matrix", MatrixSpace(matrix), 70)
    assert (np.loadtxt(path, np.float32).reshape(70, 70) == matrix).all()
