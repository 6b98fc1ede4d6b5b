"""A run directory, as tables and reports read it. docs/outputs.md describes the files."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired, TypedDict
from zipfile import BadZipFile

import numpy as np

from ctxexp.errors import InputError, format_exception
from ctxexp.utils.outputs import OutputDirectory

FORMAT_VERSION = 1
TOP_K = 20
"""The number of ranks of each stage's lists that details.npz contains."""


class StepRecord(TypedDict):
    method: str
    backend: str
    parameters: Mapping[str, Any]


class StageRecord(TypedDict):
    name: str
    label: str
    values: dict[str, float]


class RunRecord(TypedDict):
    """The content of run.json."""

    format: int
    dataset: str
    feature: str
    items: int
    queries: int
    queries_influence_each_other: bool | None
    depth: int
    seed: int
    projection: Mapping[str, Any] | None
    backend: str
    steps: list[StepRecord]
    protocol: str | None
    description: str
    headline: str
    stages: list[StageRecord]
    notes: list[str]
    seconds: dict[str, float]
    features: list[dict[str, Any]]
    overrides: Mapping[str, str]
    config: dict[str, Any]
    versions: dict[str, str]
    truth: str
    """A hash of the labels and judgements. Runs that share it can stand in one table."""
    fingerprint: str
    files: list[str]
    input: NotRequired[str]
    """One line on what was read."""


@dataclass(frozen=True)
class Run:
    directory: Path
    record: RunRecord

    @staticmethod
    def open(directory: Path) -> Run:
        path = directory / "run.json"
        try:
            record = json.loads(path.read_bytes())
            version = int(record["format"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path}: not a run's record ({format_exception(error)}); give a finished run's directory"
            ) from error
        if version > FORMAT_VERSION:
            raise InputError(f"{path}: format {version} is from a later ctxexp; upgrade to read it")
        if missing := RunRecord.__required_keys__ - record.keys():
            raise InputError(f"{path}: the key '{min(missing)}' is missing; repeat the run")
        return Run(directory, record)

    @staticmethod
    def find_all(root: Path) -> list[Run]:
        """Return the finished runs at any depth below `root`."""
        paths = sorted(root.rglob("run.json"))
        runs = [Run.open(path.parent) for path in paths if not path.parent.name.startswith(".")]
        if not runs:
            raise InputError(f"{root}: no finished run is there; give the directory of a run or of a sweep")
        return runs

    @cached_property
    def stages(self) -> dict[str, StageRecord]:
        """The stages by name, in order."""
        return {stage["name"]: stage for stage in self.record["stages"]}

    @property
    def distinct_stages(self) -> dict[str, StageRecord]:
        """The stages, except any that repeats the previous one, as `rerank=none` does."""
        previous_labels = [None, *(stage["label"] for stage in self.stages.values())]
        return {
            name: stage
            for (name, stage), previous_label in zip(self.stages.items(), previous_labels, strict=False)
            if stage["label"] != previous_label
        }

    @property
    def headline(self) -> str:
        return self.record["headline"]

    @cached_property
    def items(self) -> dict[str, Any]:
        """`names`, and `pictures` as (path, box) or None: the gallery, then any separate queries."""
        with self._annotate_read_errors("items.json") as path:
            return json.loads(path.read_bytes())

    def is_intact(self) -> bool:
        """Return whether every file of the run has the content that ctxexp wrote."""
        return all(map(OutputDirectory(self.directory).is_intact, ["run.json", *self.record["files"]]))

    def load_array(self, *key: str) -> np.ndarray | None:
        """Return an array of details.npz, or None if the run does not have it.

        For items: `labels`, and `xy` after a 2-D projection. For queries: `groups`, (`top`, stage),
        (`scores`, stage) and (`values`, stage, measure). With labels also (`hits`, stage), which marks `top`
        as 1, 0 or -1 for ignored, and (`curve`, stage), the mean precision in percent at each depth from 1.
        """
        with (
            self._annotate_read_errors("details.npz") as path,
            path.open("rb") as file,
            np.load(file) as arrays,
        ):
            return arrays.get("/".join(key))

    def load_headline_values(self, stage: str) -> np.ndarray:
        """Return the headline measure of each query."""
        values = self.load_array("values", stage, self.headline)
        assert values is not None
        return values

    def load_query_classes(self) -> np.ndarray | None:
        labels = self.load_array("labels")
        return None if labels is None else labels[-self.record["queries"] :]

    def load_query_groups(self) -> np.ndarray | None:
        """Return each query's group for significance tests: its class, or the queries that share matches."""
        groups = self.load_array("groups")
        return self.load_query_classes() if groups is None else groups

    @contextmanager
    def _annotate_read_errors(self, name: str) -> Iterator[Path]:
        path = self.directory / name
        try:
            yield path
        except (OSError, ValueError, EOFError, BadZipFile) as error:
            raise InputError(
                f"{path}: {format_exception(error)}; copy the whole directory, or repeat the run"
            ) from error
