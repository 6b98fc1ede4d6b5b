import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image
from support import SHARED, needs_shared

from ctxexp.datasets.benchmarks import load_benchmark
from ctxexp.errors import InputError


@pytest.fixture
def server(tmp_path):
    """A local web server: its directory and its address."""
    directory = tmp_path / "served"
    directory.mkdir()
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)
    ) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield directory, f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def write_flowers_archive(directory, image_count=1360):
    with tarfile.open(directory / "flowers.tgz", "w:gz") as archive:
        for name in ["files.txt", *(f"image_{number:04d}.jpg" for number in range(1, image_count + 1))]:
            archive.addfile(tarfile.TarInfo(f"jpg/{name}"), io.BytesIO())
    return "md5:" + hashlib.md5((directory / "flowers.tgz").read_bytes()).hexdigest()


def test_benchmark_is_downloaded_once(server, tmp_path):
    directory, address = server
    source = {
        "name": "flowers",
        "url": f"{address}/flowers.tgz",
        "checksum": write_flowers_archive(directory),
    }
    dataset = load_benchmark(tmp_path / "data", **source)
    assert dataset.names[80] == "jpg/image_0081.jpg" and dataset.ground_truth.labels[79:81].tolist() == [
        "00",
        "01",
    ]
    (directory / "flowers.tgz").unlink()
    assert load_benchmark(tmp_path / "data", **source).names == dataset.names


@pytest.mark.parametrize(("file", "cause"), [("flowers.tgz", "does not match"), ("gone.tgz", "404")])
def test_failed_download_states_remedy_and_leaves_nothing(server, tmp_path, file, cause):
    directory, address = server
    write_flowers_archive(directory)
    with pytest.raises(InputError, match=f"{cause}.*put image_0001.jpg to image_1360.jpg in .*data/flowers"):
        load_benchmark(tmp_path / "data", name="flowers", url=f"{address}/{file}", checksum="md5:" + "0" * 32)
    assert not any(path.is_dir() for path in (tmp_path / "data").iterdir())


def test_wrong_image_count_is_rejected(server, tmp_path):
    directory, address = server
    write_flowers_archive(directory, 1359)
    with pytest.raises(InputError, match=r"found 1,359 images.*has 1,360"):
        load_benchmark(tmp_path / "data", name="flowers", url=f"{address}/flowers.tgz")


def test_brodatz_is_downloaded_as_files_and_tiled(server, tmp_path):
    directory, address = server
    for number in range(1, 113):
        Image.fromarray(np.arange(64, dtype=np.uint8).reshape(8, 8) + number).save(
            directory / f"D{number}.gif"
        )
    dataset = load_benchmark(tmp_path / "data", name="brodatz", url=address + "/D{}.gif")
    assert len(dataset.names) == 1776 and "D014" not in dataset.ground_truth.labels
    assert np.asarray(dataset.images[5].load())[..., 0].tolist() == [[19, 20], [27, 28]]


@pytest.mark.parametrize("name", ["{number}.jpg", "any/{label}_{number}.JPG"])
def test_corel5k_accepts_both_naming_schemes(tmp_path, name):
    with pytest.raises(InputError, match=r"cannot be downloaded; put .* 1\.jpg to 5000\.jpg in"):
        load_benchmark(tmp_path, name="corel5k")
    (tmp_path / "corel5k/any").mkdir(parents=True)
    for number in range(1, 5020):
        (tmp_path / "corel5k" / name.format(number=number, label=(number - 1) // 100)).touch()
    dataset = load_benchmark(tmp_path, name="corel5k")
    assert (
        dataset.ground_truth.labels.astype(int) == np.arange(5000) // 100
    ).all() and "101." in dataset.names[100]


@needs_shared
@pytest.mark.parametrize(
    ("name", "class_count", "class_size"),
    [("flowers", 17, 80), ("mpeg7", 70, 20), ("soccer", 7, 40), ("brodatz", 111, 16)],
)
def test_real_benchmarks_have_expected_classes(name, class_count, class_size):
    labels = load_benchmark(SHARED / "data", name=name).ground_truth.labels
    assert np.unique_counts(labels).counts.tolist() == [class_size] * class_count
