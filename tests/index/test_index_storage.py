import copy
import itertools
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import make_blobs

from ctxexp import Index
from ctxexp.errors import InputError
from ctxexp.index import storage

pytestmark = pytest.mark.filterwarnings("ignore:.*is capped", "ignore:auto left")


def assert_same_results(actual, expected, queries):
    assert all(map(np.array_equal, actual.search(queries, 50), expected.search(queries, 50), strict=True))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.name != storage.LOCK_NAME}


def test_loaded_index_searches_and_updates_identically(index, vectors, tmp_path):
    index.add(vectors[400:410])
    index.remove([1, 405])
    index.save(tmp_path / "x.index")
    loaded, files = Index.load(tmp_path / "x.index"), read_files(tmp_path / "x.index")
    for rows in (slice(0), slice(410, 415), slice(415, 470)):  # the last addition refits
        assert np.array_equal(loaded.add(vectors[rows]), index.add(vectors[rows]))
        assert_same_results(loaded, index, vectors[470:])
    assert read_files(tmp_path / "x.index") == files


@pytest.mark.parametrize("item_count", [0, 1, 20])
def test_save_preserves_small_index(vectors, method_name, item_count, tmp_path):
    index = Index.build(vectors[:30], rerank=method_name)
    index.remove(range(item_count, 30))
    index.save(tmp_path)
    assert_same_results(Index.load(tmp_path), index, vectors[470:])


def test_save_preserves_string_ids_and_metadata(vectors, tmp_path):
    names, metadata = ["", "a\0", "é\n", "\udcff.jpg", "7"], {"array": 0, "model": ["ü", None]}
    index = Index.build(vectors[:5], names, metadata=metadata)
    index.save(tmp_path)
    loaded = Index.load(str(tmp_path))
    assert loaded.search(vectors[:5], 1)[1][:, 0].tolist() == names and loaded.metadata == metadata
    loaded.metadata = 3
    loaded.save(tmp_path)
    assert Index.load(tmp_path).metadata == 3


def test_load_maps_arrays_into_memory(vectors, tmp_path):
    Index.build(vectors).save(tmp_path)
    assert isinstance(Index.load(tmp_path)._snapshot.searcher.get_vectors()[0].base, np.memmap)


def test_save_rewrites_only_changed_arrays_and_deletes_old_ones(vectors, tmp_path):
    Index.build(vectors[:400]).save(tmp_path / "updated")
    largest = max((tmp_path / "updated").iterdir(), key=lambda path: path.stat().st_size)
    index, inode = Index.load(tmp_path / "updated"), largest.stat().st_ino
    index.add(vectors[400])
    for name in ("updated", "fresh"):
        index.save(tmp_path / name)
    assert largest.stat().st_ino == inode and read_files(tmp_path / "updated") == read_files(
        tmp_path / "fresh"
    )


def flip_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    "damage", [flip_bit, lambda content: content[:-1], lambda content: bytes(len(content)), None]
)
def test_load_rejects_damage_to_any_file_and_save_repairs_it(vectors, tmp_path, damage):
    index = Index.build(vectors[:100], list(map(str, range(100))), depth=10)
    index.save(tmp_path)
    for name, content in read_files(tmp_path).items():
        if damage is None:
            (tmp_path / name).unlink()
        elif not (tmp_path / name).write_bytes(damage(content)) or damage(content) == content:
            (tmp_path / name).write_bytes(content + b"x")
        with pytest.raises(InputError, match=name):
            Index.load(tmp_path)
        index.save(tmp_path)
    assert_same_results(Index.load(tmp_path), index, vectors[470:])


def test_load_rejects_other_format_version_and_missing_path(vectors, tmp_path):
    Index.build(vectors[:5]).save(tmp_path)
    path = tmp_path / storage.MANIFEST_NAME
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    with pytest.raises(InputError, match="format version is 2"):
        Index.load(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        Index.load(tmp_path / "missing")


def test_save_never_replaces_other_files(vectors, tmp_path):
    index, notes = Index.build(vectors[:5]), tmp_path / "notes.txt"
    notes.write_text("mine")
    for path, message in ((notes, "is a file"), (tmp_path, "not an index, and contains 'notes.txt'")):
        with pytest.raises(InputError, match=message):
            index.save(path)
    assert read_files(tmp_path) == {"notes.txt": b"mine"}
    index.save(tmp_path / "x.index")
    notes = Path(shutil.copy(notes, tmp_path / "x.index"))
    Index.build(vectors[:6]).save(tmp_path / "x.index")
    assert notes.read_text() == "mine"


def test_killed_save_leaves_old_or_new_index(vectors, tmp_path, monkeypatch):
    """A copy of the directory before each rename and deletion is what a kill at that moment leaves."""
    monkeypatch.setenv("CTXEXP_THREADS", "1")
    old, new, directory = Index.build(vectors[:100]), Index.build(vectors[100:220]), tmp_path / "x.index"
    old.save(directory)
    copies, numbers = [], itertools.count()

    def copy_before(operation):
        def wrapper(*arguments, **keywords):
            copies.append(shutil.copytree(directory, tmp_path / str(next(numbers))))
            return operation(*arguments, **keywords)

        return wrapper

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, copy_before(getattr(Path, name)))
        new.save(directory)
    loaded = [Index.load(path) for path in copies]
    assert {len(index) for index in loaded} == {100, 120}
    for index in loaded:
        assert_same_results(index, old if len(index) == 100 else new, vectors[470:])
    new.save(copies[0])
    assert read_files(copies[0]) == read_files(directory)


def test_load_follows_concurrent_save(vectors, tmp_path, monkeypatch):
    Index.build(vectors[:100]).save(tmp_path)
    read_manifest = storage._read_manifest

    def read_and_replace(directory):
        content = read_manifest(directory)
        monkeypatch.setattr(storage, "_read_manifest", read_manifest)
        Index.build(vectors[:120]).save(directory)
        return content

    monkeypatch.setattr(storage, "_read_manifest", read_and_replace)
    assert len(Index.load(tmp_path)) == 120


def test_index_can_be_copied_and_pickled(index, vectors):
    for duplicate in (copy.deepcopy(index), pickle.loads(pickle.dumps(index))):
        assert_same_results(duplicate, index, vectors[470:])
        duplicate.remove(0)
    assert 0 in index


def test_load_opens_format_version_1():
    """The stored index was built on 100 of these vectors; then 3 were added and "5.jpg" was removed."""
    index, vectors = Index.load(Path(__file__).with_name("format1.index")), make_blobs((11,) * 10, 16, 1.0)[0]
    scores, ids = index.search(vectors[[5, 101, 108]], 3)
    assert ids.tolist() == [
        ["40.jpg", "37.jpg", "96.jpg"],
        ["101.jpg", "57.jpg", "50.jpg"],
        ["102.jpg", "1.jpg", "93.jpg"],
    ]
    assert scores[:, 0] == pytest.approx([0.789, 1.0, 0.827], abs=1e-3)
    assert len(index) == 102 and index.metadata == {"model": "synthetic"}
