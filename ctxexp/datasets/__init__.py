"""Data sources, each of which loads names, ground truth, and images or arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ctxexp.evaluation.ground_truth import GroundTruth
from ctxexp.io.images import ImageSource


@dataclass(frozen=True)
class PrecomputedInput:
    """A validated array from a user's file, with a row per item."""

    name: str
    """Identifies the input in tables, where several are fused."""
    kind: Literal["vectors", "distances", "lists"]
    array: np.ndarray
    """Vectors [n, d]; float32 distances [n, n]; or int32 lists [n, L], each starting with its query."""
    fingerprint: str
    """A hash of the contents of `array` and `distances`."""
    distances: np.ndarray | None = None
    """float32 [n, L]: the distances of the listed items, if the lists came with scores."""
    metric: Literal["euclidean", "cosine", "hamming"] | None = None
    """The metric that the file implies for its vectors. It applies unless `ranking.metric` is set."""


@dataclass(frozen=True)
class Dataset:
    """The gallery, followed by any separate queries. It has either `images` or `arrays`."""

    names: Sequence[str]
    ground_truth: GroundTruth | None = None
    images: Sequence[ImageSource] | None = None
    arrays: Sequence[PrecomputedInput] = ()
    query_count: int = 0
    """The number of separate queries, which are the last items. With 0, every item is a query."""
    warnings: Sequence[str] = ()
    """Facts about the data that affect the results. They never contain the names of skipped files."""
    summary: str = ""
    """One line on what was read: items, dimensions, and the sources of vectors, names and labels."""
