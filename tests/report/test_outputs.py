"""Reports replace only the files that ctxexp wrote."""

import shutil

import pytest
from matplotlib.figure import Figure

from ctxexp.errors import InputError
from ctxexp.report.outputs import check_sweep_files
from ctxexp.report.summary import write_summary
from ctxexp.runs import Run

KEYS = ["rerank", "rerank.k"]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_user_file(path):
    """Write a file that resembles ctxexp's: a Matplotlib figure, or a table."""
    path.parent.mkdir(exist_ok=True)
    if path.suffix in (".png", ".pdf"):
        Figure((1, 1)).savefig(path, dpi=250)
    else:
        path.write_text(
            "Method,MAP\n" if path.suffix == ".csv" else "**Mine**\n\n| a |\n|:--|\n| 1 |\n\nNotes.\n"
        )


@pytest.mark.parametrize("name", ["summary.md", "sweep.csv", "curve.png", "curve.pdf"])
def test_summary_preserves_user_file(image_runs, tmp_path, name):
    write_user_file(tmp_path / name)
    expected = read_files(tmp_path)
    with pytest.raises(InputError, match=name):
        check_sweep_files(tmp_path)
    with pytest.raises(InputError, match=name):
        write_summary(Run.find_all(image_runs.root / "sweep"), KEYS, tmp_path)
    assert read_files(tmp_path) == expected


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(
            (["report", "--figures"], name)
            for name in ("report.html", "figures/map.png", "figures/precision.pdf")
        ),
        *((["tables"], f"tables/{name}") for name in ("tables.tex", "{}.tex", "{}.md", "{}.csv")),
    ],
)
def test_commands_preserve_user_file(image_runs, run_cli, tmp_path, command, name):
    run = Run.open(image_runs.copy_run("run", tmp_path))
    path = run.directory / name.format(run.record["dataset"])
    write_user_file(path)
    expected = read_files(run.directory)
    assert path.name in run_cli(*command, run.directory, status=1).err
    assert read_files(run.directory) == expected


def test_files_without_checksums_are_recognized_and_edited_files_are_kept(image_runs, run_cli, tmp_path):
    directory = image_runs.copy_run("sweep", tmp_path)

    def write_reports():
        write_summary(Run.find_all(directory), KEYS, directory)
        run_cli("report", directory, "--figures")
        run_cli("tables", directory)

    write_reports()
    expected = read_files(directory)
    for state_directory in (directory / ".ctxexp", directory / "tables/.ctxexp"):
        shutil.rmtree(state_directory)
    write_reports()
    assert {*read_files(directory)} <= {*expected}

    (directory / "summary.md").write_text("edited")
    write_summary(Run.find_all(directory), KEYS, directory)
    assert (directory / "summary.md.bak").read_text() == "edited"
    assert (directory / "summary.md").read_bytes() == expected[directory / "summary.md"]
