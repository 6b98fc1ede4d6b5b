import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from gpu import DEVICES, limit_gpu_memory, needs_cuda
from scipy.spatial.distance import cdist
from support import make_blobs

from ctxexp import Index, rank
from ctxexp.errors import InputError
from ctxexp.neighbors.exact import ExactIndex
from ctxexp.neighbors.gpu import GpuIndex, searcher, torch_kernels
from ctxexp.neighbors.gpu.bounds import Rounder
from ctxexp.neighbors.gpu.duplicates import count_earlier_copies

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")


@pytest.fixture(params=[*DEVICES, pytest.param("cuda with Triton", marks=[needs_cuda, needs_triton])])
def device(request, monkeypatch):
    monkeypatch.setenv("CTXEXP_TRITON", "1" if IS_INTERPRETED or "Triton" in request.param else "0")
    return request.param.split()[0]


def make_gaussian(item_count, dimension_count, seed=0):
    return np.random.default_rng(seed).standard_normal((item_count, dimension_count), np.float32)


def make_tight_clusters():
    """Within a cluster, the differences are far below the resolution of a product."""
    return 1000 * make_gaussian(3, 24)[np.arange(300) % 3] + make_gaussian(300, 24, 1) / 100


def make_outliers():
    vectors = make_gaussian(300, 24)
    vectors[:20] *= 1e6  # past the range of float16
    vectors[20:60] *= 1e-7
    return vectors


COLLECTIONS = {
    "gaussian": lambda: make_gaussian(2500, 33),
    "wide": lambda: make_gaussian(300, 203),
    "tight clusters": make_tight_clusters,
    "outliers": make_outliers,
    "tiny": lambda: make_gaussian(300, 24) * np.float32(1e-30),
    "huge": lambda: make_gaussian(300, 24) * np.float32(1e25),
    "float64 offset": lambda: make_gaussian(300, 24).astype(np.float64) + 1e10,
    "few items": lambda: make_gaussian(12, 9),
}


def assert_nearest(lists, queries, gallery, metric="euclidean", tolerance=1e-6):
    distances = cdist(queries, gallery, metric)
    expected = np.sort(distances)[:, : lists.shape[1]]
    np.testing.assert_allclose(np.take_along_axis(distances, lists, 1), expected, tolerance, 0)
    assert (np.diff(np.sort(lists)) > 0).all()


@pytest.mark.parametrize("name", COLLECTIONS)
def test_search_matches_float64(device, name):
    gallery = COLLECTIONS[name]()
    queries = gallery[:: len(gallery) // 12]
    assert_nearest(GpuIndex("euclidean", device).fit(gallery).search_ids(queries, 12), queries, gallery)


@pytest.mark.parametrize("k", [1, 5, 40, 300])
def test_search_breaks_ties_by_id(device, k):
    gallery = np.random.default_rng(0).integers(-1, 2, (300, 20)).astype(np.float32)
    gallery[100:250] = gallery[3]
    queries = np.vstack([gallery[:5], gallery[:3] + 1])
    expected = cdist(queries, gallery, "sqeuclidean").argsort(kind="stable")[:, :k]
    assert (GpuIndex("euclidean", device).fit(gallery).search_ids(queries, k) == expected).all()


@pytest.mark.parametrize("factor", [1e-30, 1e6, 1e30])
def test_search_accepts_queries_of_another_scale_and_type(device, factor):
    gallery, queries = make_gaussian(300, 24), make_gaussian(4, 24, 1).astype(np.float64) * factor
    assert_nearest(GpuIndex("euclidean", device).fit(gallery).search_ids(queries, 7), queries, gallery)


def test_search_result_is_independent_of_the_batch(device, monkeypatch):
    gallery = np.vstack([make_tight_clusters(), make_gaussian(100, 24)])
    index, queries = GpuIndex("euclidean", device).fit(gallery), gallery[295:305]
    expected = index.search_ids(queries, 9)
    monkeypatch.setattr(searcher, "MAX_BLOCK_SIZE", 3)
    assert (index.search_ids(queries[::-1].copy(), 9)[::-1] == expected).all()


@pytest.mark.parametrize("distinct_count", [1, 5, 3000])
def test_search_scores_few_candidates_also_among_duplicates(device, distinct_count, monkeypatch):
    gallery = make_gaussian(distinct_count, 16)[np.arange(3000) % distinct_count]
    index, candidate_counts = GpuIndex("euclidean", device).fit(gallery), []
    kernels = index._searcher._kernels
    list_candidates = kernels.list_candidates

    def record_counts(*arguments):
        candidates, counts = list_candidates(*arguments)
        candidate_counts.extend(counts.tolist())
        return candidates, counts

    monkeypatch.setattr(kernels, "list_candidates", record_counts)
    assert_nearest(index.search_ids(gallery[-5:], 20), gallery[-5:], gallery)
    assert 20 <= min(candidate_counts) <= max(candidate_counts) <= 60


@needs_triton
def test_triton_kernels_pass_the_search_tests_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", __file__, "-k", "(test_search or test_select) and not cuda"]
    result = subprocess.run(
        command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


def test_select_kernels_uses_triton_only_on_request(device, monkeypatch):
    is_supported = IS_INTERPRETED or (device == "cuda" and torch.cuda.get_device_capability() >= (8, 0))
    uses_triton = is_supported and os.environ["CTXEXP_TRITON"] == "1"
    kernels = searcher.select_kernels(torch.device(device))
    assert kernels.__name__.endswith("triton_kernels" if uses_triton else "torch_kernels")
    monkeypatch.delenv("CTXEXP_TRITON")
    assert searcher.select_kernels(torch.device(device)) is torch_kernels


@pytest.mark.skipif(not IS_INTERPRETED, reason="it runs in the interpreter's subprocess")
def test_select_kernels_falls_back_if_triton_fails(monkeypatch):
    def raise_compiler_error(*_):
        raise RuntimeError("no C compiler")

    monkeypatch.setenv("CTXEXP_TRITON", "1")
    monkeypatch.setattr("ctxexp.neighbors.gpu.triton_kernels.list_candidates", raise_compiler_error)
    with pytest.warns(match="no C compiler"):
        assert searcher.select_kernels(torch.device("cpu")) is torch_kernels


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("name", [*list(COLLECTIONS)[1:], "aligned residuals"])
def test_round_vectors_bounds_every_score(name, dtype):
    if name in COLLECTIONS:
        vectors = COLLECTIONS[name]()
    else:  # Every value is rounded toward zero by almost half a unit.
        vectors = np.outer([-1, 0, 1], np.full(64, 1 + 0.499 * 2**-10)).astype(np.float32)
    rounder = Rounder.fit(vectors, torch.device("cpu"), dtype, vectors.shape[1] + 3)
    values, half_norms, errors = rounder.round_vectors(torch.from_numpy(vectors))
    points = (torch.from_numpy(vectors).double() - rounder.center) * rounder.scale
    expected = points @ points.T - points.square().sum(1) / 2
    scores = values.float() @ values.float().T - half_norms
    assert ((scores - expected).abs() < errors[:, None] + errors).all()


def test_count_earlier_copies_counts_identical_rows():
    vectors = torch.from_numpy(make_gaussian(3, 5)[[2, 0, 2, 1, 2, 0]])
    assert count_earlier_copies(vectors, chunk_size=2).tolist() == [0, 0, 1, 0, 2, 1]


@pytest.mark.parametrize("depth", [2, 5, 40, 300])
def test_rank_breaks_ties_as_the_cpu_does(device, depth):
    vectors = np.random.default_rng(0).integers(-3, 4, (300, 20))  # exact, with many ties
    vectors[100:150] = vectors[0]
    for queries in (None, vectors[:7] + 1):
        expected = rank(vectors, queries=queries, depth=depth)
        assert (rank(vectors, queries=queries, depth=depth, device=device) == expected).all()


def test_rank_supports_cosine_and_hamming(device):
    vectors = make_gaussian(300, 24) * np.arange(1, 301, dtype=np.float32)[:, None]
    queries = make_gaussian(20, 24, 1)
    lists = rank(vectors, queries=queries, depth=30, metric="cosine", device=device)
    assert_nearest(lists, queries, vectors, "cosine", 1e-5)
    options = {"depth": 30, "metric": "hamming"}
    assert (rank(vectors > 0, device=device, **options) == rank(vectors > 0, **options)).all()


@pytest.mark.parametrize("precision", ["highest", "medium"])
def test_rank_ignores_the_callers_precision_settings(device, precision):
    vectors = make_blobs((100,) * 5, 300)[0] + 1e4
    torch.set_float32_matmul_precision(precision)
    try:
        with torch.autocast(torch.device(device).type):
            lists = rank(vectors, depth=120, device=device)
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_nearest(lists, vectors, vectors)


def test_score_gallery_follows_the_latest_fit():
    index = GpuIndex("euclidean", "cpu:0")
    for gallery in (make_gaussian(20, 9), make_gaussian(30, 9, 1)):
        expected = ExactIndex().fit(gallery).score_gallery(gallery[:3])
        assert (index.fit(gallery).score_gallery(gallery[:3]) == expected).all()


@pytest.mark.parametrize("device", DEVICES)
def test_index_builds_on_a_device(device):
    vectors = np.random.default_rng(0).integers(-99, 99, (300, 20))
    expected = Index.build(vectors).search(vectors[:9] + 1, k=5)[1]
    assert (Index.build(vectors, device=device).search(vectors[:9] + 1, k=5)[1] == expected).all()


@pytest.mark.parametrize("device", DEVICES)
def test_cli_runs_on_a_device(run_cli, device):
    assert "65.84" in run_cli("projection=none", "rerank=none", f"device={device}").out
    assert "device=cuda:99 cannot be used" in run_cli("device=cuda:99", status=1).err


def test_rank_halves_the_block_when_memory_is_full(monkeypatch):
    vectors, mark_candidates = make_gaussian(300, 24), torch_kernels.mark_candidates

    def mark_in_limited_memory(queries, *arguments):
        if len(queries) > 40:
            raise torch.OutOfMemoryError
        return mark_candidates(queries, *arguments)

    monkeypatch.setattr(torch_kernels, "mark_candidates", mark_in_limited_memory)
    assert_nearest(rank(vectors, depth=20, device="cpu:0"), vectors, vectors)


@needs_cuda
def test_rank_on_a_full_gpu(device):
    if device != "cuda":
        pytest.skip("only CUDA has a memory limit")
    vectors = np.random.default_rng(0).integers(-99, 99, (40_000, 256))
    with limit_gpu_memory(200):
        assert (rank(vectors, depth=20, device="cuda") == rank(vectors, depth=20)).all()
    with limit_gpu_memory(1), pytest.raises(InputError, match="the vectors do not fit"):
        rank(vectors, depth=20, device="cuda")
