import numpy as np
import pytest
from PIL import Image
from support import make_blobs

from ctxexp.errors import InputError
from ctxexp.io.images import ImageSource
from ctxexp.neighbors.search import search_neighbors
from ctxexp.report.context_images import compute_context_stages, draw_context_images, select_example_pairs
from ctxexp.rerank.common.distances import build_initial_distances
from ctxexp.rerank.methods.contextrr.images import filter_context_images, unpack_dark_pixels
from ctxexp.space import Ranking, VectorSpace


@pytest.fixture(scope="module")
def ranking():
    space = VectorSpace(make_blobs((12,) * 5)[0])
    return Ranking(search_neighbors(space, 60), space)


def test_context_stages_match_contextrr(ranking):
    similar, dissimilar = (
        compute_context_stages(ranking, pair, 25) for pair in select_example_pairs(ranking, 7)
    )
    assert (
        similar[2]
        == ~unpack_dark_pixels(
            filter_context_images(build_initial_distances([ranking]), ranking.lists, 1, 25)[2][7, :, 0]
        )
    ).all()
    assert similar[0][:8, :8].mean() < dissimilar[0][:8, :8].mean()


@pytest.mark.parametrize("has_images", [False, True])
def test_draw_context_images_writes_both_formats_with_literal_names(ranking, has_images, tmp_path):
    Image.new("RGB", (30, 20), "red").save(tmp_path / "item.png")
    images = [ImageSource(str(tmp_path / "item.png"))] * 60 if has_images else None
    names = [r"$\nothing{$ " * 9] * 60
    png, pdf = draw_context_images(ranking, names, [(0, 1)], tmp_path / "new" / "v1.2", 99, images)
    assert png.name == "v1.2.png" and pdf.read_bytes().startswith(b"%PDF")
    assert (np.asarray(Image.open(png).convert("RGB")) == (255, 0, 0)).all(axis=2).any() == has_images


@pytest.mark.parametrize(("pairs", "side"), [([(0, 60)], 25), ([(-1, 0)], 25), ([], 25), ([(0, 1)], 1)])
def test_draw_context_images_rejects_invalid_arguments(ranking, pairs, side, tmp_path):
    with pytest.raises(InputError):
        draw_context_images(ranking, ["x"] * 60, pairs, tmp_path / "figure", side)
