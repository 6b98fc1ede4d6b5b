"""Execution of a re-ranking step by the UDLF binary."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil

from ctxexp.errors import InputError, format_exception
from ctxexp.kernels.ranks import move_query_first
from ctxexp.rerank.method import Step
from ctxexp.space import Ranking, RankSpace
from ctxexp.udlf import BACKEND_VARIABLE, SELF_AS_BINARY_MESSAGE, defaults, files, translate

MEMORY_SAMPLE_INTERVAL = 0.01
"""Seconds between samples of the binary's resident memory."""

REMEDY = "use backend=native"


@dataclass(frozen=True)
class BinaryResult:
    lists: np.ndarray
    seconds: float
    """The time that UDLF logs, which excludes reading its input."""
    peak_bytes: int
    """The largest sample of the resident memory."""


def find_binary() -> Path | None:
    """Return the binary in UDLF_BIN, else the one that pyUDLF installs, else None.

    Raises:
        InputError: UDLF_BIN names no executable file, or names ctxexp's own replacement for the binary.
    """
    configured = os.environ.get("UDLF_BIN")
    path = shutil.which(Path(configured or "~/.pyudlf/bin/udlf").expanduser().absolute())
    if configured and not (path := path or shutil.which(configured)):
        raise InputError(
            f"UDLF_BIN={configured} is not an executable file; set it to UDLF's binary, or unset it"
        )
    if path and Path(path).resolve().stem in ("ctxexp", "ctxexp-udlf"):
        if configured:
            raise InputError(SELF_AS_BINARY_MESSAGE)
        return None
    return Path(path).absolute() if path else None


def check_step(step: Step, depth: int, item_count: int, input_count: int = 1) -> None:
    """Raise `InputError` if UDLF cannot run `step` on `input_count` inputs of shape [item_count, depth]."""
    translate.to_udlf(step, depth)
    if input_count > 1 and not step.method.fuses:
        raise InputError(f"backend=udlf: UDLF cannot fuse with {step.method.name}; choose another method")
    if depth > item_count:
        raise InputError(
            f"backend=udlf: lists of {depth} are longer than the {item_count} items; lower ranking.depth"
        )


def run_binary(binary: Path, step: Step, inputs: Sequence[Ranking]) -> BinaryResult:
    """Run `step` on `inputs` with the executable `binary`, in a temporary directory.

    The resulting lists have the shape of the inputs' lists, and each starts with its query.
    """
    item_count, depth = inputs[0].lists.shape
    check_step(step, depth, item_count, len(inputs))
    if inputs[0].queries:
        raise InputError(f"backend=udlf: UDLF cannot rank separate queries independently; {REMEDY}")
    assert step.method.udlf
    method_name, parameters = step.method.udlf.name, translate.to_udlf(step, depth)
    with TemporaryDirectory(prefix="ctxexp-udlf-") as temporary_path:
        # UDLF deletes spaces inside paths, so the config names files relative to its working directory.
        directory = Path(temporary_path)
        config = _build_config(method_name, parameters, item_count)
        config |= _write_inputs(directory, step, inputs, method_name in translate.FULL_LIST_METHODS)
        files.write_config(directory / "config.ini", config)
        peak_bytes = _execute_binary(binary, directory)
        output_depth = translate.compute_depth(method_name, parameters, item_count)
        lists, seconds = _read_results(directory, (item_count, output_depth))
    # RDPAC omits the last ranks if its multiplier does not divide the depth.
    lists = np.hstack([move_query_first(lists)[:, :depth], inputs[-1].lists[:, lists.shape[1] :]])
    if lists.min() < 0 or lists.max() >= item_count or not np.diff(np.sort(lists, axis=1), axis=1).all():
        raise InputError(
            f"backend=udlf: UDLF's {method_name} wrote lists with repeated or unknown ids; {REMEDY}"
        )
    return BinaryResult(lists, seconds, peak_bytes)


def _build_config(method_name: str, parameters: Mapping[str, Any], item_count: int) -> dict[str, object]:
    """Set every key, so that any default that UDLF reports is a replacement for a rejected value."""
    general = {"UDL_METHOD": method_name, "SIZE_DATASET": item_count, "EFFECTIVENESS_EVAL": False}
    method_values = {**defaults.METHODS[method_name], **parameters}
    method_keys = {f"PARAM_{method_name}_{name}": value for name, value in method_values.items()}
    return {**defaults.GENERAL, **general, **method_keys}


def _write_inputs(
    directory: Path, step: Step, inputs: Sequence[Ranking], needs_full_lists: bool
) -> dict[str, object]:
    """Write lists if the method reads nothing else, otherwise matrices. Return their config keys."""
    item_count, depth = inputs[0].lists.shape
    has_distances = not all(isinstance(ranking.space, RankSpace) for ranking in inputs)
    as_matrix = (step.method.needs == "distances" and has_distances) or (
        needs_full_lists and depth < item_count
    )
    files.write_lines(directory / "list.txt", range(item_count))
    keys: dict[str, object] = {
        "UDL_TASK": "FUSION" if len(inputs) > 1 else "UDL",
        "INPUT_FILE_FORMAT": "MATRIX" if as_matrix else "RK",
        # HEAP orders ties arbitrarily, and may not put the query first.
        "MATRIX_TO_RK_SORTING": "INSERTION",
        "INPUT_FILE": "input1.txt",
        "NUM_INPUT_FUSION_FILES": len(inputs),
    }
    for input_number, ranking in enumerate(inputs, 1):
        path = directory / f"input{input_number}.txt"
        keys[f"INPUT_FILES_FUSION_{input_number}"] = path.name
        if as_matrix:
            files.write_distances(path, ranking.space, item_count)
        else:
            files.write_lists(path, ranking.lists, range(item_count))
    return keys


def _execute_binary(binary: Path, directory: Path) -> int:
    """Run `binary` on the config in `directory`, and return its peak resident memory in bytes."""
    with (directory / "stdout").open("wb") as stdout, (directory / "stderr").open("wb") as stderr:
        try:
            process = psutil.Popen(
                [binary.absolute(), "config.ini"],
                cwd=directory,
                env=os.environ | {BACKEND_VARIABLE: "1"},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        except OSError as error:
            raise InputError(f"{binary} cannot be run: {format_exception(error)}; check UDLF_BIN") from error
        peak_bytes = _wait_sampling_memory(process)
    output_lines, error_lines = _read_lines(directory / "stdout"), _read_lines(directory / "stderr")
    if any(SELF_AS_BINARY_MESSAGE in line for line in error_lines):
        raise InputError(SELF_AS_BINARY_MESSAGE)
    if status := process.returncode:
        cause = f"was terminated by signal {-status}" if status < 0 else f"failed with status {status}"
        raise InputError(
            f"backend=udlf: UDLF {cause}: {' '.join((error_lines or output_lines)[-2:])}; {REMEDY}"
        )
    if warnings := [line for line in error_lines + output_lines if "*WARNING" in line or "*SETTING" in line]:
        raise InputError(f"backend=udlf: UDLF replaced a value: {' '.join(warnings[:2])}; {REMEDY}")
    return peak_bytes


def _wait_sampling_memory(process: psutil.Popen) -> int:
    """Wait for `process` and return its sampled peak memory; a child's ru_maxrss includes its parent's."""
    peak_bytes = 0
    try:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=MEMORY_SAMPLE_INTERVAL)
    finally:
        if process.poll() is None:
            process.kill()
            process.communicate()
    return peak_bytes


def _read_lines(path: Path) -> list[str]:
    """Return the non-empty lines of `path`, with whitespace collapsed."""
    return [" ".join(line.split()) for line in files.read_text(path).splitlines() if line.strip()]


def _read_results(directory: Path, shape: tuple[int, int]) -> tuple[np.ndarray, float]:
    try:
        lists = np.loadtxt(directory / "output.txt", np.int32).reshape(shape)
        (seconds,) = re.findall(r"Algorithm Execution: (\S+) s", " ".join(_read_lines(directory / "log.txt")))
        return lists, float(seconds)
    except (OSError, ValueError) as error:
        lines = _read_lines(directory / "stderr") or _read_lines(directory / "stdout")
        cause = " ".join(lines[-2:]) or format_exception(error)
        raise InputError(f"backend=udlf: UDLF left no complete lists and log: {cause}; {REMEDY}") from error
