"""Every command and script on the pages under docs/jobs runs as printed."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.distance import cdist
from support import ROOT, make_blobs

PAGES = sorted(
    page for page in (ROOT / "docs/jobs").glob("*.md") if page.stem != "search"
)  # see test_index.py
VECTORS, LABELS = make_blobs((12,) * 5, 8)
NAMES = np.array([f"{label}/{index}.png" for index, label in enumerate(LABELS)])

DOCUMENTED_FILES = {
    "embeddings": ["table.md", "metrics.csv", "rankings.npy", "neighbors.csv"],
    "images": ["neighbors.csv", "metrics.csv"],
    "queries": ["rankings.npy", "query_names.txt", "metrics.csv"],
    "exchange": [
        f"export/{name}" for name in ("ranked_lists.txt", "list.txt", "classes.txt", "run.trec", "qrels.trec")
    ],
}


def write_example_inputs():
    cameras = np.arange(60) % 3
    arrays = {"x": VECTORS, "y": LABELS, "other": cdist(VECTORS, VECTORS, "cityblock").argsort(axis=1)}
    for part, rows in (("gallery", slice(10, None)), ("query", slice(10))):
        arrays |= {part: VECTORS[rows], f"{part}_y": LABELS[rows], f"{part}_cam": cameras[rows]}
    for name, array in arrays.items():
        np.save(name, array)
    table = pd.DataFrame(VECTORS).assign(name=NAMES, label=LABELS)
    table.to_csv("embeddings.csv")
    table[["name", "label"]].to_csv("labels.csv")
    np.savetxt("rk.txt", cdist(VECTORS, VECTORS).argsort(axis=1), "%d")
    np.savetxt("similarities.txt", 1 / (1 + cdist(VECTORS, VECTORS)))
    np.savetxt("list.txt", NAMES, "%s")
    np.savetxt("classes.txt", np.c_[NAMES, LABELS][::-1], "%s", ":")
    relevant_ids = [np.flatnonzero(LABELS[10:] == label).tolist() for label in LABELS[:10]]
    Path("gnd.json").write_text(
        json.dumps([{"easy": ids[:3], "hard": ids[4:], "junk": ids[3:4]} for ids in relevant_ids])
    )
    for name, vector in zip(NAMES, VECTORS, strict=True):
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.clip(128 + 40 * vector, 0, 255).astype(np.uint8)
        Image.fromarray(np.tile(pixels, (8, 1))).save(Path("photos", name))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_job_page_examples_run(page, run_cli):
    write_example_inputs()
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        if language == "python":
            exec(code, {})
            continue
        program, *arguments = shlex.split(code)
        offline_overrides = ["feature=pixels"] * ("dataset=folder" in arguments and "feature=" not in code)
        assert program == "ctxexp" and "MAP" in run_cli(*arguments, *offline_overrides).out
    assert all(Path("result", name).is_file() for name in DOCUMENTED_FILES[page.stem])
