"""Image decoding in worker processes, which feeds a GPU without competing for the caller's GIL.

The workers are plain subprocesses: they import neither torch nor the caller's `__main__`. Each receives
pickled requests on a socket, and replies with raw pixels.
"""

import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue

import numpy as np

from ctxexp.features.networks.resizing import CenterCrop
from ctxexp.io.images import DecodableImage

ChunkDecoder = Callable[[Sequence[DecodableImage]], np.ndarray]
"""Maps images to uint8 [image_count, height, width, 3]."""

WORKER_COMMAND = (
    f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as worker; worker.serve_requests()"
)
WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would otherwise return each image's buffers to the system, and page them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


def supports_worker_processes() -> bool:
    """Return whether a Python subprocess can be started with a socket as its standard input."""
    return os.name == "posix" and bool(sys.executable) and not getattr(sys, "frozen", False)


@contextmanager
def start_decoder_pool(
    worker_count: int, crop: CenterCrop, min_side: int, decode_locally: ChunkDecoder
) -> Iterator[ChunkDecoder]:
    """Yield a decoder that `worker_count` threads can call at once.

    A worker exits on any failure. Its chunks then go to `decode_locally`, which must return the same pixels,
    so a damaged file raises the same error as without workers.
    """
    idle_connections: SimpleQueue[socket.socket] = SimpleQueue()

    def decode_chunk(images: Sequence[DecodableImage]) -> np.ndarray:
        pixels = np.empty((len(images), crop.side, crop.side, 3), np.uint8)
        connection = idle_connections.get()
        try:
            connection.sendall(pickle.dumps((crop, min_side, images)))
            remaining = pixels.data.cast("B")
            while remaining and (byte_count := connection.recv_into(remaining, 0, socket.MSG_WAITALL)):
                remaining = remaining[byte_count:]
            if not remaining:
                return pixels
        except OSError:
            pass
        finally:
            idle_connections.put(connection)
        return decode_locally(images)

    with ExitStack() as stack:
        for _ in range(worker_count):
            idle_connections.put(stack.enter_context(_start_worker()))
        yield decode_chunk


@contextmanager
def _start_worker() -> Iterator[socket.socket]:
    connection, worker_connection = socket.socketpair()
    connection.settimeout(None)
    with connection:
        with worker_connection:
            worker_connection.settimeout(None)
            process = subprocess.Popen(
                [sys.executable, "-c", WORKER_COMMAND, *map(str, sys.path)],
                stdin=worker_connection.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | WORKER_ENVIRONMENT,
            )
        try:
            yield connection
        finally:
            process.kill()
            process.wait()


def serve_requests() -> None:
    """Run a worker: answer the requests on standard input, which is a socket, until it closes."""
    with socket.socket(fileno=0) as connection, connection.makefile("rb") as requests:
        while requests.peek(1):
            crop, min_side, images = pickle.load(requests)
            pixels = np.empty((len(images), crop.side, crop.side, 3), np.uint8)
            for image, output in zip(images, pixels, strict=True):
                crop.crop_image(image.load(min_side), output)
            connection.sendall(pixels.data)
