"""Builds an `Index` from a config, and keeps it in step with its source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ctxexp import features
from ctxexp.errors import InputError, format_truncated_list
from ctxexp.experiment.index_source import IndexSource, ItemId, extract_vectors, hash_images
from ctxexp.experiment.settings import Settings, drop_keys
from ctxexp.index import Index
from ctxexp.index.settings import Settings as IndexSettings
from ctxexp.io.images import ImageSource
from ctxexp.rerank.method import import_method
from ctxexp.utils.cache import Cache

UNUSED_KEYS = ("fuse", "then", "then2", "then3", "export")


@dataclass(frozen=True)
class Changes:
    added: Sequence[ItemId]
    changed: Sequence[ItemId]
    removed: Sequence[ItemId]


def build_index(settings: Settings, depth: int | None) -> Index:
    """Return the index of `settings.dataset`. With `depth=None` the index chooses the depth."""
    method = import_method(settings.rerank.get("method"), "rerank")
    parameters = drop_keys(settings.rerank, "method")
    IndexSettings.from_arguments(method, parameters, None, depth, np.ones((1, 1)))  # before any slow stage
    unused = [key for key in UNUSED_KEYS if getattr(settings, key)]
    unused += ["projection"] * (settings.projection["name"] != "none") + ["backend"] * (
        settings.backend == "udlf"
    )
    unused += ["ranking.index"] * (settings.ranking.index != "auto")
    if unused:
        raise InputError(f"{unused[0]} does not apply to an index; remove it")

    cache, source = (
        Cache(Path(settings.cache_dir)),
        IndexSource.from_config(settings.dataset, settings.data_dir),
    )
    items, metadata = source.read_items(cache), {}
    metric: Any
    if items.dataset.images is None:
        if settings.feature:
            raise InputError(
                f"feature needs images, and dataset={settings.dataset['name']} has none; remove it"
            )
        vectors, metric = items.dataset.arrays[0].array, items.dataset.arrays[0].metric
    else:
        vectors, metadata["feature"] = extract_vectors(
            cache, items.dataset.images, settings.feature or {}, settings.device
        )
        metric = features.get_descriptor_metric(metadata["feature"]["kind"])
    metadata["source"] = replace(source, digests=items.digests).to_record()
    return Index.build(
        vectors,
        metadata["source"]["ids"],
        rerank=method,
        metric=settings.ranking.metric or metric,
        depth=depth,
        device=settings.device,
        metadata=metadata,
        **parameters,
    )


def update_index(
    index: Index, feature: Mapping[str, Any] | None, cache: Cache, device: str, path: str | None
) -> Changes:
    """Apply to `index` what was added to, changed in and deleted from its source, now at `path` if it moved.

    Items that were added or removed by hand stay so, unless their file in the source changes.
    """
    if not (source := IndexSource.from_index(index)):
        raise InputError(
            "this index was built in Python and has no source; use `ctxexp index add` and `remove`"
        )
    if path:
        source = replace(source, dataset={**source.dataset, "path": str(Path(path).absolute())})
    items = source.read_items(cache)
    ids = list(items.digests)
    rows = [row for row, item_id in enumerate(ids) if source.digests.get(item_id) != items.digests[item_id]]
    if conflicts := [ids[row] for row in rows if ids[row] not in source.digests and ids[row] in index]:
        raise InputError(
            f"the source's new items {format_truncated_list(conflicts)} have the ids of items that were "
            "added by hand; remove those from the index, or rename the new ones"
        )
    changes = Changes(
        added=[ids[row] for row in rows if ids[row] not in index],
        changed=[ids[row] for row in rows if ids[row] in index],
        removed=[item_id for item_id in source.digests if item_id not in items.digests and item_id in index],
    )
    if rows:
        if feature is None:
            vectors = items.dataset.arrays[0].array[rows]
        else:
            vectors = extract_vectors(cache, items.select_images(rows), feature, device)[0]
    index.remove([*changes.changed, *changes.removed])  # type: ignore[arg-type]
    if rows:
        index.add(vectors, [ids[row] for row in rows])  # type: ignore[arg-type]
    index.metadata |= {"source": replace(source, digests=items.digests).to_record()}
    return changes


def add_images(
    index: Index, images: Mapping[str, ImageSource], feature: Mapping[str, Any], cache: Cache, device: str
) -> list[str]:
    """Add `images`, given by name, and return their ids. One inside the source gets its name there."""
    source = IndexSource.from_index(index)
    root = Path(source.dataset["path"]).resolve() if source and source.dataset["name"] == "folder" else None
    paths = [Path(image.path).parent.resolve() / Path(image.path).name for image in images.values()]
    source_names = [
        path.relative_to(root).as_posix() if root and root in path.parents else None for path in paths
    ]
    ids = [source_name or name for source_name, name in zip(source_names, images, strict=True)]
    index.add(extract_vectors(cache, list(images.values()), feature, device)[0], ids)
    if source:
        digests = zip(source_names, hash_images(cache, list(images.values())), strict=True)
        tracked: dict[ItemId, str] = {name: digest for name, digest in digests if name}
        index.metadata |= {"source": replace(source, digests={**source.digests, **tracked}).to_record()}
    return ids
