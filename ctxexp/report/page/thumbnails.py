"""Encoding the items' images at the largest size that fits the page's byte budget."""

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from itertools import batched

from ctxexp.report.style import MAX_PIXELATED_SIDE, load_thumbnail
from ctxexp.runs import Run
from ctxexp.utils.parallel import map_parallel
from ctxexp.utils.progress import track_progress

BYTE_BUDGET = 6_000_000
"""The target size of all thumbnails together. A large collection exceeds it at `MIN_SIDE`."""
MIN_SIDE, MAX_SIDE = 72, 192
TRIAL_IMAGE_COUNT = 24
BATCH_SIZE = 32


def encode_thumbnails(run: Run, ids: Sequence[int]) -> list[str]:
    """Return base64 WebP for each item id, or "" if its image is unreadable."""
    side, thumbnails = _select_side(run, ids), []

    def encode_batch(batch: Sequence[int]) -> list[str]:
        return [_encode_thumbnail(run, item_id, side) for item_id in batch]

    with track_progress("thumbnails", len(ids), "images") as advance:
        for encoded_batch in map_parallel(encode_batch, batched(ids, BATCH_SIZE)):  # noqa: B911
            thumbnails += encoded_batch
            advance(len(encoded_batch))
    return thumbnails


def _select_side(run: Run, ids: Sequence[int]) -> int:
    """Estimate the total size from `TRIAL_IMAGE_COUNT` evenly spaced images, at decreasing sides."""
    trial_ids = ids[:: -(-len(ids) // TRIAL_IMAGE_COUNT)]
    for side in range(MAX_SIDE, MIN_SIDE, -24):
        byte_count = sum(len(_encode_thumbnail(run, item_id, side)) for item_id in trial_ids)
        if byte_count * len(ids) <= BYTE_BUDGET * len(trial_ids):
            return side
    return MIN_SIDE


def _encode_thumbnail(run: Run, item_id: int, side: int) -> str:
    if (image := load_thumbnail(run, item_id, side)) is None:
        return ""
    buffer, is_lossless = BytesIO(), max(image.size) <= MAX_PIXELATED_SIDE
    image.save(
        buffer, "WEBP", lossless=is_lossless, quality=0 if is_lossless else 60, method=0 if is_lossless else 1
    )
    return b64encode(buffer.getvalue()).decode()
