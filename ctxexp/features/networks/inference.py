"""Running a network on images.

On a CPU, each thread decodes a batch and runs the network on it single-threaded. That is faster than
parallelizing each operation, and the result does not depend on the thread count. On a GPU, decoding, the
upload of one batch and the forward pass of the previous one overlap.
"""

import os
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from itertools import batched
from typing import Any

import numpy as np
import timm
import torch

from ctxexp.features.extractor import Extractor
from ctxexp.features.networks.network import Network, average_positions
from ctxexp.io.images import DecodableImage, InMemoryImage
from ctxexp.utils.devices import (
    move_to_device,
    resolve_device,
    resolve_precision,
    retry_on_out_of_memory,
    use_ieee_float32,
    use_one_torch_thread,
)
from ctxexp.utils.parallel import get_thread_count, map_parallel

CPU_BATCH_SIZE = 8
GPU_BATCH_SIZE = 128
CHUNK_SIZE = 16
"""The maximum number of images in one decoding task."""
MIN_IMAGES_FOR_WORKERS = 1000
"""Threads decode fewer images in less time than worker processes need to start."""
MAX_PENDING_BATCHES = 2
OVERLAP_VARIABLE = "CTXEXP_CUDA_OVERLAP"
"""Set to 1, it enables asynchronous copies through pinned memory, which have not been run on a GPU."""


def make_network_extractor(
    network: Network, precision: str, batch_size: int | None, device_name: str
) -> Extractor:
    """Return the extractor that runs `network`. The device `cpu:0` runs the GPU's pipeline on the CPU."""
    device = resolve_device(device_name)
    runner = NetworkRunner(network, resolve_precision(precision, device), device)
    info = {
        "model": network.name,
        "precision": runner.precision,
        "device": device.type,
        "preprocessing": network.preprocessing,
    } | ({"weights": network.weights_hash} if network.weights_hash else {})
    if device.type == "cpu" and device_name != "cpu:0":
        return Extractor(runner.extract_batch, batch_size or CPU_BATCH_SIZE, info)
    pipeline = DevicePipeline(runner, batch_size or GPU_BATCH_SIZE)
    return Extractor(pipeline.extract_batch, pipeline.batch_size, info, pipeline.iter_batches)


class NetworkRunner:
    """A network on its device, with its preprocessing."""

    def __init__(self, network: Network, precision: str, device: Any) -> None:
        self.name, self.preprocessing = network.name, network.preprocessing
        self.precision, self.device = precision, device
        module = network.module.eval().to(memory_format=torch.channels_last)
        self.module = move_to_device(module, device, f"the weights of {self.name}")
        self.transform = timm.data.create_transform(**self.preprocessing, normalize=False)
        self.mean, self.std = (
            255 * torch.tensor(self.preprocessing[key], device=device).view(1, -1, 1, 1)
            for key in ("mean", "std")
        )
        self.min_side = round(2 * max(self.preprocessing["input_size"]) / self.preprocessing["crop_pct"])
        overlaps_copies = device.type == "cuda" and os.environ.get(OVERLAP_VARIABLE) == "1"
        self.upload_stream = torch.cuda.Stream(device) if overlaps_copies else None
        self.run_network = retry_on_out_of_memory(self._run_forward)

    def decode_images(self, images: Sequence[DecodableImage]) -> np.ndarray:
        """Return the resized and cropped `images`, as uint8 [image_count, height, width, 3]."""
        tensors = [self.transform(image.load(self.min_side)) for image in images]
        return np.stack([tensor.numpy().transpose(1, 2, 0) for tensor in tensors])

    def extract_batch(self, images: Sequence[DecodableImage]) -> np.ndarray:
        """Return the features of `images`, computed on the calling thread."""
        with use_one_torch_thread():
            return self.run_network(torch.from_numpy(self.decode_images(images))).numpy()

    def _run_forward(self, pixels: Any) -> Any:
        is_reduced = self.precision != "float32"
        dtype = getattr(torch, self.precision) if is_reduced else None
        with (
            torch.inference_mode(),
            torch.autocast(self.device.type, dtype, is_reduced),
            nullcontext() if is_reduced else use_ieee_float32(self.device.type),
        ):
            inputs = (self._upload_pixels(pixels).permute(0, 3, 1, 2) - self.mean) / self.std
            outputs = self.module(inputs.contiguous(memory_format=torch.channels_last))
            return average_positions(outputs, self.name).float()

    def _upload_pixels(self, pixels: Any) -> Any:
        if self.upload_stream is None:
            return pixels.to(self.device)
        compute_stream = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self.upload_stream):
            uploaded = pixels.to(self.device, non_blocking=True)
        compute_stream.wait_stream(self.upload_stream)
        uploaded.record_stream(compute_stream)
        return uploaded


class DevicePipeline:
    """Keeps a device supplied with batches. One thread drives it, since CUDA's workspaces are per thread."""

    def __init__(self, runner: NetworkRunner, batch_size: int) -> None:
        self.runner, self.batch_size = runner, batch_size
        self.overlaps_copies = runner.upload_stream is not None
        self.device_thread = ThreadPoolExecutor(1)

    def extract_batch(self, images: Sequence[DecodableImage]) -> np.ndarray:
        """Return the features of `images`."""
        return np.concatenate(list(self.iter_batches(images)))

    def iter_batches(self, images: Sequence[DecodableImage]) -> Iterator[np.ndarray]:
        """Yield the features of `images` in order, `batch_size` rows at a time."""
        batches = [
            list(batched(batch, CHUNK_SIZE, strict=False))
            for batch in batched(images, self.batch_size, strict=False)
        ]
        pending: deque[Future[tuple[Any, Any]]] = deque()
        with closing(self._iter_decoded([chunk for batch in batches for chunk in batch], images)) as decoded:
            for batch in batches:
                pixels = self._concatenate_chunks([next(decoded) for _ in batch])
                pending.append(self.device_thread.submit(self._launch_batch, pixels))
                if len(pending) > MAX_PENDING_BATCHES:
                    yield _wait_for_features(pending.popleft())
        yield from map(_wait_for_features, pending)

    def _iter_decoded(
        self, chunks: Sequence[Sequence[DecodableImage]], images: Sequence[DecodableImage]
    ) -> Generator[np.ndarray]:
        with ExitStack() as stack:
            decode_chunk: Any = self.runner.decode_images
            if len(images) >= MIN_IMAGES_FOR_WORKERS and not any(
                isinstance(image, InMemoryImage) for image in images
            ):
                from ctxexp.features.networks import decoding, resizing  # these import Numba

                crop = resizing.CenterCrop.from_preprocessing(self.runner.preprocessing)
                if crop and decoding.supports_worker_processes():
                    pool = decoding.start_decoder_pool(
                        get_thread_count(), crop, self.runner.min_side, decode_chunk
                    )
                    decode_chunk = stack.enter_context(pool)
            yield from map_parallel(decode_chunk, chunks)

    def _concatenate_chunks(self, chunks: Sequence[np.ndarray]) -> Any:
        shape = (sum(map(len, chunks)), *chunks[0].shape[1:])
        pixels = torch.empty(shape, dtype=torch.uint8, pin_memory=self.overlaps_copies)
        np.concatenate(chunks, out=pixels.numpy())
        return pixels

    def _launch_batch(self, pixels: Any) -> tuple[Any, Any]:
        """Enqueue a batch. Return its features on the host, and the CUDA event after which they are valid."""
        features = self.runner.run_network(pixels).to("cpu", non_blocking=self.overlaps_copies)
        if not self.overlaps_copies:
            return features, None
        return features, torch.cuda.current_stream(self.runner.device).record_event(
            torch.cuda.Event(blocking=True)
        )


def _wait_for_features(launch: Future[tuple[Any, Any]]) -> np.ndarray:
    features, event = launch.result()
    if event is not None:
        event.synchronize()
    return features.numpy().copy()  # releases the pinned buffer
