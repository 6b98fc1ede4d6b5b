"""Feature extraction through the cache, which stores a row for each distinct image content."""

import json
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from ctxexp import features
from ctxexp.errors import InputError, format_parameter
from ctxexp.features import shards
from ctxexp.features.digests import clear_digests, load_digests
from ctxexp.features.extractor import Extractor
from ctxexp.features.identity import describe_environment, matches_device, resolve_identity
from ctxexp.features.legacy import LegacyFeatures
from ctxexp.features.shards import ShardStore
from ctxexp.io.images import ImageChangedError, ImageSource, VerifiedImage
from ctxexp.utils.cache import Cache, CacheMissError, Metadata
from ctxexp.utils.filesystem import hash_json
from ctxexp.utils.locking import acquire_lock
from ctxexp.utils.progress import logger, track_progress


class Extraction:
    """The features of `images`. Only the images whose content is not in `cache` are decoded.

    `settings` is the result of `check_feature_settings`. The constructor does no I/O.
    """

    def __init__(self, cache: Cache, images: Sequence[ImageSource], settings: Mapping[str, Any]) -> None:
        self.cache, self.images, self.settings = cache, images, settings

    @cached_property
    def key(self) -> str:
        """A hash of the model and the images' content, equal before and after extraction."""
        return hash_json([self._store.feature_key, self._row_keys])

    @cached_property
    def extractor(self) -> Extractor:
        return features.build_extractor(self.settings)

    def count_missing_images(self) -> int:
        """Return the number of images that `load_features` would extract if no shard is damaged."""
        return len(self._find_missing_images())

    def run_shard(self, shard: int = 0, shard_count: int = 1) -> None:
        """Extract job number `shard`'s part of the images, out of `shard_count`. It reads no other images."""
        size = shards.SHARD_SIZE
        images = [image for index, image in enumerate(self.images) if index // size % shard_count == shard]
        if images:
            part = Extraction(self.cache, images, self.settings)
            part._import_legacy_rows(self.images)
            part._extract_images(part._find_missing_images())

    def load_features(self) -> tuple[np.ndarray, Metadata]:
        """Return float32 [len(images), dimension_count] and the extractor's `info`, extracting as needed."""
        table = _RowTable(self._row_keys)
        table.fill_from(self._store)
        if table.missing_indices:
            lock_path = self._store.directory / f"{self.key}.lock"
            with acquire_lock(lock_path, "another job that extracts the same features"):
                self._import_legacy_rows(self.images)
                table.fill_from(self._store)
                self._extract_images({key: self._images_by_key[key] for key in table.missing_indices}, table)
                self._store.merge_partial_shards()
                with suppress(OSError):  # safe, since any waiting job now finds the rows
                    lock_path.unlink()
        self.__dict__.pop("extractor", None)  # frees the network before the later stages
        return table.rows, table.metadata

    @cached_property
    def _digests(self) -> dict[str, bytes]:
        return load_digests(self.cache, [image.path for image in self.images])

    @cached_property
    def _row_keys(self) -> list[str]:
        return [self._get_row_key(image) for image in self.images]

    @cached_property
    def _images_by_key(self) -> dict[str, ImageSource]:
        return dict(zip(self._row_keys, self.images, strict=True))

    def _get_row_key(self, image: ImageSource) -> str:
        return ",".join([self._digests[image.path].hex(), *map(str, image.box or ())])

    @cached_property
    def _identity(self) -> Mapping[str, Any]:
        """The model's identity. That of the last run is reused only if nothing has to be extracted."""
        if (environment := describe_environment(self.settings)) is None:
            return resolve_identity(self.settings, lambda: self.extractor)
        entry, previous = self.cache.get_entry("models", environment), {}
        with suppress(CacheMissError):
            previous = entry.load()[1]
            is_complete = not ShardStore(self.cache, previous).find_missing_keys(self._row_keys)
            if is_complete and matches_device(previous, self.settings):
                return previous
        identity = resolve_identity(self.settings, lambda: self.extractor)
        if hash_json(identity) != hash_json(previous):
            with suppress(OSError):  # a read-only cache still serves features
                entry.save(np.zeros(1, np.uint8), identity)
        return identity

    @cached_property
    def _store(self) -> ShardStore:
        return ShardStore(self.cache, self._identity)

    def _find_missing_images(self) -> dict[str, ImageSource]:
        self._import_legacy_rows(self.images)
        missing_keys = self._store.find_missing_keys(self._row_keys)
        return {key: image for key, image in self._images_by_key.items() if key in missing_keys}

    def _import_legacy_rows(self, collection: Sequence[ImageSource]) -> None:
        """Store the missing rows that version 0.1 cached for `collection`, a superset of `images`."""
        if not (missing_keys := self._store.find_missing_keys(self._row_keys)):
            return

        def is_missing(image: ImageSource) -> bool:
            return image.path in self._digests and self._get_row_key(image) in missing_keys

        precision = self._identity.get("precision")
        legacy = LegacyFeatures(self.cache, collection, self.settings, precision, lambda: self.extractor)
        for images, rows, metadata in legacy.iter_rows(is_missing):
            keys = list(map(self._get_row_key, images))
            self._store.save_rows(keys, rows, metadata)
            missing_keys.difference_update(keys)

    def _extract_images(self, images: Mapping[str, ImageSource], table: _RowTable | None = None) -> None:
        """Extract `images`, given by row key, and add each finished shard to the store and to `table`."""
        if not images:
            return
        self._log_other_precisions()
        info, keys = self.extractor.info, list(images)
        if any(info.get(name) != self._identity.get(name) for name in ("precision", "weights")):
            raise InputError(f"{info['model']}: the model changed during the run; run the command again")
        verified_images = [VerifiedImage(image, self._digests[image.path]) for image in images.values()]
        start, write = 0, None
        try:
            with (
                ThreadPoolExecutor(1) as writer,
                closing(_iter_shards(self.extractor, verified_images)) as blocks,
            ):
                for rows in blocks:
                    shard_keys = keys[start : (start := start + len(rows))]
                    _wait_for_write(write)
                    write = writer.submit(self._store.save_rows, shard_keys, rows, info)
                    if table:
                        table.insert_rows(shard_keys, rows, info)
                _wait_for_write(write)
        except ImageChangedError:
            clear_digests(self.cache)  # the file system may not have recorded the change in the signature
            raise

    def _log_other_precisions(self) -> None:
        if self.settings.get("precision") != "auto":
            return
        for precision in sorted({"bfloat16", "float16", "float32"} - {self._identity["precision"]}):
            store = ShardStore(self.cache, {**self._identity, "precision": precision})
            if not store.find_missing_keys(self._row_keys):
                logger.info(
                    f"features: extracting in {self._identity['precision']}, this device's precision; "
                    f"{format_parameter('feature.precision', precision)} would use cached features"
                )


class _RowTable:
    """The rows for a sequence of keys, which can repeat, filled in any order."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.rows = np.empty((len(keys), 0), np.float32)
        self.metadata: Metadata = {}
        self.missing_indices: dict[str, list[int]] = {}
        for index, key in enumerate(keys):
            self.missing_indices.setdefault(key, []).append(index)

    def fill_from(self, store: ShardStore) -> None:
        for keys, rows, metadata in store.iter_rows(self.missing_indices):
            self.insert_rows(keys, rows, metadata)

    def insert_rows(self, keys: Sequence[str], rows: np.ndarray, metadata: Metadata) -> None:
        if not self.metadata:
            self.rows = np.empty((len(self.rows), rows.shape[1]), np.float32)
            self.metadata = json.loads(json.dumps(metadata))  # as read from the cache: lists for tuples
        indices = [self.missing_indices.pop(key) for key in keys]
        self.rows[list(chain.from_iterable(indices))] = rows.repeat(list(map(len, indices)), axis=0)


def _iter_shards(extractor: Extractor, images: Sequence[VerifiedImage]) -> Generator[np.ndarray]:
    """Yield the features of `images` in blocks of `SHARD_SIZE` rows; the last can be shorter."""
    with track_progress(extractor.info["model"], len(images), "images") as report_progress:
        rows = chain.from_iterable(extractor.iter_batches(images, report_progress))
        while block := list(islice(rows, shards.SHARD_SIZE)):
            yield np.array(block)


def _wait_for_write(write: Future[Any] | None) -> None:
    if write:
        write.result()
