"""The expected row lengths of sparse matrices, for memory estimates."""

import math

from ctxexp.pipeline.steps import ProblemSize

UNION_FACTOR = 1.2
SYMMETRIC_FACTOR = 1.4
"""The number of entries of A + Aᵀ divided by that of a neighborhood graph A."""


def estimate_union_size(size: ProblemSize, set_size: float, set_count: float) -> float:
    """Return the mean size of the union of `set_count` nearby neighborhoods of `set_size` items.

    This depends on the data. The square-root law fits image features and clustered synthetic vectors. On
    vectors without clusters, the neighborhoods overlap less and the union is larger.
    """
    return min(size.item_count, set_size * min(set_count, UNION_FACTOR * math.sqrt(set_count)))
