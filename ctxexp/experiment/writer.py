"""Writes a run directory. It gets the whole result, or stays as it was."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ctxexp.errors import InputError
from ctxexp.experiment.exports import list_export_files, write_exports
from ctxexp.experiment.neighbors_csv import write_neighbors
from ctxexp.experiment.plan import ExperimentPlan
from ctxexp.experiment.record import build_details, build_record
from ctxexp.experiment.runner import ExperimentResult
from ctxexp.io.csv_writer import write_csv
from ctxexp.report.outputs import open_output_directory
from ctxexp.report.run_table import format_run_table
from ctxexp.runs import Run
from ctxexp.utils.filesystem import write_json
from ctxexp.utils.outputs import STATE_DIRECTORY, OutputDirectory

RUN_FILES = (
    "run.json",
    "rankings.npy",
    "names.txt",
    "query_names.txt",
    "metrics.csv",
    "estimates.csv",
    "table.md",
    "neighbors.csv",
    "items.json",
    "details.npz",
)


@contextmanager
def reserve_run_directory(directory: Path, plan: ExperimentPlan) -> Iterator[None]:
    """Check `directory` for the run of `plan`, and exclude other runs from it within the block."""
    check_output_directory(directory, plan)
    is_new = not directory.exists()
    try:
        with OutputDirectory(directory).lock():
            yield
    finally:
        state = directory / STATE_DIRECTORY
        with suppress(OSError):  # a failed run leaves no empty directory
            if is_new and {*directory.rglob("*")} <= {state, state / "lock"}:
                (state / "lock").unlink(missing_ok=True)
                state.rmdir()
                directory.rmdir()


def is_current(directory: Path, plan: ExperimentPlan) -> bool:
    """Return whether `directory` contains the undamaged result of `plan`."""
    if not OutputDirectory(directory).is_intact("run.json"):
        return False
    run = Run.open(directory)
    return run.record["fingerprint"] == plan.compute_fingerprint() and run.is_intact()


def check_output_directory(directory: Path, plan: ExperimentPlan) -> None:
    """Raise InputError if the run would replace its own input, or a file that ctxexp did not write."""
    output = _open_output(directory)
    values = (np.ravel(value) for value in plan.settings.dataset.values())
    input_paths = {Path(path).resolve() for paths in values for path in paths if isinstance(path, str)}
    if inputs := [name for name in _list_run_files(output) if (directory / name).resolve() in input_paths]:
        raise InputError(
            f"out={directory}: the run would replace its own input, {inputs[0]}; choose another directory"
        )
    output.check_writable([*RUN_FILES, *(f"export/{name}" for name in list_export_files(plan))])


def save_run(result: ExperimentResult, directory: Path, overrides: Mapping[str, str]) -> Run:
    """Write `result` into `directory`, in place of any earlier run. run.json appears last."""
    directory.mkdir(parents=True, exist_ok=True)
    record, output = build_record(result, overrides), _open_output(directory)
    with TemporaryDirectory(prefix=".", dir=directory) as temporary:
        staging = Path(temporary)
        _write_files(result, Run(staging, record))
        paths = (path for path in staging.rglob("*") if path.is_file())
        names = record["files"] = sorted(path.relative_to(staging).as_posix() for path in paths)
        write_json(staging / "run.json", record)
        output.check_writable([*names, "run.json"])

        earlier_names = _list_run_files(output)
        for name in earlier_names:  # if this process is killed, the next run still knows them
            output.adopt_file(name)
        for name in [*earlier_names, *(["report.html"] if earlier_names else [])]:
            output.remove(name)
        for name in [*names, "run.json"]:
            with output.write(name) as temporary_path:
                (staging / name).replace(temporary_path)
    return Run(directory, record)


def _open_output(directory: Path) -> OutputDirectory:
    """Return the directory, in which an undamaged run.json also proves the ownership of its `files`."""
    names, has_checksum = [], (directory / STATE_DIRECTORY / "run.json.checksum").exists()
    if not has_checksum or OutputDirectory(directory).is_intact("run.json"):
        with suppress(InputError):
            names = ["run.json", *Run.open(directory).record["files"]]

    def is_listed(path: Path) -> bool:
        if path == directory / "report.html":
            return bool(names) and open_output_directory(directory).recognizes(path)
        return path.relative_to(directory).as_posix() in names

    return OutputDirectory(directory, is_listed)


def _list_run_files(output: OutputDirectory) -> list[str]:
    """Return the files of an earlier run in `output`, run.json first."""
    exports = (f"export/{path.name}" for path in sorted(output.path.glob("export/*")))
    return [name for name in (*RUN_FILES, *exports) if output.is_owned(name)]


def _write_files(result: ExperimentResult, run: Run) -> None:
    directory, dataset, gallery_size = run.directory, result.plan.dataset, result.plan.shape.gallery_size
    names = list(dataset.names)
    np.save(directory / "rankings.npy", result.final.lists)
    for file_name, part in (("names.txt", names[:gallery_size]), ("query_names.txt", names[gallery_size:])):
        if part:
            text = "".join(name.replace("\n", "\\n").replace("\r", "\\r") + "\n" for name in part)
            (directory / file_name).write_text(text, encoding="utf-8", errors="backslashreplace")
    images = [(image.path, image.box) for image in dataset.images] if dataset.images else None
    (directory / "items.json").write_text(json.dumps({"names": names, "pictures": images}), encoding="utf-8")
    details = build_details(result)
    np.savez(directory / "details.npz", **details)

    rows = [
        (stage["name"], stage["label"], *measure)
        for stage in run.record["stages"]
        for measure in stage["values"].items()
    ]
    file_name = "metrics.csv" if result.plan.scorer else "estimates.csv"
    write_csv(directory / file_name, ["stage", "method", "measure", "value"], rows)
    (directory / "table.md").write_text(format_run_table(run, markdown=True) + "\n", encoding="utf-8")
    write_neighbors(
        directory / "neighbors.csv", names, result.final.lists, details["scores/rerank"], result.baseline
    )
    write_exports(result, directory / "export")
