"""Labels and relevance judgements."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class GroundTruth:
    """`labels` and `cameras` have an entry for each item: the gallery, then any separate queries."""

    labels: np.ndarray | None = None
    """Each item's class, as a string."""
    cameras: np.ndarray | None = None
    """Each item's camera, as a string, for re-identification."""
    judgements: list[dict[str, np.ndarray]] | None = None
    """For each query, its gallery ids under `easy`, `hard` and `junk`. Numeric qrels have only `easy`, and
    the grade of each of those ids under `gains`."""
    query_gallery_ids: np.ndarray | None = None
    """For each separate query, the id of the same item in the gallery, or -1."""
