import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from ctxexp.report.figures import primitives
from ctxexp.runs import Run

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def saved_figures(monkeypatch):
    """The figures that were saved, by file stem."""
    figures, stems, save, create = {}, [], Figure.savefig, primitives.create_figure

    def record_figure(figure, path, **options):
        figures[stems[-1]] = figure
        save(figure, path, **options | {"dpi": 40})

    def record_stem(files, *size):
        stems.append(Path(files.stem).name)
        return create(files, *size)

    monkeypatch.setattr(Figure, "savefig", record_figure)
    monkeypatch.setattr(primitives, "create_figure", record_stem)
    return figures


def get_texts(figure):
    return {text.get_text() for text in figure.findobj(Text)}


def assert_files(directory, *names):
    assert {path.name for path in directory.iterdir()} == {
        f"{name}.{extension}" for name in names for extension in ("pdf", "png")
    }
    assert all((directory / f"{name}.pdf").read_bytes().startswith(b"%PDF") for name in names)


def test_figures_show_query_map_and_precision(image_runs, run_cli, saved_figures, tmp_path):
    run = Run.open(image_runs.copy_run("run", tmp_path))
    run_cli("report", run.directory, "--query", "ALERT(33)")
    assert_files(run.directory / "figures", "query", "map", "precision")
    row, name = next((index, name) for index, name in enumerate(run.items["names"]) if "alert(33)" in name)
    assert {name, "Baseline", "CPRR", f"AP {run.load_headline_values('rerank')[row]:.1f}"} <= get_texts(
        saved_figures["query"]
    )
    axes = saved_figures["query"].axes[0]
    irrelevant_count = sum(
        (run.load_array("hits", stage)[row, 1:11] == 0).sum() for stage in run.distinct_stages
    )
    assert (
        len(axes.images) == 22
        and sum(line.get_marker() == "x" for line in axes.lines) == irrelevant_count > 0
    )
    assert {*image_runs.class_names} <= get_texts(saved_figures["map"])
    assert (
        saved_figures["precision"].axes[0].lines[1].get_ydata() == run.load_array("curve", "rerank")
    ).all()


def test_sweep_figures_use_best_run_of_each_method(image_runs, run_cli, saved_figures, tmp_path):
    directory = image_runs.copy_run("sweep", tmp_path)
    run_cli("report", directory, "--figures")
    assert_files(directory / "figures", "query", "map", "precision", "curves")
    runs = sorted(Run.find_all(directory), key=lambda run: run.stages["rerank"]["values"]["MAP"])
    best_k = {run.stages["rerank"]["label"]: run.record["overrides"]["rerank.k"] for run in runs}
    assert {"Baseline", *(f"{label}, k={k}" for label, k in best_k.items())} <= get_texts(
        saved_figures["query"]
    )
    assert len(saved_figures["query"].axes[0].images) == 33


def test_figures_without_images_or_labels_show_names_and_no_precision(
    labeled_overrides, run_cli, saved_figures, tmp_path
):
    run_cli(*labeled_overrides[:2], "rerank=cprr", "out=run")
    run_cli("report", "run", "--query", "17")
    assert_files(tmp_path / "run/figures", "query", "map")
    assert {*map(str, Run.open(tmp_path / "run").load_array("top", "rerank")[17, :11])} <= get_texts(
        saved_figures["query"]
    )


@pytest.mark.parametrize(("query", "cause"), [("tulip", "no query has that name"), ("a&b", "and 7 more")])
def test_query_option_rejects_unknown_and_ambiguous_names(image_runs, run_cli, tmp_path, query, cause):
    directory = image_runs.copy_run("run", tmp_path)
    assert cause in run_cli("report", directory, "--query", query, status=1).err
    assert not (directory / "figures").exists()


def test_sweep_figures_without_labels_use_first_run_and_overlap(
    unlabeled_runs, run_cli, saved_figures, tmp_path
):
    directory = shutil.copytree(unlabeled_runs, tmp_path / "sweep")
    run_cli("report", directory, "--figures")
    query_texts = get_texts(saved_figures["query"])
    assert {"CPRR, k=5", "LHRR, k=5", "The query with the median change"} <= query_texts
    assert sum(text.startswith("Top-10 overlap") for text in query_texts) in (1, 2)
    assert "Top-10 overlap (%)" in get_texts(saved_figures["curves"])
    assert not any("Authority" in text for figure in saved_figures.values() for text in get_texts(figure))


def test_query_figure_states_that_default_query_is_the_best_case(
    image_runs, run_cli, saved_figures, tmp_path
):
    run = Run.open(image_runs.copy_run("run", tmp_path))
    run_cli("report", run.directory, "--figures")
    gains = run.load_headline_values("rerank") - run.load_headline_values("baseline")
    expected = {
        run.items["names"][gains.argmax()],
        "The query with the highest gain in AP, not a typical one",
    }
    assert expected <= get_texts(saved_figures["query"])
