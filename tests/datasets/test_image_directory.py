import json
import os

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from ctxexp.datasets.image_directory import load_image_directory
from ctxexp.errors import InputError
from ctxexp.io import images
from ctxexp.io.images import ImageSource
from ctxexp.utils.cache import Cache
from ctxexp.utils.progress import logger

RAMP = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (32, 1))


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(files="", **keys):
        for name in files.split():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(RAMP).save(name, "PNG")
        return load_image_directory(Cache(tmp_path / "cache"), **{"path": "p"} | keys)

    return load


@pytest.fixture
def messages(monkeypatch):
    """The messages that the loader logs."""
    messages = []
    monkeypatch.setattr(logger, "info", messages.append)
    return messages


def format_labels(dataset):
    return dataset.ground_truth and " ".join(dataset.ground_truth.labels)


@pytest.mark.parametrize(
    ("files", "rule", "expected"),
    [
        ("p/a/1.png p/b/1.png", "auto", "a b"),
        ("p/1.png p/2.png", "auto", None),
        ("p/only/1.png p/only/2.png", "auto", None),
        ("p/a/1.png p/b/1.png p/loose.png", "auto", None),
        ("p/images/a/1.png p/images/b/1.png", "auto", "a b"),
        ("p/test/a/1.png p/train/a/1.png p/train/b/1.png", "auto", "a a b"),
        ("p/test/a/1.png p/train/a/1.png", "top", "test train"),
        ("p/a/1.png p/a/x/1.png p/b/y/z/1.png", "auto", "a a b"),
        ("p/a/1.png p/a/x/1.png p/b/y/z/1.png", "parent", "a x z"),
        ("p/a/1.png p/b/1.png", "none", None),
        ("p/-1_c1s1_0.jpg p/0000_c1s1_0.jpg p/0002_c3s1_0.jpg", "reid", "0 2"),
        ("p/bounding_box_test/1.png p/bounding_box_train/1.png p/query/1.png", "auto", None),
        ("p/train2017/a/1.png p/val2017/b/1.png", "auto", "a b"),
        ("p/freight_train/1.png p/steam_train/1.png", "auto", "freight_train steam_train"),
        ("p/boat/1.png p/train/1.png", "auto", "boat train"),
    ],
)
def test_labels_are_derived_from_paths(files, rule, expected, load):
    assert format_labels(load(files, labels_from=rule)) == expected


def test_label_file_overrides_subdirectories(load, tmp_path):
    (tmp_path / "y.csv").write_text("file,label,camera\np\\b\\1.png,y,2\np\\a\\1.png,x,1\n")
    dataset = load("p/a/1.png p/b/1.png", labels="y.csv")
    assert format_labels(dataset) == "x y" and dataset.ground_truth.cameras.tolist() == ["1", "2"]


def test_queries_are_separate_from_gallery(load):
    dataset = load("p/a/1.png p/b/1.png p/probes/b/1.png", queries="p/probes")
    assert dataset.names == ["a/1.png", "b/1.png", "query/b/1.png"]
    assert (dataset.query_count, format_labels(dataset)) == (1, "a b b")
    single_query = load("one.png", queries="one.png")
    assert single_query.names[-1] == "one.png" and single_query.ground_truth is None


def test_earlier_runs_are_ignored(load, tmp_path):
    load("p/1.png p/2.png p/outputs/first/figure.png")
    for name in ("run.json", "rankings.npy"):
        (tmp_path / "p/outputs/first" / name).touch()
    assert load().names == ["1.png", "2.png"]


def test_images_are_identified_by_content(load, tmp_path, messages):
    load("p/a.png p/no-extension p/b.download")
    (tmp_path / "p/notes.txt").write_text("P1 is the first patient")
    (tmp_path / "p/features.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    (tmp_path / "p/loop").symlink_to(tmp_path / "p")
    os.mkfifo("p/pipe.png")
    dataset = load()
    assert dataset.names == ["a.png", "b.download", "no-extension"]
    assert dataset.warnings == ["Ignored 2 files in p that are not images."]
    assert "features.h5, notes.txt" in messages[-1]


@pytest.mark.parametrize(
    ("path", "message"), [("absent", "No such file"), ("empty", "no images"), ("p", "1 item")]
)
def test_directory_without_two_images_is_rejected(path, message, load, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=message):
        load("p/1.png", path=path)


@pytest.mark.parametrize(
    "lines", ["x\ny\nz\nz\n", "a.png,x\nd.png,z\n", "d.png:z\nb.png:y\nc.png:y\na.png:x\n"]
)
def test_skipped_images_drop_labels_and_are_checked_once(lines, load, tmp_path, monkeypatch, messages):
    load("p/a.png p/d.png")
    (tmp_path / "p/b.png").touch()
    (tmp_path / "p/c.png").symlink_to("gone")
    (tmp_path / "y.txt").write_text(lines)
    for _ in range(2):
        dataset = load(labels="y.txt", skip_unreadable=True)
        assert dataset.names == ["a.png", "d.png"] and format_labels(dataset) == "x z"
        assert dataset.warnings[0] == "Skipped 2 unreadable images in p." and "b.png, c.png" in messages[-1]
        monkeypatch.setattr(ImageSource, "load", None)
    with pytest.raises(InputError, match=r"c\.png.*skip_unreadable"):
        images.hash_images(load().images)


@pytest.mark.parametrize(
    ("image", "kind"),
    [
        (Image.fromarray(RAMP.astype(np.uint16) * 257), "TIFF"),
        (Image.fromarray((RAMP.astype(np.uint16) * 257).astype(">u2")), "TIFF"),
        (Image.fromarray(RAMP.astype(np.uint16) * 257), "PPM"),
        (Image.fromarray(RAMP / np.float32(255)), "TIFF"),
        (Image.fromarray(RAMP).convert("CMYK"), "JPEG"),
        (Image.fromarray(RAMP).convert("LA"), "PNG"),
        (Image.fromarray(RAMP).convert("P"), "BMP"),
        (Image.merge("LA", [Image.new("L", (32, 32)), Image.fromarray(255 - RAMP)]), "PNG"),
    ],
)
def test_image_modes_give_equal_pixels(image, kind, tmp_path):
    image.save(tmp_path / "image", kind)
    pixels = np.asarray(ImageSource(str(tmp_path / "image")).load(), dtype=int)
    assert np.abs(pixels - RAMP[..., None]).max() <= 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "TIFF", "WEBP", "BMP", "ICO", "QOI"])
@pytest.mark.filterwarnings("ignore")
def test_damaged_image_decodes_or_is_named(kind, tmp_path):
    path, rng = tmp_path / "image", np.random.default_rng(0)
    Image.fromarray(RAMP).convert("RGB").save(path, kind)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match="image: not a readable image"):
        ImageSource(str(path)).load()
    for offset in rng.integers(40, len(content), 10):
        path.write_bytes(content[:offset] + b"\0" + content[offset + 1 :])
        try:
            assert ImageSource(str(path)).load().mode == "RGB"
        except InputError as error:
            assert str(error).startswith(str(path))


def test_damaged_exif_is_ignored(tmp_path):
    Image.fromarray(RAMP).save(tmp_path / "a.png", exif=b"Exif\0\0not a TIFF header")
    assert ImageSource(str(tmp_path / "a.png")).load().size == (32, 32)


def test_oversized_image_is_rejected_before_decoding(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 16000 16000 255\n")
    with pytest.raises(InputError, match="limit of 250,000,000 pixels"):
        ImageSource(str(tmp_path / "huge.pgm")).load()


def test_partly_split_directories_are_ambiguous(load):
    with pytest.raises(InputError, match="labels_from"):
        load("p/train/1.png p/test/1.png p/extra/1.png")


def test_positional_labels_are_rejected_if_numeric_order_differs(load, tmp_path):
    (tmp_path / "y.txt").write_text("a\nb\nb\n")
    with pytest.raises(InputError, match=r"y\.txt: cannot be matched .*10 before or after 2"):
        load("p/1.png p/2.png p/10.png", labels="y.txt")
    assert format_labels(load("q/01.png q/02.png q/10.png", path="q", labels="y.txt")) == "a b b"


def test_metadata_jsonl_is_joined_by_name(load, tmp_path):
    records = [
        {"file_name": f"{number}.png", "label": label} for number, label in ((1, "a"), (2, "b"), (10, "c"))
    ]
    (tmp_path / "metadata.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert format_labels(load("p/1.png p/2.png p/10.png", labels="metadata.jsonl")) == "a c b"


@pytest.mark.parametrize("queries", [None, "p", "q"])
def test_imlist_defines_gallery_and_bbx_crops_queries(queries, load, tmp_path):
    judgements = {
        "imlist": ["c", "a", "b"],
        "qimlist": ["z", "y"],
        "gnd": [{"easy": [0], "bbx": [1.2, 2.0, 20.6, 30.0]}, {"hard": [1, 2], "bbx": [90, 90, 122, 122]}],
    }
    (tmp_path / "gnd.json").write_text(json.dumps(judgements))
    dataset = load(
        "p/a.png p/b.png p/c.png p/y.png p/z.png q/y.png q/z.png", queries=queries, judgements="gnd.json"
    )
    assert dataset.names == ["a.png", "b.png", "c.png", "z.png", "y.png"] and dataset.query_count == 2
    assert [image.box for image in dataset.images[3:]] == [(1, 2, 21, 30), None]  # y is already cropped
    assert dataset.ground_truth.judgements[0]["easy"].tolist() == [2]
    judgements["gnd"][0]["bbx"] = [0, 0, 500, 400]
    (tmp_path / "gnd.json").write_text(json.dumps(judgements))
    with pytest.raises(InputError, match=r"bbx .* is outside"):
        load(queries=queries, judgements="gnd.json")


def test_query_is_gallery_item_only_if_content_is_equal(load, tmp_path):
    load("p/a/1.png p/b/1.png q/a/1.png q/b/copy.png")
    Image.fromarray(RAMP.T).save("p/a/1.png")
    Image.fromarray(RAMP[::2]).save("q/a/1.png")
    assert load(queries="q").ground_truth.query_gallery_ids.tolist() == [-1, 1]
    assert load(queries="p").ground_truth.query_gallery_ids.tolist() == [0, 1]


@pytest.mark.parametrize("paths", [["a.png", "b.png"], [None, None]])
def test_parquet_image_column_is_loaded(paths, load, tmp_path):
    cells = []
    for path, pixels in zip(paths, (RAMP, RAMP.T), strict=True):
        Image.fromarray(pixels).save("image.png")
        cells.append({"bytes": (tmp_path / "image.png").read_bytes(), "path": path})
    (tmp_path / "p").mkdir()
    pd.DataFrame({"image": cells, "label": [3, 4]}).to_parquet("p/train-00000-of-00001.parquet")
    dataset = load()
    assert dataset.names == (paths if paths[0] else ["0", "1"]) and format_labels(dataset) == "3 4"
    np.testing.assert_array_equal(np.asarray(dataset.images[1].load())[..., 0], RAMP.T)
    assert images.hash_images(load().images) == images.hash_images(dataset.images)
