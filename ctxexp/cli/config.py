"""Composition of `Settings` from a command line, with Hydra."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ctxexp.cli.overrides import (
    check_job_count,
    expand_sweeps,
    format_first_line,
    is_hydra_override,
    quote_string,
    to_override,
    to_user_key,
)
from ctxexp.errors import InputError, make_unknown_choice_error
from ctxexp.experiment.settings import STEP_KEYS, Settings
from ctxexp.utils.paths import CONFIG_DIRECTORY


@dataclass(frozen=True)
class Command:
    """A command line, as Hydra overrides."""

    overrides: Sequence[str]
    multirun: bool = False
    config_directory: str | None = None
    """The absolute path of the user's additional configs."""

    @staticmethod
    def from_arguments(
        arguments: Sequence[str], multirun: bool = False, config_directory: str | None = None
    ) -> Command:
        """Return the command for `key=value` arguments and the options `--multirun` and `--config-dir`."""
        for argument in arguments:
            if "=" not in argument and not argument.startswith("~"):
                raise InputError(
                    f"'{argument}' is not of the form key=value; quote values with spaces, or see --help"
                )
        if config_directory:
            _check_config_directory(Path(config_directory))
            config_directory = str(Path(config_directory).absolute())
        return Command([to_override(argument) for argument in arguments], multirun, config_directory)

    def with_overrides(self, *arguments: str) -> Command:
        """Return a copy in which `arguments` replace any overrides of the same keys."""
        added = [to_override(argument) for argument in arguments]
        keys = {override.partition("=")[0] for override in added}
        retained = [override for override in self.overrides if override.partition("=")[0] not in keys]
        return replace(self, overrides=[*retained, *added])

    def compose_preview(self) -> Preview:
        """Expand the sweep and compose its first job, which detects misspelled keys and choices."""
        search_path = (
            [f"hydra.searchpath=[{quote_string('file://' + self.config_directory)}]"]
            if self.config_directory
            else []
        )
        with initialize_hydra() as loader:
            choices = expand_sweeps([*search_path, *self.overrides], loader)
            config = compose_config([overrides[0] for overrides in choices.values()])
            if not config.hydra.sweeper._target_.endswith(".BasicSweeper"):
                raise InputError("hydra/sweeper: only the basic sweeper is supported; remove the override")
            if parameters := config.hydra.sweeper.get("params"):
                choices = (
                    expand_sweeps([f"{key}={value}" for key, value in parameters.items()], loader) | choices
                )
                config = compose_config([overrides[0] for overrides in choices.values()])
            swept = {key: overrides for key, overrides in choices.items() if len(overrides) > 1}
            value_counts = {to_user_key(key): len(overrides) for key, overrides in swept.items()}
            check_job_count(value_counts)
            for key, overrides in swept.items():
                _check_group_choices(key, overrides, get_overrides(config, "hydra"))
            return Preview(
                settings=to_settings(config, get_overrides(config, "hydra")),
                is_sweep=bool(self.multirun or swept or config.hydra.mode == RunMode.MULTIRUN),
                value_counts=value_counts,
                choices=[overrides for key, overrides in choices.items() if not is_hydra_override(key)],
                hydra_overrides=get_overrides(config, "hydra"),
                launcher=config.hydra.runtime.choices["hydra/launcher"],
                max_batch_size=config.hydra.sweeper.get("max_batch_size"),
            )


@dataclass(frozen=True)
class Preview:
    """What a command will run."""

    settings: Settings
    """The settings of the first job."""
    is_sweep: bool
    value_counts: Mapping[str, int]
    """The number of values of each swept key."""
    choices: Sequence[Sequence[str]]
    """The single-valued overrides of each key. A job takes one of each."""
    hydra_overrides: Sequence[str]
    launcher: str
    max_batch_size: int | None
    """The largest number of jobs to pass to the launcher at once."""

    @property
    def job_count(self) -> int:
        return prod(self.value_counts.values())

    def list_jobs(self) -> list[Sequence[str]]:
        """Return the overrides of each job, in launch order."""
        return list(product(*self.choices))

    def check_jobs(self) -> None:
        """Raise `InputError` if a job does not compose. Jobs that differ only in numbers count as one."""
        representatives = {
            tuple(re.sub(r"=-?[\d.]+$", "", override) for override in job): job for job in self.list_jobs()
        }
        with initialize_hydra():
            for job in list(representatives.values())[1:]:  # compose_preview has composed the first
                try:
                    compose_config([*self.hydra_overrides, *job])
                except InputError as error:
                    swept = [part for part, choice in zip(job, self.choices, strict=True) if len(choice) > 1]
                    raise InputError(f"in the job {' '.join(swept)}: {error}") from error


@contextmanager
def initialize_hydra() -> Iterator[ConfigLoader]:
    """Initialize Hydra on the built-in configs and yield its loader. Hydra's errors become `InputError`."""
    with hydra.initialize_config_dir(str(CONFIG_DIRECTORY), job_name="ctxexp", version_base="1.3"):
        try:
            yield GlobalHydra.instance().config_loader()
        except (HydraException, OmegaConfBaseException) as error:
            raise InputError(f"{format_first_line(error)}; see ctxexp --help") from error


def compose_config(overrides: Sequence[str]) -> DictConfig:
    """Compose one job, with its `hydra` node. An unknown key or choice raises `InputError` with a hint."""
    try:
        return hydra.compose("config", list(overrides), return_hydra_config=True)
    except MissingConfigException as error:
        group, _, value = str(error.missing_cfg_file).rpartition("/")
        raise make_unknown_choice_error(group, value, error.options or []) from error
    except HydraException as error:
        if not (match := re.search(r"Could not override '([^']+)'", str(error))):
            raise
        other_overrides = [override for override in overrides if override.partition("=")[0] != match[1]]
        if len(other_overrides) == len(overrides):
            raise
        raise _make_unknown_key_error(match[1], compose_config(other_overrides)) from error


def get_overrides(config: DictConfig, scope: str) -> list[str]:
    """Return the overrides of `scope`, `task` or `hydra`, that `config` was composed with, unresolved."""
    return cast(list[str], OmegaConf.to_container(config.hydra.overrides[scope], resolve=False))


def to_settings(config: DictConfig, hydra_overrides: list[str]) -> Settings:
    """Resolve and validate a composed `config`. `hydra_overrides` set the search path for `fuse`."""
    values = _resolve_config(OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]))
    names = values["fuse"] if isinstance(values["fuse"], list) else [values["fuse"]]
    features = [_load_feature_config(str(name), values["presets"], hydra_overrides) for name in names if name]
    return Settings.from_config(values | {"fuse": features})


def _make_unknown_key_error(key: str, config: DictConfig) -> InputError:
    parent = key.rpartition(".")[0]
    node = OmegaConf.select(config, parent) if parent else config
    if isinstance(node, DictConfig):
        valid_keys = {*map(str, node), *([] if parent else [*STEP_KEYS, "feature", "experiment"])}
        return make_unknown_choice_error("key", key, valid_keys - {"hydra"})
    if parent in (*STEP_KEYS, "feature"):
        return InputError(f"{key} is set, but {parent} is not; choose one with {parent}=NAME")
    return make_unknown_choice_error("key", parent.partition(".")[0], map(str, config))


def _list_group_options(group: str, hydra_overrides: list[str]) -> list[str]:
    return GlobalHydra.instance().config_loader().get_group_options(group, overrides=hydra_overrides)


def _check_group_choices(key: str, overrides: Sequence[str], hydra_overrides: list[str]) -> None:
    options = _list_group_options(key.partition("@")[0], hydra_overrides)
    for value in (override.partition("=")[2] for override in overrides):
        if options and value not in (*options, "null"):
            raise make_unknown_choice_error(to_user_key(key), value, options)


def _load_feature_config(name: str, presets: Any, hydra_overrides: list[str]) -> dict[str, Any]:
    """Return the feature config `name`, or else that of the timm model with this name and weight tag."""
    options = _list_group_options("feature", hydra_overrides)
    if name not in options and "." not in name:
        raise make_unknown_choice_error("fuse", name, options)
    search_path = [override for override in hydra_overrides if override.startswith("hydra.searchpath=")]
    group = hydra.compose(None, [*search_path, f"+feature={name if name in options else 'timm'}"]).feature
    feature = _resolve_config(OmegaConf.create({"presets": presets, "feature": group}))["feature"]
    return feature if name in options else feature | {"model": name}


def _resolve_config(config: DictConfig) -> dict[str, Any]:
    try:
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)  # type: ignore[return-value]
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {format_first_line(error)}; give it a value") from error


def _check_config_directory(directory: Path) -> None:
    if not directory.is_dir():
        raise InputError(
            f"--config-dir {directory}: no such directory; give the one that contains rerank/ or dataset/"
        )
    for path in directory.glob("*/*.yaml"):
        if (CONFIG_DIRECTORY / path.relative_to(directory)).exists():
            raise InputError(f"{path} has the name of a built-in config, which would shadow it; rename it")
