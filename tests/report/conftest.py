import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ctxexp import cli
from ctxexp.runs import Run

CLASS_NAMES = ("<script>", "a&b", '"x"', "<b>$\\frac$ %{y}")


@dataclass(frozen=True)
class ImageRuns:
    """Finished runs on 40 images whose file and class names contain HTML, TeX and Plotly syntax."""

    root: Path
    class_names = CLASS_NAMES

    def create_run(self, name, *overrides):
        arguments = ["dataset=folder", f"dataset.path={self.root / 'images'}", "feature=pixels", *overrides]
        assert cli.main([*arguments, f"out={self.root / name}", f"cache_dir={self.root / 'cache'}"]) == 0

    def copy_run(self, name, parent_directory):
        return shutil.copytree(self.root / name, parent_directory / name)


@pytest.fixture(scope="session")
def image_runs(tmp_path_factory):
    runs, rng = ImageRuns(tmp_path_factory.mktemp("photos")), np.random.default_rng(0)
    for class_index, name in enumerate(CLASS_NAMES):
        class_directory = runs.root / "images" / name
        class_directory.mkdir(parents=True)
        center = rng.normal(size=(2, 2, 3))
        for image_index in range(10):
            pixels = np.clip(128 + 30 * (center + 1.2 * rng.normal(size=center.shape)), 0, 255)
            image = Image.fromarray(pixels.astype(np.uint8)).resize((60, 40))
            image.save(class_directory / f"<img src=x onerror=alert({class_index}{image_index})><!--.png")
    runs.create_run("run", "rerank=cprr", "rerank.k=8")
    runs.create_run("sweep", "rerank=cprr,lhrr", "rerank.k=5,10")
    return runs


@pytest.fixture(scope="session")
def unlabeled_runs(image_runs):
    """The directory of a sweep on the same images without labels, with the first release's description."""
    image_runs.create_run("unlabeled", "dataset.labels_from=none", "rerank=cprr,lhrr", "rerank.k=5,10")
    for run in Run.find_all(image_runs.root / "unlabeled"):
        description = (
            "No labels: these are label-free estimates, where higher predicts better lists. Depth 40."
        )
        (run.directory / "run.json").write_text(json.dumps(run.record | {"description": description}))
    return image_runs.root / "unlabeled"


@pytest.fixture
def edit_details():
    """Return a function that sets arrays in a run's details.npz, and deletes those set to None."""

    def update_arrays(run, updates):
        with np.load(run.directory / "details.npz") as details:
            arrays = dict(details) | updates
        np.savez(
            run.directory / "details.npz",
            **{key: array for key, array in arrays.items() if array is not None},
        )

    return update_arrays
