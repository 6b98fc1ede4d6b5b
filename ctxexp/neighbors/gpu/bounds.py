"""Low-precision copies of vectors, with error bounds for the score q·x − |x|²/2 of centered vectors.

Let r be a vector's rounding residual. Rounding changes q·x by at most |r_q||x| + |q||r_x| + |r_q||r_x|.
For any u > 0, |r||v| ≤ (|r|²/u + u|v|²)/2, so that error is at most E(q) + E(x), where E depends on only one
vector. The residuals are measured, so the bound also covers values that underflow or are clamped.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

SAMPLE_SIZE = 256
MIN_ERROR = 2.0**-100
"""Covers squares that underflow in float32, and makes each bound strict."""


class RoundedVectors(NamedTuple):
    """A score from `values` is within errors[query] + errors[item] of the exact one."""

    values: torch.Tensor
    """The centered, scaled and rounded vectors [m, w], padded with zero columns."""
    half_norms: torch.Tensor
    """Half of each squared norm before rounding, float32 [m]."""
    errors: torch.Tensor
    """float32 [m]. It is infinite, and the half norm is 0, for a vector whose norm overflows."""


class RoundedGallery(NamedTuple):
    """Gallery items in shuffled order. Padding rows and excluded items have offsets of -inf."""

    values: torch.Tensor
    ids: torch.Tensor
    """The int32 id of the item at each position."""
    lower_offsets: torch.Tensor
    """Added to a product, this gives a lower bound of the score, apart from the query's error."""
    upper_offsets: torch.Tensor


@dataclass(frozen=True)
class Rounder:
    """Moves vectors near the origin, scales a typical one to magnitude 1, and rounds them to `dtype`."""

    center: torch.Tensor
    scale: float
    dtype: torch.dtype
    width: int
    """The column count after padding."""

    @staticmethod
    def fit(gallery: np.ndarray, device: torch.device, dtype: torch.dtype, width: int) -> Rounder:
        """Choose the center and the scale from a sample of `gallery` [n, d]. They affect only the speed."""
        sample = gallery[:: max(1, len(gallery) // SAMPLE_SIZE)]
        center = np.sort(sample, axis=0)[len(sample) // 2]
        magnitudes = np.abs(sample - center).max(axis=1)
        magnitude = float(np.median(magnitudes[magnitudes > 0])) if magnitudes.any() else 1.0
        center_tensor = torch.tensor(center, device=device)
        return Rounder(center_tensor, compute_scale(magnitude, 0, center_tensor.dtype), dtype, width)

    def round_vectors(self, vectors: torch.Tensor) -> RoundedVectors:
        """Round `vectors` [m, d], which are float32 or float64."""
        points = ((vectors - self.center) * self.scale).float()
        limits, dimension_count = torch.finfo(self.dtype), points.shape[1]
        max_value = min(limits.max, 2.0**50)  # No product overflows float32.
        values = points.clamp(-max_value, max_value).to(self.dtype)
        squared_norms, squared_residuals = points.square().sum(1), (points - values).square().sum(1)
        typical_residual = limits.eps / 4  # This u makes the bound tightest.
        # Covers the centering and the float32 sums, which tensor cores truncate.
        summation_error = (dimension_count + 16) * 2.0**-23
        errors = (typical_residual / 2 + summation_error) * squared_norms + MIN_ERROR
        errors += 0.51 / typical_residual * squared_residuals
        half_norms = torch.where(errors.isfinite(), squared_norms / 2, 0)
        padded_values = torch.nn.functional.pad(values, (0, self.width - dimension_count))
        return RoundedVectors(padded_values, half_norms, errors)


def compute_scale(magnitude: float, exponent: int, dtype: torch.dtype) -> float:
    """Return the power of two, finite in `dtype`, that scales `magnitude` to just under 2**exponent."""
    max_exponent = math.frexp(torch.finfo(dtype).max)[1] - 2
    return 2.0 ** min(exponent - math.frexp(magnitude)[1], max_exponent)
