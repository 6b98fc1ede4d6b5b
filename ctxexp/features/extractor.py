"""The interface that every kind of feature implements."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

import numpy as np

from ctxexp.io.images import DecodableImage
from ctxexp.utils.parallel import map_parallel


@dataclass(frozen=True)
class Extractor:
    """Computes features from images.

    Attributes:
        extract_batch: Returns float32 [len(batch), dimension_count]. It must be thread-safe.
        batch_size: The number of images in each call of `extract_batch`.
        info: What the settings resolved to: `model` (the name in tables), the preprocessing, the precision.
        run_pipeline: Replaces the default schedule of `iter_batches`, which is a batch on each thread.
    """

    extract_batch: Callable[[Sequence[DecodableImage]], np.ndarray]
    batch_size: int = 16
    info: dict[str, Any] = field(default_factory=dict)
    run_pipeline: Callable[[Sequence[DecodableImage]], Iterator[np.ndarray]] | None = None

    def iter_batches(
        self, images: Sequence[DecodableImage], report_progress: Callable[[int], object]
    ) -> Iterator[np.ndarray]:
        """Yield the features of `images` in consecutive batches, and report each batch's image count."""
        if self.run_pipeline:
            results = self.run_pipeline(images)
        else:
            results = map_parallel(self.extract_batch, batched(images, self.batch_size, strict=False))
        try:
            for rows in results:
                report_progress(len(rows))
                yield rows
        finally:
            if isinstance(results, Generator):
                results.close()  # stops the workers even while a traceback refers to this frame


def make_descriptor_extractor(
    compute_descriptor: Callable[[DecodableImage], np.ndarray], model_name: str
) -> Extractor:
    """Return the extractor that calls `compute_descriptor` on each image and flattens the result."""
    return Extractor(
        lambda batch: np.array([compute_descriptor(image).ravel() for image in batch], np.float32),
        info={"model": model_name},
    )
