"""The gallery in device memory, and its search in blocks of queries."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType

import numpy as np
import torch

from ctxexp.errors import InputError, emit_warning, format_exception, format_parameter
from ctxexp.kernels.blocks import split_range
from ctxexp.neighbors.gpu import torch_kernels
from ctxexp.neighbors.gpu.bounds import RoundedGallery, Rounder, compute_scale
from ctxexp.neighbors.gpu.duplicates import count_earlier_copies
from ctxexp.utils.devices import retry_on_out_of_memory, use_ieee_float32
from ctxexp.utils.parallel import run_parallel
from ctxexp.utils.progress import track_progress

BLOCK_BYTES = 1 << 31
"""The temporary device memory for a block of queries. The block is halved if less is free."""
CPU_BLOCK_BYTES = 1 << 27
MAX_BLOCK_SIZE = 16384
BYTES_PER_CANDIDATE = 48
CHUNK_VALUES = 1 << 21
"""The number of gallery values that are prepared at a time."""
DISTANCE_EXPONENT = 30
"""The gallery's range is scaled to 2**30, so that squared differences neither overflow nor underflow."""
MAX_SORT_WIDTH = 4096
"""On CUDA, torch sorts rows up to this width in shared memory."""


class DeviceSearcher:
    """Exact Euclidean search among `gallery` [n, d], which is float32 or float64."""

    def __init__(self, gallery: np.ndarray, device: str) -> None:
        self._device = torch.empty(0, device=device).device
        with self._use_device():
            self._kernels = select_kernels(self._device)
            self._vectors = torch.tensor(gallery, device=self._device)
            width = self._kernels.get_padded_width(gallery.shape[1])
            self._rounder = Rounder.fit(gallery, self._device, self._kernels.DTYPE, width)
            chunk_size = max(1, CHUNK_VALUES // gallery.shape[1])
            self._gallery = self._round_gallery(chunk_size)
            self._copy_counts = count_earlier_copies(self._vectors, chunk_size)[self._gallery.ids]
            value_range = float((self._vectors.amax(0) - self._vectors.amin(0)).max())
            self._distance_scale = compute_scale(value_range, DISTANCE_EXPONENT, self._vectors.dtype)

    @contextmanager
    def _use_device(self) -> Iterator[None]:
        """Select the device, suspend the caller's precision settings, and explain an out-of-memory error."""
        device = self._device
        try:
            with (
                torch.cuda.device(device) if device.type == "cuda" else nullcontext(),
                torch.autocast(device.type, enabled=False),
                use_ieee_float32(device.type),
            ):
                yield
        except torch.OutOfMemoryError:
            raise InputError(
                f"{format_parameter('device', str(device))}: the vectors do not fit in its memory; "
                f"try {format_parameter('device', 'cpu')}"
            ) from None

    def _round_gallery(self, chunk_size: int) -> RoundedGallery:
        """Round the items in random order, which spreads each query's neighbors over the groups."""
        item_count, rounder = len(self._vectors), self._rounder
        row_count = item_count + -item_count % self._kernels.ROW_ALIGNMENT
        permutation = np.resize(np.random.default_rng(0).permutation(item_count), row_count)
        ids = torch.tensor(permutation.astype(np.int32), device=self._device)
        values = ids.new_empty((row_count, rounder.width), dtype=rounder.dtype)
        half_norms, errors = ids.new_empty((2, row_count), dtype=torch.float32)
        for start in range(0, row_count, chunk_size):
            rows = slice(start, start + chunk_size)
            values[rows], half_norms[rows], errors[rows] = rounder.round_vectors(self._vectors[ids[rows]])
        half_norms[item_count:], errors[item_count:] = torch.inf, 0
        return RoundedGallery(values, ids, -half_norms - errors, -half_norms + errors)

    def search(self, queries: np.ndarray | None, k: int) -> np.ndarray:
        """Return the int32 ids [m, k] of the neighbors of `queries` [m, d], or of the gallery's own items."""
        lists = np.empty((len(self._vectors if queries is None else queries), k), np.int32)
        with self._use_device(), track_progress("ranking", len(lists)) as advance_progress:
            gallery, block_size = self._exclude_copies(k), self._get_block_size(k)
            search_block = retry_on_out_of_memory(lambda block: self._search_block(block, gallery, k))
            for start in range(0, len(lists), block_size):
                rows = slice(start, start + block_size)
                block = self._vectors[rows] if queries is None else torch.tensor(queries[rows], device="cpu")
                _download_ids(search_block(block), lists[rows])
                advance_progress(len(block))
        return lists

    def _exclude_copies(self, k: int) -> RoundedGallery:
        """Return the gallery without the items that have `k` identical items with lower ids."""
        gallery, is_excluded = self._gallery, self._copy_counts >= k
        return gallery._replace(
            lower_offsets=gallery.lower_offsets.masked_fill(is_excluded, -torch.inf),
            upper_offsets=gallery.upper_offsets.masked_fill(is_excluded, -torch.inf),
        )

    def _get_block_size(self, k: int) -> int:
        item_count, dimension_count = self._vectors.shape
        row_bytes = self._kernels.BYTES_PER_PAIR * item_count + 32 * dimension_count
        row_bytes += BYTES_PER_CANDIDATE * self._get_initial_capacity(k)
        block_bytes = CPU_BLOCK_BYTES if self._device.type == "cpu" else BLOCK_BYTES
        return int(np.clip(block_bytes // row_bytes, 1, MAX_BLOCK_SIZE))

    def _get_initial_capacity(self, k: int) -> int:
        return min(2 * k + 32, len(self._vectors))

    def _search_block(self, queries: torch.Tensor, gallery: RoundedGallery, k: int) -> torch.Tensor:
        """Return the ids [m, k]. Rows with too many candidates are sorted again with a larger capacity."""
        queries = queries.to(self._device, torch.promote_types(queries.dtype, self._vectors.dtype))
        rounded = self._rounder.round_vectors(queries)
        marks = self._kernels.mark_candidates(rounded.values, rounded.errors, gallery, k)
        lists = gallery.ids.new_empty((len(queries), k))
        pending_rows, capacity = (
            torch.arange(len(queries), device=self._device),
            self._get_initial_capacity(k),
        )
        max_key_count = len(queries) * capacity
        while len(pending_rows):
            overflowed_rows = []
            for rows in pending_rows.split(max(1, max_key_count // capacity)):
                candidates, counts = self._kernels.list_candidates(marks, rows, gallery.ids, capacity)
                keys = self._kernels.compute_sort_keys(
                    queries[rows],
                    self._vectors,
                    candidates,
                    counts * (counts <= capacity),
                    self._distance_scale,
                )
                lists[rows] = _select_smallest(keys, k).int()
                overflowed_rows.append(counts > capacity)
            pending_rows = pending_rows[torch.cat(overflowed_rows)]
            capacity = min(4 * capacity, len(self._vectors))
        return lists


def _select_smallest(keys: torch.Tensor, k: int) -> torch.Tensor:
    """Return the `k` smallest of each row of `keys`, in ascending order."""
    return (
        keys.sort().values[:, :k] if keys.shape[1] <= MAX_SORT_WIDTH else keys.topk(k, largest=False).values
    )


def _download_ids(ids: torch.Tensor, output: np.ndarray) -> None:
    """Copy `ids` into `output` through pinned memory. Threads share the page faults of the new array."""
    host_ids = (
        torch.empty(ids.shape, dtype=ids.dtype, device="cpu", pin_memory=ids.is_cuda).copy_(ids).numpy()
    )
    run_parallel(
        lambda rows: np.copyto(output[rows], host_ids[rows]), split_range(len(ids), ids.shape[1] // 4)
    )


def select_kernels(device: torch.device) -> ModuleType:
    """Return `triton_kernels` if CTXEXP_TRITON=1 and Triton can run on `device`, or else `torch_kernels`."""
    has_tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    is_supported = has_tensor_cores or os.environ.get("TRITON_INTERPRET") == "1"
    if os.environ.get("CTXEXP_TRITON") != "1" or not is_supported:
        return torch_kernels
    try:  # Triton builds its launchers at run time, which needs a C compiler and Python's headers.
        from ctxexp.neighbors.gpu import triton_kernels

        mask = torch.zeros((1, triton_kernels.TILE_COLUMNS), dtype=torch.int32, device=device)
        triton_kernels.list_candidates(mask, mask[0, :1].long(), mask[0], 1)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        emit_warning(f"Triton cannot run ({format_exception(error)}), so the search uses slower kernels.")
        return torch_kernels
    return triton_kernels
