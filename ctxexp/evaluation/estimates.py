"""Label-free statistics of ranked lists: how often a query's neighbors list each other.

Re-ranking raises them even on noise, so they describe lists and cannot judge them.

Authority: Pedronette, Penatti and Torres, Image and Vision Computing, 2014.
Reciprocal density: Pedronette and Torres, SIBGRAPI 2015.
"""

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.blocks import map_rows
from ctxexp.kernels.scratch import get_scratch_buffer

DEFAULT_K = 20


def compute_estimates(lists: np.ndarray, k: int = DEFAULT_K) -> dict[str, np.ndarray]:
    """Return each statistic's float32 values [n] in percent, for `lists` [n, L] of every item."""
    item_count, k = len(lists), min(k, lists.shape[1])
    top = np.ascontiguousarray(lists[:, :k], np.int32)

    def compute_block(rows: np.ndarray) -> np.ndarray:
        return _count_internal_edges(top, rows, get_scratch_buffer("edge_weights", item_count, np.float32))

    authority, density = map_rows(compute_block, item_count, 2, np.float32).T.copy()
    return {f"Authority@{k}": authority, f"Reciprocal density@{k}": density}


@kernel
def _count_internal_edges(top: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the share of the k² edges from q's neighbors that end at one of them, plain and by rank."""
    k = top.shape[1]
    shares = np.empty((len(rows), 2), np.float32)
    for i in range(len(rows)):
        q = rows[i]
        for r in range(k):
            weights[top[q, r]] = 1 / (r + 1)
        edge_count, weight_sum = 0, 0.0
        for r in range(k):
            neighbor = np.uint32(top[q, r])
            for s in range(k):
                weight = weights[np.uint32(top[neighbor, s])]
                edge_count += weight > 0
                weight_sum += weight
        for r in range(k):
            weights[top[q, r]] = 0
        shares[i, 0], shares[i, 1] = 100 * edge_count / k**2, 100 * weight_sum / k**2
    return shares
