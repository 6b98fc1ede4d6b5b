"""A composed config as plain, checked values."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs

from ctxexp.errors import InputError
from ctxexp.parameters import Count, File, Range, check_parameters
from ctxexp.pipeline.options import RankingOptions

Group = Mapping[str, Any]
"""The keys of a config group, which the function that takes them checks."""

DATA_DIR, CACHE_DIR = platformdirs.user_data_dir("ctxexp"), platformdirs.user_cache_dir("ctxexp")
STEP_KEYS = ("rerank", "then", "then2", "then3")


@dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: Group
    feature: Group | None = None
    fuse: Sequence[Group] = ()
    projection: Group
    ranking: RankingOptions
    rerank: Group
    then: Group | None = None
    then2: Group | None = None
    then3: Group | None = None
    protocol: Group
    presets: Mapping[str, Group]
    seed: Annotated[int, Range(0, 2**32 - 1)]
    backend: Literal["native", "udlf", "auto"]
    device: str
    export: list[Literal["features", "udlf", "udlf_matrix", "trec", "embeddings", "context"]]
    out: File | None = None
    data_dir: File = DATA_DIR
    cache_dir: File = CACHE_DIR
    shards: Count
    shard: Annotated[int, Range(0)] | None = None

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> Settings:
        for name, example in (("dataset", "flowers"), ("projection", "umap"), ("ranking", "default")):
            if not isinstance(config.get(name), Mapping):
                raise InputError(f"{name} is not set; choose one, as in {name}={example}")
        ranking = RankingOptions(**check_parameters(RankingOptions, config["ranking"], "ranking"))
        # No shell expands an environment variable's value, and an empty one means the default.
        directories = {key: _expand_directory(config.get(key)) for key in ("data_dir", "cache_dir")}
        return Settings(**check_parameters(Settings, {**config, **directories, "ranking": ranking}, ""))

    @property
    def steps(self) -> dict[str, Group]:
        return {name: group for name in STEP_KEYS if (group := getattr(self, name))}


def drop_keys(group: Group, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key not in keys}


def resolve_cache_directory(value: str | None) -> Path:
    """Return the cache's root for a command that composes no config."""
    return Path(value or os.environ.get("CTXEXP_CACHE") or CACHE_DIR).expanduser()


def _expand_directory(value: object) -> object:
    return value if not isinstance(value, str) else str(Path(value).expanduser()) if value else None
