"""The devices that tests run on. `cpu:0` runs the GPU's code path on the CPU."""

import gc
from contextlib import contextmanager

import pytest
import torch

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["cpu:0", pytest.param("cuda", marks=needs_cuda)]


@contextmanager
def limit_gpu_memory(megabytes):
    """Within the block, limit this process to `megabytes` more GPU memory than it uses now."""
    gc.collect()
    torch.cuda.empty_cache()
    byte_count = torch.cuda.memory_reserved() + (megabytes << 20)
    torch.cuda.set_per_process_memory_fraction(byte_count / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
