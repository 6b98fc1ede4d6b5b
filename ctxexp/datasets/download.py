"""Atomic download of a dataset into its directory."""

import shutil
import sys
import time
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from tarfile import TarError, is_tarfile
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from zipfile import BadZipFile, is_zipfile

from filelock import FileLock

from ctxexp.errors import InputError, format_exception
from ctxexp.utils.progress import logger

RETRY_DELAYS = (1.0, 3.0, 9.0)
"""The seconds to wait before each retry of a transient failure."""
TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
"""The HTTP statuses below 500 that are retried."""


def download(urls: Sequence[str], checksum: str | None, directory: Path, remedy: str) -> None:
    """Fill the absent or empty `directory` with the files at `urls`; a failure leaves it unchanged.

    Zip and tar files, compressed or not, are unpacked. `checksum` is in pooch's form, such as `md5:...`.
    `remedy` ends the error message.
    """
    url = urls[0]
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with (
            FileLock(directory.with_name(f".{directory.name}.lock")),
            TemporaryDirectory(prefix=".", dir=directory.parent) as temporary_directory,
        ):
            if directory.is_dir() and any(directory.iterdir()):  # a concurrent job downloaded it
                return
            logger.info(f"downloading {directory.name} from {url}")
            content_directory = Path(temporary_directory, "content")
            content_directory.mkdir()
            for url in urls:
                _unpack_file(
                    _fetch_file(url, checksum, Path(temporary_directory, "files")), content_directory
                )
            content_directory.replace(directory)
    except (OSError, ValueError, EOFError, TarError, BadZipFile) as error:  # ValueError: a checksum mismatch
        raise InputError(f"{url}: download failed ({format_exception(error)}); {remedy}") from error


def _fetch_file(url: str, checksum: str | None, directory: Path) -> Path:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=30)
    file_name = PurePosixPath(urlsplit(url).path).name or "download"
    delays = list(RETRY_DELAYS)
    while True:
        try:
            return Path(pooch.retrieve(url, checksum, file_name, directory, downloader=downloader))
        except OSError as error:
            if not delays or not _is_transient(error):
                raise
            logger.info(f"{url}: {format_exception(error)}; retrying")
            time.sleep(delays.pop(0))


def _is_transient(error: OSError) -> bool:
    # The exceptions of `requests` have a `response`, which is None if none arrived. Those for a malformed
    # URL are also ValueErrors.
    if not hasattr(error, "response") or isinstance(error, ValueError):
        return False
    if error.response is None:
        return True
    return error.response.status_code >= 500 or error.response.status_code in TRANSIENT_STATUSES


def _unpack_file(path: Path, output_directory: Path) -> None:
    """Unpack the archive at `path` into `output_directory`, or move any other file there."""
    if path.suffix.lower() == ".zip" or (not path.suffix and is_zipfile(path)):
        shutil.unpack_archive(path, output_directory, "zip")
    elif {".tar", ".tgz"} & {suffix.lower() for suffix in path.suffixes} or is_tarfile(path):
        shutil.unpack_archive(path, output_directory, "tar", filter="data")
    else:
        path.replace(output_directory / path.name)
    path.unlink(missing_ok=True)
