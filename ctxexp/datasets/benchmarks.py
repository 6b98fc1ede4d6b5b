"""The benchmark collections: their layouts, and how their file names give their classes."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ctxexp.datasets import Dataset
from ctxexp.datasets.download import download
from ctxexp.datasets.walk import list_visible_files
from ctxexp.errors import InputError
from ctxexp.evaluation.ground_truth import GroundTruth
from ctxexp.io.images import DIGITS, ImageSource

IMAGE_SUFFIX = r"\.(?:jpe?g|png|gif|bmp|tiff?|ppm|pgm)"

type SortKey = tuple[str, int | str]
"""An image's class, and its position within the class."""


@dataclass(frozen=True)
class Benchmark:
    file_count: int
    class_count: int
    pattern: str
    """Matches the end of an image's lowercase path. Other files are not part of the set."""
    get_sort_key: Callable[[re.Match[str]], SortKey | None]
    """Returns None to exclude the image."""
    layout: str
    """The expected contents of the directory, for errors."""
    tiles_per_side: int = 1


def _make_numbered_key(class_size: int, last_number: int) -> Callable[[re.Match[str]], SortKey | None]:
    def get_sort_key(match: re.Match[str]) -> SortKey | None:
        number = int(match[1])
        return (f"{(number - 1) // class_size:02d}", number) if 1 <= number <= last_number else None

    return get_sort_key


BENCHMARKS = {
    "flowers": Benchmark(
        1360,
        17,
        rf"image_(\d{{4}}){IMAGE_SUFFIX}",
        _make_numbered_key(80, 1360),
        "image_0001.jpg to image_1360.jpg",
    ),
    "corel5k": Benchmark(
        5000,
        50,
        rf"(?:\d+_)?(\d+){IMAGE_SUFFIX}",
        _make_numbered_key(100, 5000),
        "Corel-5k's images, as 1.jpg to 5000.jpg",
    ),
    "dogs": Benchmark(
        20580,
        120,
        rf"(n\d{{8}}-[^/]+)/([^/]+){IMAGE_SUFFIX}",
        lambda match: (match[1], match[2]),
        "a directory per breed, such as n02085620-Chihuahua",
    ),
    "mpeg7": Benchmark(
        1400,
        70,
        rf"([^/]+)-(\d+){IMAGE_SUFFIX}",
        lambda match: (match[1], int(match[2])),
        "the shapes of MPEG-7 CE-1 part B, such as apple-1.gif",
    ),
    "soccer": Benchmark(
        280,
        7,
        rf"([^/]+)/([^/]+){IMAGE_SUFFIX}",
        lambda match: (match[1], match[2]),
        "a directory per team, from lear.inrialpes.fr/people/vandeweijer/data.html",
    ),
    "brodatz": Benchmark(
        111,
        111,
        rf"d(\d+){IMAGE_SUFFIX}",
        lambda match: (f"D{int(match[1]):03d}", 0) if int(match[1]) != 14 else None,
        "D1.gif to D112.gif",
        tiles_per_side=4,
    ),
}


def load_benchmark(
    data_dir: Path, *, name: str, url: str | None = None, checksum: str | None = None
) -> Dataset:
    """Load the collection in `data_dir/name`, at any depth. If it is absent, download it from `url`."""
    benchmark, directory = BENCHMARKS[name], data_dir / name
    remedy = f"put {benchmark.layout} in {directory}, or set data_dir"
    if not directory.is_dir() or not any(directory.iterdir()):
        if not url:
            raise InputError(f"dataset={name} is not in {data_dir} and cannot be downloaded; {remedy}")
        urls = [url.format(number) for number in range(1, 113) if number != 14] if "{}" in url else [url]
        download(urls, checksum, directory, remedy)

    directory = directory.resolve()
    files = sorted(_match_files(benchmark, list_visible_files(directory)))
    distinct_count, class_count = len({key for key, _ in files}), len({label for (label, _), _ in files})
    if (len(files), distinct_count, class_count) != (
        benchmark.file_count,
        benchmark.file_count,
        benchmark.class_count,
    ):
        raise InputError(
            f"{directory}: found {len(files):,} images ({distinct_count:,} distinct) in {class_count} "
            f"classes, but {name} has {benchmark.file_count:,} in {benchmark.class_count}; {remedy}"
        )
    items = [
        (file + suffix, label, image)
        for (label, _), file in files
        for suffix, image in _split_into_tiles(f"{directory}/{file}", benchmark.tiles_per_side)
    ]
    names, labels, images = zip(*items, strict=True)
    summary = (
        f"{len(names):,} items (images: {name}; names: paths; labels: {class_count} classes, from the paths)"
    )
    return Dataset(
        names, GroundTruth(np.array(labels)), images, warnings=_check_copy(name, images), summary=summary
    )


def _match_files(benchmark: Benchmark, files: Iterable[str]) -> Iterator[tuple[SortKey, str]]:
    pattern = re.compile(rf"(?:^|/){benchmark.pattern}$")
    for file in files:
        if (match := pattern.search(file.lower())) and (key := benchmark.get_sort_key(match)):
            yield key, file


def _split_into_tiles(path: str, tiles_per_side: int) -> list[tuple[str, ImageSource]]:
    """Return the name suffix and the source of each tile."""
    if tiles_per_side == 1:
        return [("", ImageSource(path))]
    width, height = (length // tiles_per_side for length in ImageSource(path).read_size())
    return [
        (
            f"#{row * tiles_per_side + column + 1}",
            ImageSource(path, (column * width, row * height, (column + 1) * width, (row + 1) * height)),
        )
        for row in range(tiles_per_side)
        for column in range(tiles_per_side)
    ]


def _check_copy(name: str, images: Sequence[ImageSource]) -> list[str]:
    """Return a warning for a resized copy of Dogs, which scores differently from the original."""
    if name != "dogs" or len(sizes := {image.read_size() for image in images[::1000]}) > 1:
        return []
    width, height = sizes.pop()
    return [f"This copy of Dogs is resized to {width}×{height}; the original photographs vary in size."]


def load_digit_images() -> Dataset:
    """Load the 1,797 handwritten digits that scikit-learn includes."""
    from sklearn.datasets import load_digits

    labels = load_digits().target.astype(str)
    names = [f"digit-{index:04d}" for index in range(len(labels))]
    images = [ImageSource(DIGITS, (0, 8 * index, 8, 8 * index + 8)) for index in range(len(labels))]
    summary = f"{len(names):,} items (images and labels: scikit-learn's digits)"
    return Dataset(names, GroundTruth(labels), images, summary=summary)
