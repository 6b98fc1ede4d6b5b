"""Torch device helpers. Each function imports torch when it is called."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

from ctxexp.errors import InputError, format_exception, format_parameter


def resolve_search_device(name: str) -> str | None:
    """Return the validated device for exact search, or None for the CPU path, which does not import torch."""
    return None if name in ("auto", "cpu") else str(resolve_device(name))


def resolve_device(name: str) -> Any:
    """Return the `torch.device` for `name`; `auto` selects CUDA, then MPS, then the CPU."""
    import torch

    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, NotImplementedError) as error:
        raise InputError(
            f"{format_parameter('device', name)} cannot be used ({format_exception(error)}); "
            f"try {format_parameter('device', 'auto')}"
        ) from error


def resolve_precision(precision: str, device: Any) -> str:
    """Return `precision`, or for `auto` bfloat16 where `device` has it in hardware: emulation is slow."""
    import torch

    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    if device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()):
        return "bfloat16"
    return "float32"


class _SavedSetting:
    """The host program's value of a process-wide setting that blocks in several threads override."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.block_count = 0
        self.value: Any = None


_thread_count = _SavedSetting()
_float32_precisions = {"cpu": _SavedSetting(), "cuda": _SavedSetting()}


@contextmanager
def use_one_torch_thread() -> Iterator[None]:
    """Run the calling thread's torch operations single-threaded within the block."""
    import torch

    with _thread_count.lock:
        current_count = torch.get_num_threads()  # also runs the thread's lazy setup, which would undo ours
        if not _thread_count.block_count:
            _thread_count.value = current_count
        _thread_count.block_count += 1
    try:
        torch.set_num_threads(1)
        yield
    finally:
        with _thread_count.lock:
            _thread_count.block_count -= 1
            torch.set_num_threads(_thread_count.value)


@contextmanager
def use_ieee_float32(device_type: str) -> Iterator[None]:
    """Compute float32 products and convolutions at full precision within the block.

    cuDNN uses TF32 by default, and a host program may have lowered the precision for training. Blocks can
    overlap in several threads: the last to exit restores the settings.
    """
    import torch

    backends = torch.backends
    if device_type == "cuda":
        saved, operations = _float32_precisions["cuda"], [backends.cuda.matmul, backends.cudnn.conv]
    else:
        saved, operations = _float32_precisions["cpu"], [backends.mkldnn.matmul, backends.mkldnn.conv]
    with saved.lock:
        if not saved.block_count:
            precisions = [(operation, operation.fp32_precision) for operation in operations]
            saved.value = [pair for pair in precisions if pair[1] not in ("none", "ieee")]
        saved.block_count += 1
    try:
        for operation, _ in saved.value:
            operation.fp32_precision = "ieee"
        yield
    finally:
        with saved.lock:
            saved.block_count -= 1
            for operation, precision in saved.value if not saved.block_count else ():
                operation.fp32_precision = precision


def move_to_device(value: Any, device: Any, description: str) -> Any:
    """Return the tensor or module `value` on `device`. `description` names it in the out-of-memory error."""
    import torch

    try:
        return value.to(device)
    except torch.OutOfMemoryError:
        raise InputError(
            f"{format_parameter('device', str(device))}: {description} do not fit in its memory; "
            f"try {format_parameter('device', 'cpu')}"
        ) from None


def retry_on_out_of_memory(forward: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wrap `forward` so that it halves its batch size after each torch.OutOfMemoryError."""
    import torch

    max_batch_size = 2**20

    def run_in_chunks(batch: Any) -> Any:
        nonlocal max_batch_size
        while True:
            try:
                return torch.cat([forward(chunk) for chunk in batch.split(max_batch_size)])
            except torch.OutOfMemoryError:
                max_batch_size = min(max_batch_size, len(batch)) // 2
                if not max_batch_size:
                    raise InputError(
                        f"one item does not fit in device memory; try {format_parameter('device', 'cpu')}"
                    ) from None

    return run_in_chunks
