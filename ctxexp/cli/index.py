"""`ctxexp index`: build, search and update a saved `Index`."""

import json
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ctxexp.cli.index_files import get_feature, list_images, read_vector_file, require_feature
from ctxexp.cli.parser import Parser
from ctxexp.errors import InputError, collect_warnings
from ctxexp.index import Index
from ctxexp.index.storage import FORMAT_VERSION, MANIFEST_NAME, check_destination
from ctxexp.parameters import Count, check_value
from ctxexp.utils.cache import Cache
from ctxexp.utils.locking import acquire_lock
from ctxexp.utils.progress import escape_control_characters, format_byte_count, logger

UPDATE_LOCK_NAME = "ctxexp-update.lock"
COLUMNS = ("query", "rank", "neighbor", "score")


def main(arguments: list[str]) -> int:
    """Run `ctxexp index` with the `arguments` after the verb."""
    options = _build_parser().parse_args(arguments)
    with collect_warnings() as warnings:
        options.run(options)
    for message in dict.fromkeys(warnings):
        logger.info(message)
    return 0


def _build_parser() -> Parser:
    parser = Parser("ctxexp index", description="Build a search index, search it, and keep it up to date.")
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    parsers = {}
    for name, function in {
        "build": _build_index,
        "search": _search_index,
        "update": _update_index,
        "add": _add_items,
        "remove": _remove_items,
        "info": _print_info,
    }.items():
        parsers[name] = actions.add_parser(name, help=function.__doc__, description=function.__doc__)
        parsers[name].set_defaults(run=function)
        if name != "build":
            parsers[name].add_argument(
                "index", type=lambda text: Path(text).expanduser(), help="its directory"
            )
    parsers["build"].add_argument(
        "overrides",
        nargs="+",
        metavar="KEY=VALUE",
        help="as in dataset=folder dataset.path=photos out=photos.index",
    )
    parsers["build"].add_argument("--config-dir", help="a directory of your own configs")
    for name in ("search", "add"):
        parsers[name].add_argument(
            "files", nargs="+", metavar="FILE", help="images, directories, or vector files"
        )
    for name in ("search", "update", "add"):
        parsers[name].add_argument("--device", default="auto", help="for the model: auto, cpu, cuda or mps")
        parsers[name].add_argument(
            "--trust-code", action="store_true", help="let a feature=hub model run its code"
        )
    for name in ("update", "add"):
        parsers[name].add_argument("--cache-dir", help="the feature cache; by default CTXEXP_CACHE")
    parsers["search"].add_argument("--top", type=int, default=10, help="results for each query (default: 10)")
    parsers["search"].add_argument("--format", choices=["table", "csv", "jsonl"], default="table")
    parsers["update"].add_argument("--path", help="the new location of the source, if it has moved")
    parsers["add"].add_argument(
        "--ids", nargs="+", metavar="ID", help="for the vectors of one file without names"
    )
    parsers["remove"].add_argument("ids", nargs="+", metavar="ID", help="names, or row numbers")
    return parser


def _build_index(options: Namespace) -> None:
    """Index a directory of images, or a file of vectors."""
    from ctxexp.cli.config import Command
    from ctxexp.cli.overrides import parse_overrides
    from ctxexp.experiment.indexing import build_index

    command = Command.from_arguments(options.overrides, config_directory=options.config_dir)
    keys = parse_overrides(command.overrides)
    defaults = {"rerank": "auto", "projection": "none"}
    preview = command.with_overrides(
        *(f"{key}={defaults[key]}" for key in defaults.keys() - keys)
    ).compose_preview()
    if preview.is_sweep:
        raise InputError("an index is built from one config, not a sweep; give each key one value")
    if not (settings := preview.settings).out:
        raise InputError("out is not set; name the index's directory, as in out=photos.index")
    check_destination(directory := Path(settings.out))
    index = build_index(settings, settings.ranking.depth if "ranking.depth" in keys else None)
    index.save(directory)
    logger.info(
        f"Indexed {len(index):,} items. To search: ctxexp index search {shlex.quote(settings.out)} FILE"
    )


def _search_index(options: Namespace) -> None:
    """Print the best items for images or vectors."""
    k, index = check_value(options.top, Count, "--top"), Index.load(options.index)
    names, parts = [], []
    for path in options.files:
        if images := list_images(path):
            from ctxexp.features.api import extract_features

            feature = require_feature(index, path, options.trust_code)
            parts.append(
                extract_features([image.path for image in images.values()], feature, device=options.device)
            )
            names += [image.path for image in images.values()]
        else:
            file = read_vector_file(path, index)
            parts.append(file.vectors)
            prefix = f"{path}:" if len(options.files) > 1 else ""
            names += file.names or [f"{prefix}{row}" for row in range(len(file.vectors))]
    scores, ids = index.search(np.concatenate(parts), k)
    rows = [
        (name, rank, item_id, float(f"{score:.6g}"))
        for name, row_ids, row_scores in zip(names, ids.tolist(), scores.tolist(), strict=True)
        for rank, (item_id, score) in enumerate(zip(row_ids, row_scores, strict=True), 1)
    ]
    _print_rows(rows, options.format)


def _print_rows(rows: Sequence[tuple[str, int, Any, float]], output_format: str) -> None:
    if output_format == "table":
        from ctxexp.report.text import format_table

        cells = [[query, str(rank), str(item_id), f"{score:.4f}"] for query, rank, item_id, score in rows]
        text = format_table(COLUMNS, cells, False, 3)
    elif output_format == "csv":
        from ctxexp.io.csv_writer import encode_rows

        text = "\n".join(encode_rows([COLUMNS, *rows]))
    else:
        text = "\n".join(json.dumps(dict(zip(COLUMNS, row, strict=True))) for row in rows)
    # In a file or a pipe, CSV keeps the exact names.
    print(text if output_format == "csv" and not sys.stdout.isatty() else escape_control_characters(text))


def _update_index(options: Namespace) -> None:
    """Follow the files that were added to, changed in and deleted from the index's source."""
    from ctxexp.experiment.indexing import update_index

    with _modify_index(options.index) as index:
        feature = get_feature(index, options.trust_code)
        changes = update_index(index, feature, _open_cache(options), options.device, options.path)
    counts = ", ".join(f"{len(ids):,} {name}" for name, ids in vars(changes).items())
    print(f"{counts}; the index has {len(index):,} items")


def _add_items(options: Namespace) -> None:
    """Add images or vectors."""
    from ctxexp.experiment.indexing import add_images

    added_ids: list[Any] = []
    with _modify_index(options.index) as index:
        for path in options.files:
            images = list_images(path)
            if options.ids and (images or len(options.files) > 1):
                raise InputError("--ids names the vectors of one file; give one such file, or remove --ids")
            if images:
                feature = require_feature(index, path, options.trust_code)
                added_ids += add_images(index, images, feature, _open_cache(options), options.device)
            else:
                file = read_vector_file(path, index)
                names = options.ids or file.names
                added_ids += index.add(file.vectors, _parse_ids(names, index) if names else None).tolist()
    shown = f"{added_ids[0]}" if len(added_ids) == 1 else f"{added_ids[0]} to {added_ids[-1]}"
    print(
        escape_control_characters(f"{len(added_ids):,} added ({shown}); the index has {len(index):,} items")
    )


def _remove_items(options: Namespace) -> None:
    """Remove items by id."""
    with _modify_index(options.index) as index:
        index.remove(_parse_ids(options.ids, index))
    print(f"{len(options.ids):,} removed; the index has {len(index):,} items")


def _print_info(options: Namespace) -> None:
    """Verify the index, and describe it."""
    from ctxexp.experiment.index_source import IndexSource

    index = Index.load(options.index)
    feature, source = get_feature(index, trusts_code=True), IndexSource.from_index(index)
    facts = {
        "items": f"{len(index):,}",
        "ids": "strings" if index.ids.dtype == object else "integers",
        "dimensions": index.dimension_count,
        "metric": index.metric,
        "rerank": " ".join([index.rerank, *(f"{key}={value}" for key, value in index.parameters.items())]),
        "model": feature and (feature.get("model") or feature["kind"]),
        "source": source and (source.dataset.get("path") or source.dataset["name"]),
        "size": format_byte_count(sum(path.stat().st_size for path in options.index.glob("ctxexp-*"))),
        "format": FORMAT_VERSION,
    }
    lines = (f"{name + ':':<12}{value}" for name, value in facts.items() if value is not None)
    print(escape_control_characters("\n".join(lines)))


@contextmanager
def _modify_index(directory: Path) -> Iterator[Index]:
    """Yield the index, and save it if the block succeeds. Concurrent commands take turns."""
    if not (directory / MANIFEST_NAME).is_file():
        Index.load(directory)  # raises the error, before a lock file is created in another directory
    with acquire_lock(directory / UPDATE_LOCK_NAME, f"another command that changes {directory}"):
        yield (index := Index.load(directory))
        index.save(directory)


def _parse_ids(texts: Sequence[str], index: Index) -> list[Any]:
    if index.ids.dtype == object:
        return list(texts)
    try:
        return [int(text) for text in texts]
    except ValueError as error:
        raise InputError(f"the index has integer ids ({error}); give integers") from error


def _open_cache(options: Namespace) -> Cache:
    from ctxexp.experiment.settings import resolve_cache_directory

    return Cache(resolve_cache_directory(options.cache_dir))
