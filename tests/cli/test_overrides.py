import pkgutil
from importlib import import_module
from inspect import getmembers, isfunction
from pathlib import Path

import pytest

from ctxexp.cli.config import Command
from ctxexp.cli.overrides import PATH_KEYS, parse_overrides
from ctxexp.experiment.settings import Settings
from ctxexp.parameters import NamesFiles, find_markers, get_parameters


def list_file_keys(prefix, function):
    parameters = get_parameters(function)
    return {prefix + name for name in parameters if find_markers(parameters[name].annotation, NamesFiles)}


def test_path_keys_cover_every_file_annotation():
    keys = list_file_keys("", Settings)
    for prefix, package_name in {"dataset.": "ctxexp.datasets", "feature.": "ctxexp.features"}.items():
        for module_info in pkgutil.walk_packages(import_module(package_name).__path__, f"{package_name}."):
            for _, function in getmembers(import_module(module_info.name), isfunction):
                if function.__module__ == module_info.name and function.__code__.co_kwonlyargcount:
                    keys |= list_file_keys(prefix, function)
    assert {"out", "dataset.query_labels", "feature.checkpoint"} <= keys
    assert not {key for key in keys if not PATH_KEYS.fullmatch(key)}


@pytest.mark.parametrize(
    ("argument", "expected_values"),
    [
        ("rerank=glob(rl*)", ["rlrecom", "rlsim"]),
        ("seed=1,2,1", ["1", "2"]),
        ("seed=range(10000)", [str(seed) for seed in range(10000)]),
        ("seed=range(6,0,-2)", ["6", "4", "2"]),
    ],
    ids=["glob", "repeated", "limit", "descending"],
)
def test_sweep_expands_to_distinct_jobs(argument, expected_values):
    jobs = Command.from_arguments([argument]).compose_preview().list_jobs()
    assert [parse_overrides(job)[argument.partition("=")[0]] for job in jobs] == expected_values


def test_user_configs_can_be_swept_and_fused(tmp_path):
    for name, text in {"feature/mine": "kind: pixels\nside: 4\n", "rerank/other": "method: cprr\n"}.items():
        path = Path(tmp_path, f"{name}.yaml")
        path.parent.mkdir()
        path.write_text(text)
    command = Command.from_arguments(["rerank=cprr,other", "fuse=[mine]"], config_directory=str(tmp_path))
    preview = command.compose_preview()
    assert preview.value_counts == {"rerank": 2} and preview.settings.fuse == [{"kind": "pixels", "side": 4}]
