"""The files that an index is built from, and the digests with which an update finds what has changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from ctxexp import features
from ctxexp.datasets import Dataset
from ctxexp.errors import InputError
from ctxexp.experiment.sources import load_dataset_group
from ctxexp.features.api import export_feature_settings
from ctxexp.features.digests import load_digests
from ctxexp.features.extraction import Extraction
from ctxexp.index import Index
from ctxexp.io.images import ImageSource
from ctxexp.utils.cache import Cache
from ctxexp.utils.progress import logger

DIGEST_LENGTH = 16
PATH_KEYS = ("path", "names", "labels")

type ItemId = int | str


@dataclass(frozen=True)
class SourceItems:
    """The current items of an index's source."""

    digests: dict[ItemId, str]
    """The digest of each item's content, by id. Items without names have their row numbers as ids."""
    dataset: Dataset

    def select_images(self, rows: Sequence[int]) -> list[ImageSource]:
        assert self.dataset.images is not None
        return [self.dataset.images[row] for row in rows]


@dataclass(frozen=True)
class IndexSource:
    """What `ctxexp index build` stores under `source` in an index's metadata."""

    dataset: Mapping[str, Any]
    """The `dataset` config, with absolute paths."""
    data_dir: str
    digests: Mapping[ItemId, str]
    """The source's items at the last build or update."""

    @staticmethod
    def from_config(dataset: Mapping[str, Any], data_dir: str) -> IndexSource:
        paths = {
            key: str(Path(dataset[key]).absolute()) for key in PATH_KEYS if isinstance(dataset.get(key), str)
        }
        # An index reads no labels, so their subdirectories and files need not be consistent.
        unlabeled = {"labels": None, "labels_from": "none"} if dataset["name"] == "folder" else {}
        return IndexSource({**dataset, **paths, **unlabeled}, str(Path(data_dir).absolute()), {})

    @staticmethod
    def from_index(index: Index) -> IndexSource | None:
        """Return the source of `index`, or None if it was built in Python."""
        metadata = index.metadata
        record = metadata.get("source") if isinstance(metadata, dict) else None
        if not isinstance(record, dict) or record.keys() != {"dataset", "data_dir", "ids", "digests"}:
            return None
        text = record["digests"]
        digests = [text[start : start + DIGEST_LENGTH] for start in range(0, len(text), DIGEST_LENGTH)]
        ids = record["ids"] or range(len(digests))
        return IndexSource(record["dataset"], record["data_dir"], dict(zip(ids, digests, strict=True)))

    def to_record(self) -> dict[str, Any]:
        ids = list(self.digests)
        return {
            "dataset": dict(self.dataset),
            "data_dir": self.data_dir,
            "ids": None if ids == list(range(len(ids))) else ids,
            "digests": "".join(self.digests.values()),
        }

    def read_items(self, cache: Cache) -> SourceItems:
        dataset = load_dataset_group(self.dataset, self.data_dir, cache)
        for message in (dataset.summary, *dataset.warnings):
            logger.info(message)
        if dataset.query_count:
            raise InputError(
                "dataset.queries: an index has no queries; remove it, and use `ctxexp index search`"
            )
        if dataset.images is not None:
            digests = hash_images(cache, dataset.images)
        elif len(dataset.arrays) == 1 and dataset.arrays[0].kind == "vectors":
            digests = [xxh3_64_hexdigest(vector.data) for vector in dataset.arrays[0].array]
        else:
            raise InputError(
                "an index needs images or one set of vectors; use dataset=folder or dataset=embeddings"
            )
        is_unnamed = all(name == str(row) for row, name in enumerate(dataset.names))
        ids: Sequence[ItemId] = range(len(digests)) if is_unnamed else dataset.names
        return SourceItems(dict(zip(ids, digests, strict=True)), dataset)


def hash_images(cache: Cache, images: Sequence[ImageSource]) -> list[str]:
    digests = load_digests(cache, [image.path for image in images])
    return [xxh3_64_hexdigest(digests[image.path] + str(image.box).encode()) for image in images]


def extract_vectors(
    cache: Cache, images: Sequence[ImageSource], feature: Mapping[str, Any], device: str
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the features of `images` through the cache, and the settings that reproduce them.

    `feature` is a feature config, or the settings of an earlier call, whose weights must be unchanged.
    """
    config = dict(feature)
    expected_weights = config.pop("weights", None)
    settings = features.check_feature_settings(config, device)
    if callable(features.get_descriptor_metric(settings["kind"])):
        raise InputError(
            f"feature={settings['kind']} has no vectors, which an index needs; choose another feature"
        )
    vectors, metadata = Extraction(cache, images, settings).load_features()
    if expected_weights not in (None, metadata.get("weights")):
        raise InputError(
            f"the weights of {metadata['model']} have changed since the index was built; "
            "restore them, or build the index again"
        )
    return vectors, export_feature_settings(settings, metadata)
