"""Image sources and decoding."""

import hashlib
import io
import os
import struct
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image, ImageOps

from ctxexp.errors import InputError, format_exception
from ctxexp.utils.filesystem import hash_json

MAX_PIXELS = 250_000_000
DIGITS = "sklearn:digits"
"""The path of a virtual file: scikit-learn's 8×8 digits, stacked vertically."""
DIGEST_SIZE = 16
"""The number of bytes in the digest of a file's content."""

COMMON_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP")
UNSUPPORTED_FORMATS = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
"""Pillow only identifies these formats, or passes them to an external program."""

# Pillow's default limit is below the size of current phone photos; `_open_image` enforces MAX_PIXELS.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

Box = tuple[int, int, int, int]
"""A crop as (left, top, right, bottom)."""


class UnreadableImageError(InputError):
    """An image cannot be read or decoded. `problem` is the message without its remedy."""

    problem = ""


class ImageChangedError(InputError):
    """The content of an image file differs from the digest that was computed for it."""


class DecodableImage(Protocol):
    """The input of an extractor."""

    @property
    def path(self) -> str:
        """The name of the image in error messages."""

    def load(self, min_side: int | None = None, /) -> Image.Image:
        """Return the upright 8-bit RGB image. A JPEG may be downscaled to at least `min_side` a side."""


class ImageSource(NamedTuple):
    """An image file, or the crop `box` of it."""

    path: str
    box: Box | None = None

    def load(self, min_side: int | None = None) -> Image.Image:
        """Return the upright 8-bit RGB image. A JPEG may be downscaled to at least `min_side` a side."""
        return _load_image(self, min_side, None)

    def read_size(self) -> tuple[int, int]:
        """Return the stored width and height, reading only the file's header."""
        with _open_image(self.path) as image:
            return image.size

    def read_mode(self) -> str:
        """Return Pillow's mode for the stored pixels, reading only the file's header."""
        with _open_image(self.path) as image:
            return image.mode


class VerifiedImage(NamedTuple):
    """An `ImageSource` whose decoded bytes must have the `digest` that `compute_digest` returned."""

    source: ImageSource
    digest: bytes

    @property
    def path(self) -> str:
        return self.source.path

    def load(self, min_side: int | None = None) -> Image.Image:
        """Like `ImageSource.load`, but raises `ImageChangedError` if the file's content has changed."""
        return _load_image(self.source, min_side, self.digest)


class InMemoryImage(NamedTuple):
    """A caller's PIL image, which is never modified. `path` names it in error messages."""

    image: Image.Image
    path: str

    def load(self, min_side: int | None = None) -> Image.Image:
        """Return an upright 8-bit RGB copy of the image, at full size."""
        with _translate_errors(self.path):
            _check_pixel_count(self.image)
            return _normalize_image(self.image.copy(), self.image.format)


class FileSignature(NamedTuple):
    """The file metadata that changes when a file is written or replaced. Times are in nanoseconds."""

    path: str
    byte_count: int = 0
    modification_time: int = 0
    change_time: int = 0
    inode: int = 0


def read_signature(path: str) -> FileSignature:
    """Return the signature of the file at `path`."""
    if path == DIGITS:
        return FileSignature(path)
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib would dominate the time on a large directory)
    except OSError as error:
        raise _make_unreadable_error(path, error) from error
    absolute_path = os.path.abspath(path)  # noqa: PTH100
    return FileSignature(absolute_path, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def compute_digest(path: str) -> bytes:
    """Return the hash of the content of the image file at `path`."""
    return _hash_content(DIGITS.encode() if path == DIGITS else _read_content(path))


def hash_images(images: Sequence[ImageSource]) -> str:
    """Return a hash of the files' signatures, which changes when an image is added, moved or replaced."""
    return hash_json([(read_signature(path), box) for path, box in images])


def is_image(path: str) -> bool:
    """Return whether `path` has an image extension, or has the header of one of `COMMON_FORMATS`."""
    if Image.registered_extensions().get(Path(path).suffix.lower()) in _list_formats():
        return True
    try:
        with Image.open(path, formats=COMMON_FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except OSError, SyntaxError, ValueError:
        return False


@cache
def _list_formats() -> tuple[str, ...]:
    Image.init()
    return (*COMMON_FORMATS, *(name for name in Image.ID if name not in COMMON_FORMATS + UNSUPPORTED_FORMATS))


def _read_content(path: str) -> bytes:
    with _translate_errors(path), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read()


def _hash_content(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:DIGEST_SIZE]


def _load_image(source: ImageSource, min_side: int | None, digest: bytes | None) -> Image.Image:
    if source.box:
        return _load_uncropped(source.path, read_signature(source.path), digest).crop(source.box)
    return _decode_file(source.path, min_side, digest)


@lru_cache(maxsize=8)
def _load_uncropped(path: str, signature: Hashable, digest: bytes | None) -> Image.Image:
    """Decode a file that several crops share, once for each `signature`."""
    if path == DIGITS:
        from sklearn.datasets import load_digits

        return Image.fromarray((255 - 15 * load_digits().data).astype(np.uint8).reshape(-1, 8)).convert("RGB")
    return _decode_file(path, None, digest)


def _decode_file(path: str, min_side: int | None, digest: bytes | None) -> Image.Image:
    content = None if digest is None else _read_content(path)
    if content is not None and _hash_content(content) != digest:
        raise ImageChangedError(f"{path}: the file changed during the run; run the command again")
    with _open_image(path, content) as image:
        if min_side:
            image.draft(None, (min_side, min_side))
        image.load()
        return _normalize_image(image, image.format)


@contextmanager
def _open_image(path: str, content: bytes | None = None) -> Iterator[Image.Image]:
    file = path if content is None else io.BytesIO(content)
    with _translate_errors(path), Image.open(file, formats=_list_formats()) as image:
        _check_pixel_count(image)
        yield image


def _check_pixel_count(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if not image.width * image.height:
        raise ValueError("it has no pixels")


@contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise InputError(f"{path}: over the limit of {MAX_PIXELS:,} pixels; scale it down") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many exception types on damaged files
        raise _make_unreadable_error(path, error) from error


def _make_unreadable_error(path: str, error: Exception) -> UnreadableImageError:
    cause = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else format_exception(error)
    problem = f"{path}: not a readable image ({cause})"
    unreadable = UnreadableImageError(
        f"{problem}; replace it, or skip such files in a directory with dataset.skip_unreadable=true"
    )
    unreadable.problem = problem
    return unreadable


def _normalize_image(image: Image.Image, file_format: str | None) -> Image.Image:
    """Apply the EXIF orientation to `image` in place, and return it in 8-bit RGB on a white background."""
    with suppress(SyntaxError, ValueError, TypeError, struct.error):  # damaged tags do not affect the pixels
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "RGB" and file_format == "JPEG":  # the common case needs no copy
        return image
    if image.mode.startswith(("I", "F")):  # Pillow's conversion would clip these to 255
        image = _scale_to_8_bits(image, file_format)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _scale_to_8_bits(image: Image.Image, file_format: str | None) -> Image.Image:
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    black_level, white_level = min(float(values.min()), 0), float(values.max())
    # Pillow loads a 16-bit PGM in mode I, scaled from the header's maximum to 65535.
    if image.mode.startswith("I;16") or (image.mode == "I" and file_format == "PPM"):
        white_level = 65535
    else:  # 32-bit types define no white level: use the lowest common one that covers the values
        white_level = next((level for level in (1, 255, 65535) if white_level <= level), white_level)
    scale = 255 / (white_level - black_level)
    return Image.fromarray(np.rint((values - black_level) * scale).astype(np.uint8))
