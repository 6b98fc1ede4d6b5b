"""The memory that this process can still allocate."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ctxexp.errors import InputError
from ctxexp.utils.progress import format_byte_count

MIN_CHECKED_BYTES = 1 << 27
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")

_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file", "active_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file", "total_active_file"),
}
"""For cgroup v2 and v1's controller: the limit, the usage, and the reclaimable fields of memory.stat."""


def check_available_memory(byte_count: float, subject: str, remedy: str) -> None:
    """Raise InputError, naming `subject` and `remedy`, if `byte_count` more bytes cannot be allocated."""
    if byte_count > MIN_CHECKED_BYTES and byte_count > (available := get_available_memory()):
        raise InputError(
            f"{subject} needs about {format_byte_count(byte_count)} of memory, "
            f"and {format_byte_count(available)} is free; {remedy}"
        )


def get_available_memory() -> int:
    """Return the bytes left under the tightest of the machine's, the cgroups' and `ulimit`'s limits."""
    import psutil

    headrooms = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        usage = process.memory_info()
        for resource, used_bytes in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                headrooms.append(limit - used_bytes)
        with suppress(OSError):
            headrooms += _iterate_cgroup_headrooms()
    return max(0, min(headrooms))


def _iterate_cgroup_headrooms() -> Iterator[int]:
    """Yield the unused bytes of this process's cgroup and of each ancestor that has a limit."""
    for line in CGROUP_MEMBERSHIP.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        for controller in _CGROUP_FILES.keys() & controllers.split(","):
            limit_name, usage_name, *reclaimable_keys = _CGROUP_FILES[controller]
            relative = Path(group.lstrip("/"))
            for directory in (CGROUP_ROOT / controller / path for path in (relative, *relative.parents)):
                with suppress(OSError, ValueError):  # no such controller, or the limit is "max"
                    limit, usage = (int((directory / name).read_text()) for name in (limit_name, usage_name))
                    statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                    yield limit - usage + sum(int(statistics.get(key, 0)) for key in reclaimable_keys)
