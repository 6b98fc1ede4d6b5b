"""The names of a sweep's jobs, and the files through which they report their status."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from ctxexp.utils.filesystem import hash_json, write_json

LOCATION_KEYS = ("out", "cache_dir", "data_dir", "hydra")
"""Keys that determine where a job runs, and not its result."""

JobState = Literal["done", "already done", "extracted", "failed"]


def make_directory_name(overrides: Mapping[str, str]) -> str:
    """Return a readable name that depends only on `overrides` and is valid on any file system."""
    identifying = {
        key: value for key, value in overrides.items() if re.split("[./]", key)[0] not in LOCATION_KEYS
    }
    parts = [
        value if "." not in key and key != "seed" else f"{key.rpartition('.')[2]}{value}"
        for key, value in identifying.items()
    ]
    slug = re.sub(r"[^A-Za-z0-9.]+", "-", " ".join(part.rpartition("/")[2] for part in parts))
    return f"{slug[:60].strip('-.') or 'default'}-{hash_json(identifying)[:6]}"


@dataclass(frozen=True)
class JobStatus:
    """The final status of a job."""

    state: JobState
    error: str | None = None


@dataclass(frozen=True)
class StatusDirectory:
    """A directory that a sweep shares with its jobs, which may run on other machines."""

    path: Path

    def mark_started(self, job_name: str) -> None:
        (self.path / f"{job_name}.started").touch()

    def pop_started(self) -> set[str]:
        """Return the names of the jobs that have started since the previous call."""
        markers = list(self.path.glob("*.started"))
        for marker in markers:
            marker.unlink()
        return {marker.stem for marker in markers}

    def write_status(self, job_name: str, status: JobStatus) -> None:
        write_json(self.path / f"{job_name}.json", asdict(status))

    def pop_statuses(self) -> dict[str, JobStatus]:
        """Return the statuses written since the previous call, by job name, oldest first."""
        statuses = {}
        for path in sorted(self.path.glob("[!.]*.json"), key=lambda path: path.stat().st_mtime_ns):
            statuses[path.stem] = JobStatus(**json.loads(path.read_bytes()))
            path.unlink()
        return statuses
