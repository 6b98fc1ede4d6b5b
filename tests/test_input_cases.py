"""Inputs that break similar tools, each from its files to a run directory."""

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse
from scipy.spatial.distance import cdist
from support import assert_valid_lists, make_blobs

from ctxexp import features, measure, rank
from ctxexp.errors import InputError
from ctxexp.io.csv_writer import unescape_cell
from ctxexp.rerank import cprr
from ctxexp.runs import Run

PHOTOS = ("dataset=folder", "dataset.path=p", "feature=pixels", "export=[features]")
VECTORS = ("dataset=embeddings", "dataset.path=x.npy")
LABELED = (*VECTORS, "dataset.labels=y.npy")
QUERIES = ("dataset.queries=q.npy", "dataset.query_labels=qy.npy")


@pytest.fixture
def run_experiment(run_cli):
    def run_experiment(*overrides, out="out"):
        run_cli("rerank=none", *overrides, f"out={out}")
        return Run.open(Path(out))

    return run_experiment


@pytest.fixture
def get_error_message(run_cli):
    def get_error_message(*overrides):
        output = run_cli(*overrides, "out=refused", status=1)
        assert "Traceback" not in output.err and not Path("refused/rankings.npy").exists()
        return output.err.splitlines()[-1]

    return get_error_message


def make_photo(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize((64, 48), Image.Resampling.BICUBIC)


def save_image(image, path, kind=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, kind, **options)


def save_photos(image_count=6):
    for index in range(image_count):
        save_image(make_photo(index), f"p/{'cat' if index % 2 else 'dog'}/{index}.jpg")


def save_arrays(**arrays):
    for name, array in arrays.items():
        np.save(name, array)


def load_lists(run):
    return np.load(run.directory / "rankings.npy")


def read_output(run, name="table.md"):
    return (run.directory / name).read_text(encoding="utf-8")


def load_vectors(run):
    return dict(
        zip(
            read_output(run, "names.txt").splitlines(),
            np.load(run.directory / "export/features.npy"),
            strict=True,
        )
    )


def load_labels(run):
    return np.load(run.directory / "details.npz")["labels"].tolist()


def read_measure(run, name, stage="rerank"):
    return pd.read_csv(run.directory / "metrics.csv").set_index(["stage", "measure"]).value[stage, name]


@pytest.mark.parametrize(
    ("tag", "transposition"), [(6, "ROTATE_90"), (8, "ROTATE_270"), (2, "FLIP_LEFT_RIGHT")]
)
def test_exif_orientation_is_applied(tag, transposition, run_experiment):
    save_photos()
    exif = Image.Exif()
    exif[0x0112] = tag
    save_image(make_photo(1).transpose(Image.Transpose[transposition]), "p/cat/1b.jpg", exif=exif)
    result = run_experiment(*PHOTOS)
    assert load_lists(result)[:2, :2].tolist() == [[0, 1], [1, 0]]
    assert np.abs(load_vectors(result)["cat/1.jpg"] - load_vectors(result)["cat/1b.jpg"]).mean() < 3


def test_16_bit_image_equals_8_bit_image(run_experiment):
    gray = np.asarray(make_photo(0).convert("L"))
    save_image(Image.fromarray(gray), "p/8.png")
    save_image(Image.fromarray(gray.astype(np.uint16) * 257), "p/16.png")
    actual = load_vectors(run_experiment(*PHOTOS))
    np.testing.assert_array_equal(actual["8.png"], actual["16.png"])
    assert actual["16.png"].std() > 10


def test_images_are_decoded_by_content(run_experiment):
    kinds = {"a.jpg": "GIF", "b.jpg": "PNG", "c.JPG": "JPEG", "d.webp": "WEBP", "e.tiff": "TIFF"}
    for name, kind in kinds.items():
        frames = {"save_all": True, "append_images": [make_photo(1)]} if kind in ("GIF", "TIFF") else {}
        save_image(make_photo(0), f"p/{name}", kind, **frames)
    actual = load_vectors(run_experiment(*PHOTOS))
    assert list(actual) == list(kinds)
    assert all(np.abs(row - actual["b.jpg"]).mean() < 6 for row in actual.values())


def test_truncated_jpeg_fails_or_is_skipped_with_label(run_experiment, get_error_message, monkeypatch):
    monkeypatch.setenv("CTXEXP_THREADS", "2")
    save_photos()
    truncated = Path("p/cat/3.jpg")
    truncated.write_bytes(truncated.read_bytes()[: truncated.stat().st_size * 3 // 4])
    message = get_error_message(*PHOTOS)
    assert "cat/3.jpg" in message and "dataset.skip_unreadable=true" in message
    result = run_experiment(*PHOTOS, "dataset.skip_unreadable=true")
    assert load_labels(result) == ["cat"] * 2 + ["dog"] * 3 and "cat/3.jpg" not in load_vectors(result)
    assert "Skipped 1 unreadable" in read_output(result) and "cat/3.jpg" not in read_output(result)


def test_system_files_are_ignored(run_experiment):
    save_photos()
    clean = run_experiment(*PHOTOS, out="clean")
    for path in (".ipynb_checkpoints/a.jpg", "cat/.ipynb_checkpoints/a.jpg", "__MACOSX/cat/a.jpg"):
        save_image(make_photo(9), f"p/{path}")
    for path in ("cat/._a.jpg", ".DS_Store", "dog/Thumbs.db"):
        Path("p", path).write_bytes(b"\0\5\26\7")
    result = run_experiment(*PHOTOS)
    for name in ("names.txt", "metrics.csv", "neighbors.csv"):
        assert read_output(result, name) == read_output(clean, name)


def test_labels_are_opaque_and_ids_are_zero_based(run_experiment, get_error_message):
    x, y = make_blobs((10,) * 3)
    scores = set()
    for labels in (y, y + 1, y * 1e9 - 5, np.array(["NA", "None", "é"])[y]):
        save_arrays(x=x, y=labels)
        scores.add(round(read_measure(run_experiment(*LABELED), "MAP"), 9))
    assert len(scores) == 1
    np.savetxt("rk.txt", rank(x) + 1, "%d")
    message = get_error_message("dataset=rankings", "dataset.path=rk.txt")
    assert "id 30" in message and "1-based" in message


@pytest.mark.parametrize(("model", "width"), [("resnet18", 512), ("test_vit", 64)])
def test_timm_gives_pooled_features(model, width, run_experiment):
    import timm
    import torch

    save_photos(3)
    torch.save(timm.create_model(model).state_dict(), "weights.pt")
    result = run_experiment(
        *PHOTOS, "feature=timm", f"feature.model={model}", "feature.checkpoint=weights.pt"
    )
    assert load_vectors(result)["cat/1.jpg"].shape == (width,)


def test_weight_tags_are_cached_separately_and_reported(run_experiment, monkeypatch):
    import timm

    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, **keys: create(name, **keys | {"pretrained": False})
    )
    save_photos(3)
    actual = []
    for tag in ("a1_in1k", "a2_in1k"):
        result = run_experiment(
            *PHOTOS, "feature=timm", f"feature.model=resnet18.{tag}", "feature.size=32", "cache_dir=c"
        )
        assert f"resnet18.{tag}" in result.record["feature"] and tag in read_output(result).replace("\\", "")
        actual.append(load_vectors(result)["cat/1.jpg"])
    assert len(list(Path("c/shards").glob("*.npy"))) == 2 and not np.array_equal(*actual)


def test_replaced_input_is_not_served_from_cache(run_experiment):
    save_photos()
    run_experiment(*PHOTOS)
    Path("p/cat/1.jpg").write_bytes(Path("p/dog/4.jpg").read_bytes())
    assert load_lists(run_experiment(*PHOTOS))[0, :2].tolist() == [0, 5]

    for seed in (0, 1):
        save_arrays(x=make_blobs(seed=seed)[0])
        os.utime("x.npy", ns=(seed, seed))
        np.testing.assert_array_equal(load_lists(run_experiment(*VECTORS)), rank(np.load("x.npy")))


def test_duplicates_are_first_in_their_lists(run_experiment):
    x = make_blobs((50,) * 4)[0]
    x[100:130] = x[100]
    save_arrays(x=x)
    actual = load_lists(run_experiment(*VECTORS, "rerank=cprr"))
    assert_valid_lists(actual, (200, 200))
    assert (np.sort(actual[100:130, :20]) // 100 == 1).all()


@pytest.mark.parametrize("method", ["auto", "rfe"])
def test_thread_count_does_not_change_lists(method, run_experiment, monkeypatch):
    save_arrays(x=make_blobs((60,) * 10)[0].round())
    actual = []
    for thread_count in ("1", "2"):
        monkeypatch.setenv("CTXEXP_THREADS", thread_count)
        actual.append(
            load_lists(
                run_experiment(
                    *VECTORS, f"rerank={method}", "ranking.depth=100", f"cache_dir=cache{thread_count}"
                )
            )
        )
    np.testing.assert_array_equal(*actual)


@pytest.mark.parametrize(
    ("invalid_value", "metric"), [(0, "cosine"), (np.nan, "euclidean"), (np.inf, "cosine")]
)
def test_invalid_rows_are_named(invalid_value, metric, get_error_message):
    x = make_blobs()[0]
    x[[3, 17]] = invalid_value
    frame = pd.DataFrame(x, [f"item{index}" for index in range(len(x))])
    frame.to_csv("x.csv", na_rep="nan")
    assert "item3, item17" in get_error_message(
        "dataset=embeddings", "dataset.path=x.csv", f"ranking.metric={metric}"
    )
    with pytest.raises(InputError, match=r"3, (item)?17"):
        rank(frame, metric=metric)


def test_default_k_is_capped_and_explicit_k_is_rejected(run_experiment, get_error_message):
    save_arrays(x=make_blobs((4,) * 3)[0])
    result = run_experiment(*VECTORS, "rerank=cprr", "ranking.depth=400")
    assert_valid_lists(load_lists(result), (12, 12))
    assert "capped from 400 to 12" in read_output(result) and "capped from 20 to 12" in read_output(result)
    assert "rerank.k=20" in get_error_message(*VECTORS, "rerank=cprr", "ranking.depth=400", "rerank.k=20")


@pytest.mark.parametrize("method", ["none", "aqe", "diffusion", "cprr"])
def test_result_reports_joint_ranking_of_queries(method, run_experiment):
    x = make_blobs((20,) * 5)[0]
    save_arrays(x=x[20:], q=x[:20])
    overrides = (*VECTORS, "dataset.queries=q.npy", f"rerank={method}")
    joint = run_experiment(*overrides, out="joint")
    assert load_lists(joint).shape == (20, 80) and load_lists(joint).max() == 79
    assert joint.record["queries_influence_each_other"] is (method == "cprr")
    assert ("Queries influenced each other" if method == "cprr" else "did not influence") in read_output(
        joint
    )
    for q in () if method == "cprr" else (0, 19):
        save_arrays(q=x[q])
        np.testing.assert_array_equal(load_lists(run_experiment(*overrides)), load_lists(joint)[[q]])


def test_map_is_reported_with_depth(run_experiment):
    x, y = make_blobs((50,) * 3, spread=2)
    save_arrays(x=x, y=y)
    for depth in (20, 150):
        result = run_experiment(*LABELED, "rerank=cprr", f"ranking.depth={depth}")
        assert f"lists of {depth}" in read_output(result)
        assert read_measure(result, "MAP", "baseline") == pytest.approx(
            measure(rank(x, depth=depth), y)["MAP"]
        )
        assert read_measure(result, "MAP") == pytest.approx(measure(cprr(rank(x, depth=depth)), y)["MAP"])


@pytest.mark.parametrize(("rule", "expected"), [("plain", 7 / 12), ("trapezoid", 5 / 12)])
def test_table_names_ap_rule(rule, expected, run_experiment):
    save_arrays(x=[[1.0], [2], [3], [4]], y=[*"baab"], q=[[0.0]], qy=["a"])
    result = run_experiment(*LABELED, *QUERIES, "protocol=reid", f"protocol.ap={rule}")
    assert read_measure(result, "MAP") == pytest.approx(100 * expected) and f"{rule} AP" in read_output(
        result
    )


def test_single_camera_is_rejected_before_extraction(get_error_message, monkeypatch):
    for index in range(4):
        save_image(make_photo(index), f"p/000{index % 2}_c1s1_{index}.jpg")
    save_image(make_photo(5), "q/0001_c1s1_5.jpg")
    monkeypatch.setattr(features, "build_extractor", None)
    assert "camera" in get_error_message(*PHOTOS, "dataset.queries=q", "dataset.labels_from=reid")


def test_unmatched_queries_are_counted(run_experiment):
    x, y = make_blobs((10, 10, 1))
    save_arrays(x=x, y=y, q=x[:3], qy=[0, 1, 7])
    assert "1 of 21 queries with no match" in read_output(run_experiment(*LABELED, "protocol=metric"))
    assert "1 of 3 queries with no match" in read_output(run_experiment(*LABELED, *QUERIES))


def test_ties_keep_order_through_export_and_import(run_experiment):
    save_arrays(d=np.ones((30, 30)))
    first = run_experiment("dataset=distances", "dataset.path=d.npy", "export=[udlf,trec]", out="first")
    expected = [[q, *(index for index in range(30) if index != q)] for q in range(30)]
    assert load_lists(first).tolist() == expected
    second = run_experiment(
        "dataset=rankings", "dataset.path=first/export/ranked_lists.txt", "export=[udlf_matrix]", out="second"
    )
    assert load_lists(second).tolist() == expected
    assert (
        load_lists(run_experiment("dataset=distances", "dataset.path=second/export/matrix.txt")).tolist()
        == expected
    )
    trec = pd.read_csv("first/export/run.trec", sep=r"\s+", header=None)
    assert not trec.duplicated([0, 4]).any()
    assert trec.sort_values([0, 4], ascending=[True, False])[2].tolist() == np.ravel(expected).tolist()


@pytest.mark.parametrize("name", ["my data", "a,b", "k=5", "café", "it's (1) [2] ${x} #3"])
def test_paths_with_special_characters_are_accepted(name, run_experiment):
    x, y = make_blobs((5, 5))
    Path(name).mkdir()
    save_arrays(**{f"{name}/{name}": x, f"{name}/y": y})
    overrides = [f"dataset.path={name}/{name}.npy", f"dataset.labels={name}/y.npy", f"cache_dir={name}/cache"]
    result = run_experiment("dataset=embeddings", *overrides, out=f"{name}/out")
    assert read_measure(result, "MAP") == pytest.approx(measure(rank(x), y)["MAP"])


def test_concurrent_runs_share_cache_without_importing_torch_or_pandas(run_experiment):
    x, y = make_blobs()
    save_arrays(x=x, y=y)
    script = (
        "import sys; from ctxexp.cli import main; status = main(sys.argv[1:]); "
        "sys.exit(status or sorted({'torch', 'pandas'} & set(sys.modules)) or 0)"
    )
    command = [sys.executable, "-c", script, *LABELED, "rerank=cprr", "cache_dir=c"]
    jobs = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) for _ in range(2)]
    outcomes = [(job.communicate()[1], job.returncode) for job in jobs]
    assert [status for _, status in outcomes] == [0, 0], outcomes
    actual = [np.load(path) for path in Path("outputs").rglob("rankings.npy")]
    assert len(actual) == 2 and len(list(Path("c/lists").glob("*.npy"))) == 1
    for lists in (*actual, load_lists(run_experiment(*VECTORS, "rerank=cprr", "cache_dir=c"))):
        np.testing.assert_array_equal(lists, cprr(rank(x)))


def test_spreadsheet_export_equals_clean_input(run_experiment):
    x, y = make_blobs((10,) * 4)
    save_arrays(x=x, y=y)
    names = [f"{index}.jpg" for index in range(40)]
    tables = {
        "x.csv": pd.DataFrame(x).assign(NAME=names),
        "y.csv": pd.DataFrame({"File": names, "Class": y})[::-1],
    }
    for path, table in tables.items():
        content = (
            "\ufeffExport\r\n\r\n" + table.to_csv(sep=";", decimal=",", lineterminator="\r\n") + ";;\r\n"
        )
        Path(path).write_bytes(content.encode())
    clean = run_experiment(*LABELED, "rerank=cprr", out="clean")
    saved = run_experiment("dataset=embeddings", "dataset.path=x.csv", "dataset.labels=y.csv", "rerank=cprr")
    np.testing.assert_array_equal(load_lists(saved), load_lists(clean))
    assert read_output(saved, "metrics.csv") == read_output(clean, "metrics.csv")


@pytest.mark.parametrize("method", ["cprr", "lhrr", "rfe"])
def test_every_input_kind_gives_same_lists(method, run_experiment):
    x = make_blobs((15,) * 4, 4, seed=3)[0]
    d = cdist(x, x)
    save_arrays(x=x, d=d, s=np.exp(-(d**2)))
    np.savetxt("negated.txt", -d)
    np.savetxt("rk.txt", d.argsort(axis=1), "%d")
    overrides = (f"rerank={method}", "rerank.k=10", "ranking.depth=40")
    expected = load_lists(run_experiment(*VECTORS, *overrides))
    for source in (
        ("dataset=distances", "dataset.path=d.npy"),
        ("dataset=distances", "dataset.path=s.npy", "dataset.similarities=true"),
        ("dataset=distances", "dataset.path=negated.txt", "dataset.similarities=true"),
        ("dataset=rankings", "dataset.path=rk.txt"),
    ):
        np.testing.assert_array_equal(load_lists(run_experiment(*source, *overrides)), expected)


@pytest.mark.parametrize("override", ["rerank=aqe", "projection=pca", "export=[features]"])
def test_stage_that_needs_vectors_rejects_lists(override, get_error_message):
    save_arrays(rk=rank(make_blobs()[0]))
    assert "vectors" in get_error_message("dataset=rankings", "dataset.path=rk.npy", override)


SPECIAL_NAMES = [
    "a b",
    "c,d",
    'say "e"',
    "it's",
    "café",
    "=1+1",
    "-2",
    "@x",
    "50%",
    "f:g",
    "#h",
    "<b>i",
    "写真",
]


@pytest.mark.parametrize("kind", ["folder", "embeddings"])
def test_special_characters_in_names_survive_every_output(kind, run_experiment):
    names = sorted(f"{name}.png" for name in SPECIAL_NAMES)
    for index, name in enumerate(names):
        save_image(make_photo(index), f"p/{name}")
    table = pd.DataFrame({"name": names, "label": np.resize(["=A1", "b, c"], len(names))})
    table[::-1].to_csv("y.csv", index=False)
    pd.DataFrame(make_blobs((len(names),))[0], names).to_csv("x.csv")
    source = PHOTOS if kind == "folder" else ("dataset=embeddings", "dataset.path=x.csv")
    result = run_experiment(*source, "dataset.labels=y.csv", "export=[udlf,trec]")

    assert (
        read_output(result, "names.txt").splitlines()
        == json.loads(read_output(result, "items.json"))["names"]
        == names
    )
    rows = list(csv.DictReader(io.StringIO(read_output(result, "neighbors.csv"))))
    assert [unescape_cell(row["neighbor"]) for row in rows] == [
        names[index] for index in load_lists(result).ravel()
    ]
    assert not any(row["query"].startswith(("=", "-", "@")) for row in rows)
    assert list(map(unquote, read_output(result, "export/list.txt").split())) == names
    classes = [
        list(map(unquote, word.split(":"))) for word in read_output(result, "export/classes.txt").split()
    ]
    assert classes == table.to_numpy().tolist()
    for file in ("export/run.trec", "export/qrels.trec"):
        assert {unquote(line.split()[2]) for line in read_output(result, file).splitlines()} == set(names)

    files = {"path": "ranked_lists", "names": "list", "labels": "classes"}
    reimported = run_experiment(
        "dataset=rankings",
        *(f"dataset.{key}=out/export/{name}.txt" for key, name in files.items()),
        out="reimported",
    )
    assert read_output(reimported, "metrics.csv") == read_output(result, "metrics.csv")


def test_long_ranked_lists_are_not_truncated(run_experiment):
    save_arrays(rk=rank(make_blobs((1010,), 2)[0], depth=1010))
    assert load_lists(run_experiment("dataset=rankings", "dataset.path=rk.npy")).shape == (1010, 1010)


def test_packed_bits_rank_by_hamming_distance(run_experiment):
    bits = make_blobs((10,) * 3, 32)[0] > 0
    save_arrays(x=np.packbits(bits, axis=1))
    lists = load_lists(run_experiment(*VECTORS, "ranking.metric=hamming"))
    distances = cdist(bits, bits, "hamming")
    np.testing.assert_array_equal(np.take_along_axis(distances, lists, axis=1), np.sort(distances, axis=1))


def test_sparse_knn_graph_scores_as_its_vectors(run_experiment):
    x, y = make_blobs((20,) * 3, spread=2)
    save_arrays(x=x, y=y)
    distances = cdist(x, x)
    sparse.save_npz("knn.npz", sparse.csr_array(np.where(distances.argsort().argsort() < 16, distances, 0)))
    graph = run_experiment("dataset=distances", "dataset.path=knn.npz", "dataset.labels=y.npy", out="graph")
    assert read_measure(graph, "P@10") == read_measure(run_experiment(*LABELED), "P@10")


def test_qrels_score_as_equivalent_labels(run_experiment):
    x, y = make_blobs((10,) * 3, spread=2)
    save_arrays(x=x[3:], y=y[3:], q=x[:3], qy=y[:3])
    Path("qrels.trec").write_text(
        "".join(f"q{query} 0 {item} 1\n" for query, item in np.argwhere(y[:3, None] == y[3:]))
    )
    judged = run_experiment(
        *VECTORS, "dataset.queries=q.npy", "dataset.judgements=qrels.trec", "protocol.ap=plain", out="judged"
    )
    assert read_measure(judged, "MAP") == pytest.approx(
        read_measure(run_experiment(*LABELED, *QUERIES), "MAP")
    )


def test_query_in_gallery_is_not_its_own_match(run_experiment):
    x, y = make_blobs((10,) * 3, spread=2)
    save_arrays(x=x, y=y, q=x, qy=y)
    expected = measure(rank(x), y, protocol="reid")["MAP"]
    assert read_measure(run_experiment(*LABELED, *QUERIES), "MAP") == pytest.approx(expected)
