"""Execution of a UDLF config, from its input files to its output and log files."""

from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter

import numpy as np

from ctxexp.errors import collect_warnings, use_parameter_formatter
from ctxexp.evaluation.ground_truth import GroundTruth
from ctxexp.evaluation.protocols import build_scorer
from ctxexp.pipeline.core import Pipeline
from ctxexp.pipeline.inputs import PipelineInput
from ctxexp.pipeline.options import InputShape
from ctxexp.pipeline.stages import Stage
from ctxexp.space import Ranking, RankSpace
from ctxexp.udlf import files, inputs, log, outputs
from ctxexp.udlf.config import Config
from ctxexp.udlf.job import UdlfJob
from ctxexp.utils.progress import logger


def run_config(config: Config) -> list[str]:
    """Run `config`, write its output and log files, and return the lines of the log."""
    for warning in config.warnings:
        logger.info(warning)
    job = UdlfJob(config)
    with use_parameter_formatter(job.format_parameter), collect_warnings() as warnings:
        job.check_config()
        log_lines = _run_job(job)
    for warning in warnings:
        logger.info(warning)
    with config.annotate_errors("OUTPUT_LOG_FILE_PATH"):
        files.write_lines(Path(config["OUTPUT_LOG_FILE_PATH"]), log_lines)
    return log_lines


def _run_job(job: UdlfJob) -> list[str]:
    config, names = job.config, inputs.read_names(job)
    labels = inputs.read_labels(config, names) if config["EFFECTIVENESS_EVAL"] else None
    input_format, rankings = inputs.read_rankings(job, names)
    evaluate_lists = _build_evaluator(job, labels, rankings[0].depth)

    stage, seconds = _run_pipeline(job, rankings)
    stages = {} if job.is_fusion else {"Before": rankings[0].lists}
    stages["After"] = stage.lists
    if job.exports_embeddings:
        assert stage.embeddings
        outputs.write_embeddings(config, stage.embeddings)
    if config["OUTPUT_FILE"]:
        outputs.write_output_files(config, names, labels, stages)
    scores = [evaluate_lists(lists) for lists in stages.values()]
    return list(log.format_log(job, input_format, seconds, scores))


def _run_pipeline(job: UdlfJob, rankings: Sequence[Ranking]) -> tuple[Stage, float]:
    """Return the last stage and its time in seconds. The lists are inputs, so only the method runs."""
    depth, has_distances = rankings[0].depth, not isinstance(rankings[0].space, RankSpace)
    pipeline = Pipeline(depth=depth, steps=[job.configure_step(depth, has_distances)])
    with job.config.annotate_errors("UDL_METHOD"):
        pipeline.check_memory(
            InputShape(gallery_size=job.item_count, input_count=len(rankings), list_depth=depth)
        )
        start = perf_counter()
        stage = pipeline.run([PipelineInput(ranking.space, lists=ranking.lists) for ranking in rankings])
    return stage, perf_counter() - start


def _build_evaluator(
    job: UdlfJob, labels: np.ndarray | None, depth: int
) -> Callable[[np.ndarray], log.Measures]:
    """Return a function from lists to the measures that the config enables; none without `labels`."""
    if labels is None:
        return lambda lists: {}
    protocol = {"name": "udlf", "ndcg": (), **job.get_cutoffs(depth)}
    with job.config.annotate_errors("INPUT_FILE_CLASSES"):
        scorer = build_scorer(protocol, GroundTruth(labels), job.item_count, 0, depth)
    excluded = None if job.config["EFFECTIVENESS_COMPUTE_MAP"] else "MAP"
    return lambda lists: {name: value for name, value in scorer(lists).values.items() if name != excluded}
