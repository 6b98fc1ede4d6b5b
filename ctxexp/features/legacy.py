"""The features that version 0.1 cached for whole collections, in the stages `features` and `parts`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from ctxexp.features.extractor import Extractor
from ctxexp.features.identity import (
    EXECUTION_KEYS,
    NETWORK_KINDS,
    has_custom_weights,
    is_clip_name,
    read_model_signatures,
)
from ctxexp.io.images import DIGITS, FileSignature, ImageSource, read_signature
from ctxexp.utils.cache import Cache, CacheEntry, CacheMissError, Metadata
from ctxexp.utils.filesystem import hash_json

PROBE_TOLERANCE = 0.03
"""The relative error within which a cached row counts as the current model's; it allows for bfloat16."""
NETPBM_SUFFIXES = (".pgm", ".pnm", ".ppm")


@dataclass(frozen=True)
class LegacyFeatures:
    """The rows that version 0.1 cached for `images` and `settings`, without those that it computed wrongly.

    `precision` is a network's resolved precision. `get_extractor` is called only for the models that version
    0.1 could load incorrectly, custom weights and CLIP, to compare one row of each entry.
    """

    cache: Cache
    images: Sequence[ImageSource]
    settings: Mapping[str, Any]
    precision: str | None
    get_extractor: Callable[[], Extractor]

    def iter_rows(
        self, is_needed: Callable[[ImageSource], bool]
    ) -> Iterator[tuple[list[ImageSource], np.ndarray, Metadata]]:
        """Yield the images for which `is_needed` is true, their rows and the metadata, entry by entry."""
        for entry, start in [*self._find_whole_entries(), *self._find_part_entries()]:
            try:
                rows, metadata = entry.load(allow_unverified=True)
                write_time = entry.path.stat().st_ctime_ns
            except CacheMissError, OSError:
                continue
            if start is None:
                images = self._identify_images(entry, len(rows), write_time)
            else:
                images = self.images[start : start + len(rows)]
            indices = [
                index
                for index, image in enumerate(images)
                if is_needed(image) and self._is_row_valid(image, write_time)
            ]
            if indices and self._matches_precision(metadata):
                if self._needs_probe:
                    if not self._matches_model(images[indices[0]], rows[indices[0]], write_time):
                        continue
                    metadata = self.get_extractor().info | {"device": metadata["device"]}
                yield [images[index] for index in indices], rows[indices], metadata

    @cached_property
    def _signatures(self) -> dict[str, FileSignature]:
        return {image.path: read_signature(image.path) for image in self.images}

    @property
    def _needs_probe(self) -> bool:
        settings = self.settings
        return settings["kind"] in NETWORK_KINDS and (
            has_custom_weights(settings) or is_clip_name(settings["model"])
        )

    @cached_property
    def _request(self) -> dict[str, Any]:
        """Version 0.1's request for `settings`, without the hash of the images."""
        made_by: list[object] = []
        if self.settings["kind"] in NETWORK_KINDS:
            files = [signature[:3] for signature in read_model_signatures(self.settings)]
            if self.settings["kind"] == "timm":  # the files of a local-dir model were not part of it
                files = files[: bool(self.settings.get("checkpoint"))]
            made_by = [f"timm {version('timm')}", *map(list, files)]
        values = {key: value for key, value in self.settings.items() if key not in EXECUTION_KEYS}
        return values | {"version": 1, "made_by": made_by}

    def _find_whole_entries(self) -> list[tuple[CacheEntry, int | None]]:
        """Return the entries for any images and any requested precision."""
        return [
            (entry, None)
            for entry in self.cache.list_entries("features")
            if all(
                entry.request.get(key) == value for key, value in self._request.items() if key != "precision"
            )
        ]

    def _find_part_entries(self) -> list[tuple[CacheEntry, int | None]]:
        """Return the entries of a sharded or interrupted extraction of `images`, with their first rows."""
        if not (entries := self.cache.list_entries("parts")):
            return []
        key = hash_json(self._request | {"images": self._hash_images(self.images)})
        return [(entry, entry.request["start"]) for entry in entries if entry.request.get("of") == key]

    def _identify_images(self, entry: CacheEntry, row_count: int, write_time: int) -> Sequence[ImageSource]:
        """Return the entry's images, of which it stores only a hash, or an empty list.

        They may be a gallery that is now followed by queries, or all the files that are older than the entry.
        """
        old_images = [
            image for image in self.images if self._signatures[image.path].change_time <= write_time
        ]
        for images in (self.images[:row_count], old_images[:row_count]):
            if len(images) == row_count and self._hash_images(images) == entry.request["images"]:
                return images
        return []

    def _hash_images(self, images: Sequence[ImageSource]) -> str:
        return hash_json(
            [(path if path == DIGITS else self._signatures[path][:3], box) for path, box in images]
        )

    def _is_row_valid(self, image: ImageSource, write_time: int) -> bool:
        """Version 0.1 missed a replacement with equal size and mtime, and scaled a 16-bit PGM wrongly."""
        if self._signatures[image.path].change_time > write_time:
            return False
        return not image.path.lower().endswith(NETPBM_SUFFIXES) or image.read_mode() != "I"

    def _matches_precision(self, metadata: Metadata) -> bool:
        used_tf32 = self.precision == "float32" and metadata.get("device") == "cuda"
        return metadata.get("precision") == self.precision and not used_tf32

    def _matches_model(self, image: ImageSource, cached_row: np.ndarray, write_time: int) -> bool:
        if any(signature.change_time > write_time for signature in read_model_signatures(self.settings)):
            return False
        (row,) = self.get_extractor().extract_batch([image])
        if row.shape != cached_row.shape:
            return False
        return bool(np.linalg.norm(row - cached_row) <= PROBE_TOLERANCE * np.linalg.norm(row))
