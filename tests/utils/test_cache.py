import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ctxexp.utils.cache import Cache, CacheMissError


def test_concurrent_jobs_compute_entry_once(tmp_path):
    calls = []

    def compute_value():
        calls.append(1)
        time.sleep(0.1)
        return np.arange(5), {"crop": 0.9}

    with ThreadPoolExecutor(4) as executor:
        results = list(
            executor.map(
                lambda _: Cache(tmp_path).get_entry("lists", {"a": 1}).get_or_compute(compute_value), range(4)
            )
        )
    assert len(calls) == 1
    assert all(array.tolist() == [0, 1, 2, 3, 4] and info == {"crop": 0.9} for array, info in results)


def test_failed_write_leaves_no_entry(tmp_path, monkeypatch):
    def write_to_full_disk(path, array):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    entry = Cache(tmp_path).get_entry("lists", {})
    monkeypatch.setattr(np, "save", write_to_full_disk)
    with pytest.raises(OSError):
        entry.get_or_compute(lambda: (np.arange(5), {}))
    assert not list(tmp_path.rglob("*.npy"))


def test_modifying_loaded_array_does_not_change_entry(tmp_path):
    entry = Cache(tmp_path).get_entry("lists", {})
    entry.get_or_compute(lambda: (np.arange(5), {}))[0][:] = 0
    assert entry.load()[0].sum() == 10


def iter_damaged_contents(content):
    for index in range(len(content)):
        yield content[:index]
        yield content[:index] + bytes(len(content) - index)
        yield content[:index] + bytes([content[index] ^ 1 << index % 8]) + content[index + 1 :]


@pytest.mark.filterwarnings("ignore")  # NumPy warns about some damaged headers
@pytest.mark.parametrize("suffix", [".npy", ".json"])
def test_damaged_entry_never_loads_wrong_value(tmp_path, suffix):
    entry, expected = (
        Cache(tmp_path).get_entry("lists", {"a": 1}),
        np.arange(1, 7, dtype=np.int32).reshape(2, 3),
    )
    entry.save(expected, {"crop": 0.9})
    path, miss_count = entry.path.with_suffix(suffix), 0
    for content in iter_damaged_contents(path.read_bytes()):
        path.unlink()
        path.write_bytes(content)
        try:
            array, metadata = entry.load()
        except CacheMissError:
            miss_count += 1
        else:  # the damage is in padding or in the request
            assert array.dtype == np.int32 and np.array_equal(array, expected) and metadata == {"crop": 0.9}
    assert miss_count > 200


@pytest.mark.parametrize("suffix", [".npy", ".json"])
def test_damaged_entry_is_replaced(tmp_path, suffix):
    entry = Cache(tmp_path).get_entry("lists", {})
    entry.save(np.arange(5), {})
    entry.path.with_suffix(suffix).write_bytes(b"")
    assert entry.get_or_compute(lambda: (np.arange(5), {}))[0].sum() == entry.load()[0].sum() == 10


def test_entry_without_checksum_loads_only_on_request(tmp_path):
    entry = Cache(tmp_path).get_entry("features", {})
    entry.save(np.arange(5), {})
    entry.path.with_suffix(".json").write_text(json.dumps({"request": {}, "resolved": {}}))
    assert entry.load(allow_unverified=True)[0].sum() == 10
    with pytest.raises(CacheMissError):
        entry.load()


def test_cache_command_lists_and_clears_only_entries(run_cli, tmp_path):
    run_cli("projection=pca", "rerank=none", "ranking.depth=20")
    user_file = tmp_path / "user-cache/features/user.npy"
    user_file.parent.mkdir(exist_ok=True)
    user_file.write_bytes(b"user data")
    listing = run_cli("cache").out
    assert "pixels 8×8, 1,797 images" in listing and "2 entries" in listing and "cache clear" in listing
    run_cli("cache", "clear", "lists")
    assert "features: cached\nlists: 0" in run_cli("projection=none", "rerank=none", "ranking.depth=20").err
    run_cli("cache", "clear")
    assert "is empty" in run_cli("cache").out and user_file.exists()
