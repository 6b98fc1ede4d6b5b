"""Reads the files that `ctxexp index search` and `add` take: images, directories of images, or vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ctxexp.errors import InputError
from ctxexp.index import Index
from ctxexp.io.arrays import read_vectors
from ctxexp.io.names import as_names
from ctxexp.validation import as_vectors

if TYPE_CHECKING:
    from ctxexp.io.images import ImageSource


@dataclass(frozen=True)
class VectorFile:
    vectors: np.ndarray
    names: Sequence[str] | None


def get_feature(index: Index, trusts_code: bool) -> dict[str, Any] | None:
    """Return the feature settings that `index` stores, or None for an index of vectors."""
    metadata = index.metadata
    feature = metadata.get("feature") if isinstance(metadata, dict) else None
    if not isinstance(feature, dict) or "kind" not in feature:
        return None
    if feature["kind"] == "hub" and not trusts_code:
        raise InputError(
            f"the index's model runs the code in {feature.get('repo')}; add --trust-code if you trust it"
        )
    return feature


def list_images(path: str) -> dict[str, ImageSource]:
    """Return the image `path`, or the images below the directory `path`, by name. Other files give none."""
    if not Path(path).exists() or Path(path).suffix.lower() in (".npy", ".npz"):
        return {}
    from ctxexp.datasets.walk import list_visible_files
    from ctxexp.io.images import ImageSource, is_image

    is_directory = Path(path).is_dir()
    root, names = (
        (Path(path), list_visible_files(Path(path)))
        if is_directory
        else (Path(path).parent, [Path(path).name])
    )
    images = {name: ImageSource(str(root / name)) for name in names if is_image(str(root / name))}
    if is_directory and not images and not any(name.lower().endswith(".parquet") for name in names):
        raise InputError(f"{path}: no images that Pillow reads; give images, or a file of vectors")
    return images


def require_feature(index: Index, path: str, trusts_code: bool) -> dict[str, Any]:
    if not (feature := get_feature(index, trusts_code)):
        raise InputError(
            f"{path}: the index was built from vectors and has no model for images; give vectors"
        )
    return feature


def read_vector_file(path: str, index: Index) -> VectorFile:
    loaded = read_vectors(path)
    vectors = as_vectors(loaded.values, path)
    if vectors.shape == (index.dimension_count, 1):  # np.savetxt writes one vector as a column
        vectors = np.ascontiguousarray(vectors.T)
    if vectors.shape[1] != index.dimension_count:
        raise InputError(
            f"{path}: {vectors.shape[1]:,} values in each vector, but the index has "
            f"{index.dimension_count:,}; use the model that the index was built with"
        )
    return VectorFile(vectors, None if loaded.names is None else as_names(loaded.names, path, len(vectors)))
