"""Which image files can be decoded, cached by content so that only new files are checked."""

from collections.abc import Sequence

import numpy as np

from ctxexp.errors import InputError
from ctxexp.features.digests import load_digests
from ctxexp.features.shards import ShardStore
from ctxexp.io.images import MAX_PIXELS, ImageChangedError, ImageSource, VerifiedImage
from ctxexp.utils.cache import Cache
from ctxexp.utils.parallel import map_parallel
from ctxexp.utils.progress import track_progress

CHECK_SIDE = 8
"""A JPEG is checked at its smallest scale."""


def find_decodable_images(cache: Cache, images: Sequence[ImageSource]) -> np.ndarray:
    """Return a boolean mask of the `images` that decode. The files must exist and be accessible."""
    digests = load_digests(cache, [image.path for image in images])
    files = {digest.hex(): VerifiedImage(ImageSource(path), digest) for path, digest in digests.items()}
    store = ShardStore(cache, {"max_pixels": MAX_PIXELS}, "checks")
    results: dict[str, bool] = {}
    for keys, rows, _ in store.iter_rows(files):
        results |= zip(keys, rows.tolist(), strict=True)
    if new_keys := [key for key in files if key not in results]:
        with track_progress("checking", len(new_keys), "images") as report_progress:
            for key, result in zip(
                new_keys, map_parallel(_is_decodable, map(files.__getitem__, new_keys)), strict=True
            ):
                results[key] = result
                report_progress(1)
        store.save_rows(new_keys, np.array([results[key] for key in new_keys]), {})
        store.merge_partial_shards()
    return np.array([results[digests[image.path].hex()] for image in images], bool)


def _is_decodable(image: VerifiedImage) -> bool:
    try:
        image.load(CHECK_SIDE)
    except ImageChangedError:
        raise
    except InputError:
        return False
    return True
