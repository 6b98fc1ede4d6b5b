"""Detection of separate queries that are also gallery items."""

import filecmp
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ctxexp.datasets.items import Items
from ctxexp.io.images import ImageSource
from ctxexp.io.matching import match_names
from ctxexp.validation import find_identical_rows

MAX_RELATIVE_DISTANCE = 0.05
"""Between two extractions of one item, relative to its distance from the gallery's mean."""


def find_query_gallery_ids(gallery: Items, queries: Items) -> np.ndarray | None:
    """Return each query's id in the gallery as int32, with -1 for none, or None if no query is in it.

    An image is the same item if its file has the same contents. Named vectors are if they have the same name
    and nearly the same values, since two sets may number their items alike. Others must be equal.
    """
    if gallery.images and queries.images:
        ids = _match_images(gallery.images, queries.images)
    elif gallery.names and queries.names:
        ids = _match_named_vectors(gallery, queries)
    else:
        ids = find_identical_rows(gallery.arrays[0].array, queries.arrays[0].array)
    return ids.astype(np.int32) if (ids >= 0).any() else None


def _match_images(gallery: Sequence[ImageSource], queries: Sequence[ImageSource]) -> np.ndarray:
    ids_by_path, ids_by_size = {image.path: item for item, image in enumerate(gallery)}, defaultdict(list)
    for item, image in enumerate(gallery):
        with suppress(OSError):  # reported when the image is decoded
            ids_by_size[Path(image.path).stat().st_size].append(item)

    def find_copy(path: str) -> int:
        with suppress(OSError):
            candidates = ids_by_size[Path(path).stat().st_size]
            if len(candidates) > 16:  # uncompressed images all have one size
                candidates = [item for item in candidates if gallery[item].path.endswith(Path(path).name)]
            return next(
                (item for item in candidates if filecmp.cmp(path, gallery[item].path, shallow=False)), -1
            )
        return -1

    return np.array(
        [ids_by_path[image.path] if image.path in ids_by_path else find_copy(image.path) for image in queries]
    )


def _match_named_vectors(gallery: Items, queries: Items) -> np.ndarray:
    ids = np.array(
        [indices[0] if indices else -1 for indices in match_names(queries.names or (), gallery.names or ())]
    )
    gallery_vectors, query_vectors = gallery.arrays[0].array, queries.arrays[0].array.astype(np.float64)
    distances = np.linalg.norm(query_vectors - gallery_vectors[ids], axis=1)
    scales = np.linalg.norm(query_vectors - gallery_vectors.mean(axis=0, dtype=np.float64), axis=1)
    return np.where(distances <= MAX_RELATIVE_DISTANCE * scales, ids, -1)
