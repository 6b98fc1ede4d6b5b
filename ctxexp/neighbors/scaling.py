"""Normalization and centering of vectors."""

from dataclasses import dataclass, replace

import numpy as np

from ctxexp.space import Metric
from ctxexp.utils.parallel import run_parallel

BLOCK_VALUES = 1 << 17
MAX_EXPONENT = 12
"""Centered values whose maximum is between 2**-12 and 2**12 are not scaled."""


def normalize_l2(vectors: np.ndarray) -> np.ndarray:
    """Return the rows scaled to length 1, as float32. A zero row stays zero."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return np.divide(vectors, np.where(norms, norms, 1)[:, None], out=np.empty(vectors.shape, np.float32))


def compute_max_exponent(vectors: np.ndarray) -> int:
    """Return the e for which the greatest magnitude in `vectors` is in [2**(e - 1), 2**e), or 0 for zeros."""
    return int(np.frexp(max(vectors.max(), -vectors.min()))[1])


@dataclass(frozen=True)
class Scaler:
    """Maps vectors to float32 points near the origin, whose Euclidean order is that of the metric.

    The center consists of the data's own values and the scale is a power of two, so integers stay exact.
    """

    center: np.ndarray
    exponent: int = 0
    """Centered vectors are divided by 2**exponent."""
    normalizes: bool = False
    """Whether vectors are first scaled to length 1, as the cosine needs."""

    @staticmethod
    def fit_transform(gallery: np.ndarray, metric: Metric = "euclidean") -> tuple[Scaler, np.ndarray]:
        """Return the scaler for `gallery` [n, d], and the gallery's points."""
        sample = gallery[:: max(1, len(gallery) // 256)]
        sample = np.sort(normalize_l2(sample) if metric == "cosine" else sample, axis=0)
        scaler = Scaler(sample[len(sample) // 2], normalizes=metric == "cosine")
        points, magnitude = scaler._transform_blocks(gallery)
        if abs(exponent := int(np.frexp(magnitude)[1])) <= MAX_EXPONENT:
            return scaler, points
        scaler = replace(scaler, exponent=exponent)
        return scaler, scaler.transform(gallery)

    def transform(self, vectors: np.ndarray) -> np.ndarray:
        """Return the float32 points [m, d] of `vectors`."""
        return self._transform_blocks(vectors)[0]

    def _transform_blocks(self, vectors: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the points, and the greatest magnitude of a centered value before scaling."""
        points, magnitudes = np.empty(vectors.shape, np.float32), []
        block_size = max(1, BLOCK_VALUES // vectors.shape[1])

        def transform_block(start: int) -> None:
            block = vectors[start : start + block_size]
            block = (normalize_l2(block) if self.normalizes else block) - self.center
            magnitudes.append(max(block.max(), -block.min()))
            points[start : start + block_size] = np.ldexp(block, -self.exponent) if self.exponent else block

        run_parallel(transform_block, range(0, len(vectors), block_size))
        return points, max(magnitudes)
