"""The files that a run writes on request, for other tools."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from ctxexp.experiment.plan import ExperimentPlan
from ctxexp.experiment.runner import ExperimentResult
from ctxexp.space import Ranking

EXPORT_FILES = {
    "features": ["features.npy", "projection.npy", "query_features.npy", "query_projection.npy"],
    "udlf": ["list.txt", "classes.txt", "ranked_lists.txt"],
    "udlf_matrix": ["list.txt", "classes.txt", "matrix.txt"],
    "trec": ["run.trec", "qrels.trec"],
    "embeddings": ["rfe_embeddings.npz", "rfe_components.npy"],
    "context": ["context.png", "context.pdf"],
}
"""Further inputs of a fusion add numbered feature files."""


def list_export_files(plan: ExperimentPlan) -> list[str]:
    return [file_name for name in plan.settings.export for file_name in EXPORT_FILES[name]]


def write_exports(result: ExperimentResult, directory: Path) -> None:
    for name in result.plan.settings.export:
        directory.mkdir(exist_ok=True)
        _WRITERS[name](result, directory)


def _write_features(result: ExperimentResult, directory: Path) -> None:
    for stem, inputs in (("features", result.inputs), ("projection", result.projected_inputs)):
        for number, source in enumerate(inputs, 1):
            name = f"{stem}{number if number > 1 else ''}.npy"
            np.save(directory / name, np.asarray(source.gallery.vectors))
            if source.queries is not None:
                np.save(directory / f"query_{name}", source.queries)


def _write_udlf_files(result: ExperimentResult, directory: Path, as_matrix: bool = False) -> None:
    from ctxexp.udlf.files import export_files

    dataset = result.plan.dataset
    labels = dataset.ground_truth.labels if dataset.ground_truth else None
    export_files(directory, dataset.names, labels, result.final.lists, as_matrix)


def _write_trec_files(result: ExperimentResult, directory: Path) -> None:
    from ctxexp.experiment.trec import write_trec

    plan, final = result.plan, result.final
    write_trec(directory, plan.dataset.names, final.lists, final.compute_scores(), plan.scorer)


def _write_embeddings(result: ExperimentResult, directory: Path) -> None:
    from scipy.sparse import save_npz

    embeddings = next(filter(None, (evaluated.stage.embeddings for evaluated in result.stages)))
    save_npz(directory / "rfe_embeddings.npz", embeddings.matrix)
    np.save(directory / "rfe_components.npy", embeddings.components)


def _write_context_images(result: ExperimentResult, directory: Path) -> None:
    from ctxexp.report.context_images import draw_context_images, select_example_pairs

    dataset, ranking = result.plan.dataset, Ranking(result.baseline.lists, result.inputs[0].scaled_space)
    side = min(result.plan.steps[0].parameters.get("side", 25), ranking.depth)
    pairs = select_example_pairs(ranking, 0)
    draw_context_images(ranking, dataset.names, pairs, directory / "context.png", side, dataset.images)


_WRITERS: dict[str, Callable[[ExperimentResult, Path], None]] = {
    "features": _write_features,
    "udlf": _write_udlf_files,
    "udlf_matrix": partial(_write_udlf_files, as_matrix=True),
    "trec": _write_trec_files,
    "embeddings": _write_embeddings,
    "context": _write_context_images,
}
