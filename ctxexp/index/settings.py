"""The choices that an index is built with, and the validation of vectors against them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctxexp import rerank
from ctxexp.errors import InputError, format_parameter, make_unknown_choice_error
from ctxexp.neighbors.scaling import compute_max_exponent
from ctxexp.neighbors.search import MAX_EXACT_ITEMS
from ctxexp.pipeline.arrays import DEFAULT_DEPTH, check_ranking_options
from ctxexp.pipeline.inputs import MAX_EXPONENT
from ctxexp.rerank.method import Method, Step
from ctxexp.space import Metric
from ctxexp.validation import as_vectors, check_nonzero_rows
from ctxexp.validation.vectors import MAX_MAGNITUDE, as_bit_vectors

LARGE_GALLERY_DEPTH = 200
"""The default depth for more than `MAX_EXACT_ITEMS` items."""


@dataclass(frozen=True)
class Settings:
    """Everything that a refit needs beside the vectors."""

    method_name: str
    parameters: dict[str, Any]
    """The method's parameters that the user set."""
    metric: Metric
    depth: int | None
    dimension_count: int
    """The number of values in each of the user's vectors."""
    is_packed: bool = False
    """Whether those values are bytes of 8 bits each, for the Hamming distance."""
    dtype: str = "float32"
    exponent: int = 0
    """Vectors are divided by 2**exponent, so that their distances fit float32."""

    @staticmethod
    def from_arguments(
        method: Any, parameters: dict[str, Any], metric: Any, depth: Any, features: np.ndarray
    ) -> Settings:
        """Check the arguments of `Index.build`. `features` is the result of `as_vectors`."""
        options, method = check_ranking_options(depth=depth, metric=metric), _resolve_method(method)
        step = method.configure(parameters, options.depth or DEFAULT_DEPTH)
        if not step.independent:
            parameter = format_parameter(f"rerank.{method.joint_parameter}", True)
            raise InputError(f"{parameter} ranks queries together, and an index ranks each alone; remove it")
        explicit = {name: step.parameters[name] for name, value in parameters.items() if value is not None}
        settings = Settings(
            method.name, explicit, options.metric or "euclidean", options.depth, features.shape[1]
        )
        if settings.metric == "hamming":
            bit_count = as_bit_vectors(features, "features").shape[1]
            return replace(settings, is_packed=bit_count > features.shape[1])
        exponent = compute_max_exponent(features)
        is_extreme = method.fit is not None and abs(exponent) > MAX_EXPONENT
        return replace(settings, dtype=features.dtype.name, exponent=exponent if is_extreme else 0)

    @property
    def method(self) -> Method:
        return _resolve_method(self.method_name)

    def resolve_depth(self, item_count: int) -> int:
        """Return the length of the lists for a gallery of `item_count` items."""
        default = LARGE_GALLERY_DEPTH if item_count > MAX_EXACT_ITEMS else DEFAULT_DEPTH
        return min(self.depth or default, item_count)

    def configure_step(self, item_count: int) -> Step | None:
        """Return the method with its parameters capped to the gallery, or None if there is nothing to fit."""
        if self.method.fit is not None and item_count:
            with suppress(InputError):  # too few items for the smallest valid parameters
                return replace(self.method, presets=self.parameters).configure(
                    {}, self.resolve_depth(item_count)
                )
        return None

    def convert_vectors(self, values: Any, source: str) -> np.ndarray:
        """Validate `values`, the argument `source`, and return them in the form of the stored vectors."""
        is_empty = getattr(values, "shape", None) == (0, self.dimension_count)
        vectors = np.empty((0, self.dimension_count), self.dtype) if is_empty else as_vectors(values, source)
        if vectors.shape[1] != self.dimension_count:
            raise InputError(
                f"{source} has {vectors.shape[1]:,} values in each vector, but the index has "
                f"{self.dimension_count:,}; use the model that the index was built with"
            )
        if self.metric == "cosine":
            check_nonzero_rows(vectors, source)
        if self.metric == "hamming" and not is_empty:
            return self._convert_bits(vectors, source)
        if self.exponent:
            with np.errstate(over="ignore"):
                vectors = np.ldexp(vectors, -self.exponent, dtype=np.float64).clip(
                    -MAX_MAGNITUDE, MAX_MAGNITUDE
                )
        # Kernels are compiled for writable arrays.
        return np.require(vectors, self.dtype, "W")

    def _convert_bits(self, vectors: np.ndarray, source: str) -> np.ndarray:
        # Bytes that happen to be 0 and 1 are recognized as packed only beside a greater value.
        marker_rows = np.full((int(self.is_packed), self.dimension_count), 2, vectors.dtype)
        bits = as_bit_vectors(np.vstack([vectors, marker_rows]), source)[: len(vectors)]
        if not self.is_packed and bits.shape != vectors.shape:
            raise InputError(
                f"{source} has values other than bits, but the index was built on bits; binarize it"
            )
        return bits


def _resolve_method(method: Any) -> Method:
    """Return the built-in method that `method` is or names, if an index can serve it."""
    name = method.name if isinstance(method, Method) and method.is_built_in else method
    if isinstance(name, str) and name in rerank.NAMES and _is_served(getattr(rerank, name)):
        return getattr(rerank, name)
    choices = [choice for choice in rerank.NAMES if _is_served(getattr(rerank, choice))]
    if isinstance(name, str) and name not in rerank.NAMES:
        raise make_unknown_choice_error("rerank", name, choices)
    raise InputError(
        f"rerank={getattr(name, 'name', name)} cannot be served by an index, which needs a built-in "
        f"method that is fitted on the gallery and ranks each query alone; choose one of {', '.join(choices)}"
    )


def _is_served(method: Method) -> bool:
    return method.fit is not None or method.name == "none"
