"""UDLF's log format, with its exact whitespace, since scripts and pyUDLF parse it."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from ctxexp.udlf.config import Config
from ctxexp.udlf.defaults import METHODS
from ctxexp.udlf.job import UdlfJob

SEPARATOR_LINE = " " + "-" * 38

Measures = Mapping[str, float]
"""Measures by name, in percent."""


def format_log(job: UdlfJob, input_format: str, seconds: float, scores: Sequence[Measures]) -> Iterator[str]:
    """Yield the lines of the log. `scores` are the measures before and after, or only after in fusion."""
    config, now = job.config, datetime.now()
    yield " # UNSUPERVISED DISTANCE LEARNING METHODS FRAMEWORK #"
    yield from _format_section("GENERAL INFORMATION", _format_general_information(job, input_format))
    keys = sorted(map(job.get_parameter_key, METHODS[job.method_name]))
    yield from _format_section("METHOD PARAMETERS", [f" {key} = {config.get_text(key)}" for key in keys])
    if results := [*_format_efficiency(config, seconds), *_format_effectiveness(scores)]:
        yield from _format_section("EVALUATION RESULTS", results)
    yield ""
    yield f" Log generated at {now.year}/{now.month}/{now.day} {now.hour}:{now.minute}:{now.second}"


def _format_section(title: str, body: list[str]) -> list[str]:
    return ["", "", f" - {title} -", SEPARATOR_LINE, *body, SEPARATOR_LINE]


def _format_general_information(job: UdlfJob, input_format: str) -> list[str]:
    config = job.config
    rows = [
        ("Task:", config["UDL_TASK"]),
        ("Method:", job.method_name),
        ("Dataset Size:", job.item_count),
        ("Image List File:", config["INPUT_FILE_LIST"]),
    ]
    if config["EFFECTIVENESS_EVAL"]:
        rows.append(("Image Class File:", config["INPUT_FILE_CLASSES"]))
    if job.is_fusion:
        rows.append(("Input Files:", None))
        rows += [
            ("", f"({input_number}) {config[key]}") for input_number, key in enumerate(job.input_keys, 1)
        ]
    else:
        rows.append(("Input File:", config["INPUT_FILE"]))
    detected = "  (automatically detected)" if config["INPUT_FILE_FORMAT"] == "AUTO" else ""
    rows.append(("Input Format:", input_format + detected))
    if config["OUTPUT_FILE"]:
        rows += [
            ("Output File:", config["OUTPUT_FILE_PATH"]),
            ("Output Format:", config.get_file_format("OUTPUT")),
        ]
    return [f" {title}" if value is None else f" {title:<18}{value}" for title, value in rows]


def _format_efficiency(config: Config, seconds: float) -> list[str]:
    if not config["EFFICIENCY_EVAL"]:
        return []
    return [" * Efficiency:", f"\t Total Time of the Algorithm Execution: {seconds:.4f} s", ""]


def _format_effectiveness(scores: Sequence[Measures]) -> list[str]:
    if not scores[-1]:
        return []
    if len(scores) == 1:
        return [" * Effectiveness:", *_format_measures(scores[0])]
    before, after = scores
    gains = [
        _format_measure(name, f"{100 * (after[name] - value) / value:.4f}%") for name, value in before.items()
    ]
    return [
        " * Effectiveness:",
        " Before: ",
        *_format_measures(before),
        " After: ",
        *_format_measures(after),
        " Relative Gains: ",
        *gains,
    ]


def _format_measures(measures: Measures) -> list[str]:
    return [_format_measure(name, f"{value / 100:.4f}") for name, value in measures.items()]


def _format_measure(name: str, value: str) -> str:
    tabs = "\t" if name.startswith("Recall") else "\t\t"
    return f"\t {name}{tabs}{value}"
