"""`ctxexp cache`: list the cache, or clear it."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from ctxexp.cli.parser import Parser
from ctxexp.errors import make_unknown_choice_error
from ctxexp.experiment.settings import resolve_cache_directory
from ctxexp.report.text import format_table
from ctxexp.utils.cache import STAGES
from ctxexp.utils.progress import escape_control_characters, format_byte_count

ENTRY_FILE_PATTERN = re.compile(r"[0-9a-f]{20}\.(npy|json|lock)")
TEMPORARY_FILE_PATTERN = re.compile(r"\.[0-9a-f]{32}\.(npy|json)")
"""The files of `write_atomically`, which a killed job leaves."""

IMAGE_STAGE = "images"
"""The images of Parquet files, which `datasets.embedded_images` names by their SHA-256."""
ALL_STAGES = (*STAGES, IMAGE_STAGE)
FEATURE_STAGES = ("features", "parts", "shards", "digests", "models")
"""The stages that `clear features` clears."""


def main(arguments: list[str]) -> int:
    """Run `ctxexp cache` with the `arguments` after the verb."""
    parser = Parser("ctxexp cache", description="List the cache, or clear all of it or some stages.")
    parser.add_argument("operands", nargs="*", metavar="[clear [STAGE ...]] [cache_dir=DIR]")
    operands = parser.parse_args(arguments).operands
    directories = [operand.partition("=")[2] for operand in operands if operand.startswith("cache_dir=")]
    action, *stages = [operand for operand in operands if not operand.startswith("cache_dir=")] or ["list"]
    if action not in ("list", "clear"):
        raise make_unknown_choice_error("action", action, ["list", "clear"])
    for stage in {*stages} - {*ALL_STAGES}:
        raise make_unknown_choice_error("stage", stage, ALL_STAGES)
    root = resolve_cache_directory(directories[-1] if directories else None)
    if "features" in stages:
        stages += FEATURE_STAGES
    text = _clear_stages(root, {*(stages or ALL_STAGES)}) if action == "clear" else _format_listing(root)
    print(escape_control_characters(text))
    return 0


def _find_cache_files(stage_directory: Path) -> list[Path]:
    """Return the files that ctxexp wrote, each array before its record.

    A name is not sufficient, since users also name files by hash. An array needs a record or a lock, and a
    record must be ctxexp's or be damaged.
    """
    if stage_directory.name == IMAGE_STAGE:
        return list(filter(_is_cached_image, stage_directory.glob("[0-9a-f][0-9a-f]/*")))
    paths = [path for path in stage_directory.glob("*") if path.is_file() and not path.is_symlink()]
    entry_paths = [path for path in paths if ENTRY_FILE_PATTERN.fullmatch(path.name)]
    keys = {
        path.stem
        for path in entry_paths
        if path.suffix == ".lock" or (path.suffix == ".json" and _is_record_or_damaged(path))
    }
    temporary_paths = [path for path in paths if TEMPORARY_FILE_PATTERN.fullmatch(path.name)]
    return sorted([path for path in entry_paths if path.stem in keys] + temporary_paths, reverse=True)


def _is_cached_image(path: Path) -> bool:
    """The content is hashed, since DVC and others use the same layout with MD5."""
    if not (re.fullmatch(r"\.?[0-9a-f]{32}", path.name) and path.is_file()) or path.is_symlink():
        return False
    return path.name.startswith(".") or hashlib.sha256(path.read_bytes()).hexdigest().startswith(path.name)


def _is_record_or_damaged(path: Path) -> bool:
    try:
        record = json.loads(path.read_bytes())
    except OSError, ValueError:
        return True
    return isinstance(record, dict) and bool(record.keys() & {"request", "resolved"})


def _clear_stages(root: Path, stages: Iterable[str]) -> str:
    paths = [path for stage in stages for path in _find_cache_files(root / stage)]
    byte_count = _sum_file_sizes(paths)
    for path in paths:
        path.unlink(missing_ok=True)
    return f"Freed {format_byte_count(byte_count)} in {root}"


def _sum_file_sizes(paths: Iterable[Path]) -> int:
    byte_count = 0
    for path in paths:
        with suppress(FileNotFoundError):  # a running job has renamed it
            byte_count += path.stat().st_size
    return byte_count


def _describe_features(array_path: Path) -> tuple[str, int]:
    """Return the model and the image count of a feature entry, without reading its values."""
    try:
        model = json.loads(array_path.with_suffix(".json").read_bytes())["resolved"]["model"]
        return str(model), len(np.load(array_path, mmap_mode="r"))
    except Exception:  # a damaged header raises one of many types
        return "", 0


def _format_listing(root: Path) -> str:
    rows = []
    features_by_model = defaultdict(list)
    for stage in STAGES:
        paths = _find_cache_files(root / stage)
        array_paths = [path for path in paths if path.suffix == ".npy" and not path.name.startswith(".")]
        if stage in ("features", "shards"):
            for path in array_paths:
                model, image_count = _describe_features(path)
                features_by_model[model].append((image_count, path))
        elif array_paths:
            rows.append(
                [stage, _format_entry_count(len(array_paths)), format_byte_count(_sum_file_sizes(paths))]
            )
    if image_paths := list((root / IMAGE_STAGE).glob(f"??/{'[0-9a-f]' * 32}")):
        rows.append(
            [IMAGE_STAGE, f"{len(image_paths):,} images", format_byte_count(_sum_file_sizes(image_paths))]
        )
    for model, entries in features_by_model.items():
        image_counts, entry_paths = zip(*entries, strict=True)
        contents = (
            f"{model}, {sum(image_counts):,} images"
            if model
            else f"{_format_entry_count(len(entries))}, damaged"
        )
        rows.append(["features", contents, format_byte_count(_sum_file_sizes(entry_paths))])
    if not rows:
        return f"{root} is empty."
    advice = (
        "Clear it with `ctxexp cache clear`, or keep the features: `ctxexp cache clear lists projections`."
    )
    return f"{root}\n\n{format_table(['Stage', 'Contents', 'Size'], sorted(rows), False, 2)}\n\n{advice}"


def _format_entry_count(entry_count: int) -> str:
    return f"{entry_count} {'entry' if entry_count == 1 else 'entries'}"
