import hashlib
from pathlib import Path

import numpy as np
import pytest

from ctxexp.utils.cache import STAGES, Cache


@pytest.fixture
def cache(tmp_path):
    """A cache with two shards of features and one entry of lists."""
    cache = Cache(tmp_path / "user-cache")
    for index in range(2):
        cache.get_entry("shards", {"index": index}).get_or_compute(lambda: (np.ones((30, 4)), {"model": "m"}))
    cache.get_entry("lists", {}).get_or_compute(lambda: (np.arange(5), {}))
    return cache


def list_files(directory):
    return {path for path in directory.rglob("*") if path.is_file()}


def test_listing_sums_shards_and_clear_features_removes_them(run_cli, cache):
    assert "m, 60 images" in run_cli("cache").out
    run_cli("cache", "clear", "features")
    assert {path.parent.name for path in list_files(cache.root)} == {"lists"}


@pytest.mark.parametrize("suffix", [".npy", ".json"])
@pytest.mark.parametrize("damage", ["deleted", "empty", "truncated", "zeroed"])
def test_damaged_entries_are_listed_and_cleared(run_cli, cache, suffix, damage):
    for path in cache.root.rglob(f"*{suffix}"):
        data = path.read_bytes()
        path.write_bytes({"truncated": data[: len(data) // 2], "zeroed": bytes(len(data))}.get(damage, b""))
        if damage == "deleted":
            path.unlink()
    expected = "is empty" if (suffix, damage) == (".npy", "deleted") else "2 entries, damaged"
    assert expected in run_cli("cache").out
    run_cli("cache", "clear")
    assert not list_files(cache.root)


def test_clear_keeps_user_files_with_similar_names(run_cli, cache):
    contents = {
        "notes.npy": "x",
        f"{'a' * 20}.npy": "x",
        f"{'b' * 20}.npy": "x",
        f"{'b' * 20}.json": '{"label": 1}',
        f"{'c' * 20}.json/inner": "x",
    }
    user_files = {
        cache.root / stage / name: text for stage in (*STAGES, "other") for name, text in contents.items()
    }
    for path, text in user_files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (cache.root / "lists" / f".{'d' * 32}.npy").touch()  # left by a killed job
    run_cli("cache", "clear")
    assert list_files(cache.root) == user_files.keys()


def test_clear_removes_embedded_images_and_keeps_other_hashed_files(run_cli, cache):
    digests = hashlib.sha256(b"image").hexdigest()[:32], hashlib.md5(b"image").hexdigest()
    cached_path, user_path = (cache.root / "images" / digest[:2] / digest for digest in digests)
    cached_path.parent.mkdir(parents=True)
    cached_path.write_bytes(b"image")
    assert "1 images" in run_cli("cache").out
    user_path.parent.mkdir()
    user_path.write_bytes(b"image")
    run_cli("cache", "clear")
    assert list_files(cache.root) == {user_path}


def test_cache_variable_is_expanded(run_cli, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CTXEXP_CACHE", "~/user-cache")
    assert "m, 60 images" in run_cli("cache").out and not Path("~").exists()
