"""The classic descriptors, compared with reference implementations of their definitions."""

from itertools import count, product

import numpy as np
import pytest
from omegaconf import OmegaConf
from PIL import Image
from scipy import ndimage
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from support import ROOT, SHARED, compute_reference_map, needs_shared

from ctxexp import features
from ctxexp.datasets.benchmarks import load_benchmark
from ctxexp.errors import InputError
from ctxexp.features import contour, planes
from ctxexp.features.matching import compute_pairwise_distances
from ctxexp.io.images import ImageSource
from ctxexp.neighbors.search import search_neighbors
from ctxexp.parameters import check_parameters
from ctxexp.space import MatrixSpace, VectorSpace

SURFACE_KINDS = ["gch", "acc", "bic", "lbp", "ccom", "las"]
SHAPE_KINDS = ["ss", "bas", "idsc"]


@pytest.fixture
def save_image(tmp_path):
    numbers = count()

    def save_pixels(pixels):
        path = tmp_path / f"{next(numbers)}.png"
        Image.fromarray(pixels).save(path)
        return ImageSource(str(path))

    return save_pixels


def extract_rows(kind, sources, **options):
    return features.build_extractor({"kind": kind, **options}).extract_batch(sources)


def compute_matrix(kind, rows):
    return features.get_descriptor_metric(kind)(rows, lambda pairs: None)


def make_photo(seed, size=(37, 45)):
    """Return smooth color patches with noise."""
    rng = np.random.default_rng(seed)
    smooth = ndimage.gaussian_filter(rng.normal(size=(*size, 3)), (6, 6, 0))
    return (128 + 900 * smooth + 6 * rng.normal(size=smooth.shape)).clip(0, 255).astype(np.uint8)


def make_blob_mask(seed, smoothness=4):
    """Return several irregular components with holes, on black."""
    noise = np.random.default_rng(seed).normal(size=(60, 70))
    return np.pad(ndimage.gaussian_filter(noise, smoothness) > 0, 1)


def quantize_colors(rgb, levels):
    return rgb.astype(int) * levels // 256 @ levels ** np.arange(3)


def shift_plane(plane, dy, dx, fill_value):
    return ndimage.shift(plane, (-dy, -dx), order=0, cval=fill_value)


def get_neighbor_planes(plane, d):
    return np.array([shift_plane(plane, *step, -1) for step in [(0, d), (0, -d), (d, 0), (-d, 0)]])


def quantize_logarithmically(fractions):
    return [0 if v == 0 else 1 if v < 1 else 2 + int(np.log2(v)) for v in 255 * np.ravel(fractions)]


@pytest.mark.parametrize("size", [(37, 45), (1, 1), (1, 9), (6, 2)])
def test_color_descriptors_match_definitions(save_image, monkeypatch, size):
    monkeypatch.setattr(planes, "STRIP_PIXEL_COUNT", 200)
    rgb = make_photo(0, size)
    q, sources = quantize_colors(rgb, 4), [save_image(rgb)]
    assert extract_rows("gch", sources)[0].tolist() == [255 * (q == c).sum() // q.size for c in range(64)]

    same_color_counts = [(get_neighbor_planes(q, d) == q).sum(axis=0) for d in (1, 3, 5, 7)]
    pairs = [values[q == c].sum() / (4 * q.size) for c in range(64) for values in same_color_counts]
    assert extract_rows("acc", sources)[0].tolist() == quantize_logarithmically(pairs)

    border = ((get_neighbor_planes(q, 1) != q) & (get_neighbor_planes(q, 1) >= 0)).any(axis=0)
    fractions = [(component & (q == c)).mean() for component in (~border, border) for c in range(64)]
    assert extract_rows("bic", sources)[0].tolist() == quantize_logarithmically(fractions)


def test_las_matches_definition(save_image):
    rgb = make_photo(1)
    bright, bins = rgb.max(axis=2).astype(int), 0
    for dy, dx in [(0, 1), (1, 0), (1, 1), (1, -1)]:
        activity = sum(
            abs(shift_plane(bright, direction * dy, direction * dx, 0) - bright) for direction in (1, -1)
        )
        bins = 4 * bins + np.minimum(activity // 25, 3)
    assert np.allclose(
        extract_rows("las", [save_image(rgb)])[0], np.bincount(bins.ravel(), minlength=256) / bins.size
    )


def test_lbp_forms_match_definitions(save_image):
    circle = [(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)]
    stripped_count = 0
    for seed in range(12):
        gray = make_photo(seed)[..., 0]
        bits = np.array([shift_plane(gray, *step, 0) >= gray for step in circle])[:, 1:-1, 1:-1]
        codes = np.where((bits != np.roll(bits, 1, axis=0)).sum(axis=0) <= 2, bits.sum(axis=0), 9)
        sources = [save_image(gray), save_image(np.rot90(gray))]
        assert np.allclose(extract_rows("lbp", sources), [(codes == code).mean() for code in range(10)])
        values = [255 * (codes <= code).sum() // codes.size for code in range(10)]
        assert (extract_rows("lbp", sources, form="cumulative") == values).all()
        while values[0] in (9, 10, 11, 12, 13, 32):
            values, stripped_count = [*values[1:], 10], stripped_count + 1
        assert (extract_rows("lbp", sources, form="published") == values).all()
    assert stripped_count


@pytest.mark.parametrize(("upper_limit", "above"), [("zero", 0), ("clip", 0.2), ("none", None)])
def test_ccom_matches_definition(save_image, upper_limit, above):
    noise = np.random.default_rng(0).integers(0, 256, (10, 20, 3), np.uint8)
    images, dense = [make_photo(0), make_photo(0), make_photo(1), make_photo(2), noise], []
    for q in (quantize_colors(rgb, 6) for rgb in images):
        others = get_neighbor_planes(q, 1)
        weights = np.bincount((216 * q + others)[others >= 0], minlength=216**2) / q.size
        weights[weights <= 0.002] = 0
        dense.append(weights if above is None else np.where(weights > 0.2, above, weights))
    actual = compute_matrix("ccom", extract_rows("ccom", [*map(save_image, images)], upper_limit=upper_limit))
    assert np.allclose(actual, cdist(dense, dense, "braycurtis"), atol=1e-6) and actual[0, 1] == 0


def test_ccom_empty_matrix_has_distance_one(save_image):
    blank = save_image(np.zeros((9, 9), np.uint8))
    assert (
        compute_matrix("ccom", extract_rows("ccom", [blank, blank, save_image(make_photo(0))]))
        == 1 - np.eye(3)
    ).all()


@pytest.mark.parametrize("seed", range(8))
def test_contour_matches_marching_squares(save_image, seed):
    find_contours = pytest.importorskip("skimage.measure").find_contours
    image = make_blob_mask(seed, smoothness=seed / 2)
    components = ndimage.label(image, np.ones((3, 3)))[0]
    largest = ndimage.binary_fill_holes(components == 1 + np.bincount(components.ravel())[1:].argmax())
    mask = contour.extract_silhouette(save_image(image))
    assert np.array_equal(mask, np.pad(largest[ndimage.find_objects(largest.astype(int))[0]], 6))

    (curve,) = find_contours(mask, 0.8, fully_connected="high")
    y, x = curve[:-1].T
    points = np.column_stack([x, y])[:: int(np.sign(x @ np.roll(y, -1) - y @ np.roll(x, -1)))]
    points = np.roll(points, -np.lexsort(points.T)[0], axis=0)
    assert np.allclose(contour.trace_polygon(mask), points)
    pixels = np.rint(points).tolist()
    assert contour.trace_boundary_pixels(mask).tolist() == [
        p for t, p in enumerate(pixels) if p != pixels[t - 1]
    ]


@pytest.mark.parametrize("seed", range(3))
def test_ss_and_bas_match_definitions(save_image, seed):
    source = save_image(make_blob_mask(seed))
    mask = contour.extract_silhouette(source)
    chain = contour.trace_boundary_pixels(mask)
    n = len(chain)

    segments = np.full(mask.shape, -1)
    segments[chain[:, 1], chain[:, 0]] = 30 * np.arange(n) // n
    gap, closest = ndimage.distance_transform_edt(segments < 0, return_indices=True)
    out, within = (np.bincount(segments[*closest][(gap <= 5) & side], minlength=30) for side in (~mask, mask))
    assert np.allclose(extract_rows("ss", [source])[0], 100 * (out / out.sum() - within / within.sum()))

    i, k, z = np.arange(40)[:, None] * n // 40, np.arange(1, n // 2), chain @ [1, 1j]
    angles = (np.angle(z[i - k] - z[i], deg=True) - np.angle(z[(i + k) % n] - z[i], deg=True)) % 360
    angles[:, 2:] = np.unwrap(angles[:, 2:], period=360)
    mean = angles.mean(axis=1)
    spreads = [((abs(angles - mean[:, None]) ** q).sum(axis=1) / (len(k) - 1)) ** (1 / q) for q in (2, 3)]
    assert np.allclose(extract_rows("bas", [source])[0], np.column_stack([mean, *spreads]).ravel())


def compute_reference_contexts(mask):
    """A 13th sector counts the angles on a sector boundary, whose bin depends on rounding."""
    z = contour.trace_polygon(mask) @ [1, 1j]
    arc = np.append(0, abs(np.roll(z, -1) - z).cumsum())
    z = np.interp(np.arange(100) * arc[-1] / 100, arc, np.append(z, z[0]))
    graph = np.zeros((100, 100))
    for i, j in zip(*np.triu_indices(100, 1), strict=True):
        step = z[j].round() - z[i].round()
        m = int(max(abs(step.real), abs(step.imag), 1))
        x, y = (
            np.rint(component(z[i].round()) + component(step) * np.r_[1:m] / m)
            for component in (np.real, np.imag)
        )
        if j - i in (1, 99) or m <= 2 or mask[y.astype(int), x.astype(int)].all():
            graph[i, j] = abs(z[j] - z[i])
    d, predecessors = shortest_path(graph, directed=False, return_predecessors=True)
    result = np.zeros((100, 8, 13))
    for i, j in zip(*np.nonzero(d), strict=True):
        angle = np.angle((z[predecessors[j, i]] - z[i]) / (z[(i + 1) % 100] - z[i - 1]))
        ring = int(np.log(1 + (1.5**6 - 1) * d[i, j] * 9900 / d.sum()) / np.log(1.5))
        sector = 6 * (angle / np.pi + 1)
        result[i, min(max(ring, 1), 8) - 1, int(sector) if abs(sector - round(sector)) > 1e-9 else 12] += 1
    return result


def test_idsc_matches_definition(save_image):
    source = save_image(make_blob_mask(0))
    mask = contour.extract_silhouette(source)
    actual = extract_rows("idsc", [source]).reshape(2, 100, 8, 12)
    expected = np.array([compute_reference_contexts(mask), compute_reference_contexts(mask[:, ::-1])])
    assert (actual.sum(axis=3) == expected.sum(axis=3)).all()
    assert expected[..., 12].sum() < 0.05 * expected.sum()
    assert (expected[..., :12] - actual).clip(0).sum() <= 2  # two pairs have two shortest paths each


def compute_reference_ss(a, b):
    return min(abs(a - np.roll(direction, shift)).mean() for direction in (b, b[::-1]) for shift in range(30))


def compute_reference_bas(a, b):
    a, b = a.reshape(40, 3), b.reshape(40, 3)
    rotations = [np.roll(direction, shift, axis=0) for direction in (b, b[::-1]) for shift in range(40)]
    costs = np.dstack([cdist(a, values, "cityblock") for values in rotations])
    table = np.full((41, 41, 80), np.inf)
    table[0] = table[:, 0] = 300 * np.arange(41)[:, None]
    for i, j in product(range(40), repeat=2):
        if abs(i - j) <= 4:
            skip = np.minimum(table[i, j + 1], table[i + 1, j]) + 300
            table[i + 1, j + 1] = costs[i, j] + np.minimum(table[i, j], skip)
    return table[40, 40].min() / 40


def compute_reference_idsc(a, b):
    h, others = a.reshape(2, 100, 1, 96)[0] / 99, b.reshape(2, 100, 96) / 99
    cost_tables = [((h - other) ** 2 / np.maximum(h + other, 1e-9)).sum(axis=2) / 2 for other in others]
    costs = np.dstack(
        [np.roll(c, -start, axis=1) for c in cost_tables for start in (0, 13, 25, 38, 50, 63, 75, 88)]
    )
    table = np.zeros((101, 101, 16))
    table[0] = table[:, 0] = 0.3 * np.arange(101)[:, None]
    for i, j in product(range(100), repeat=2):
        skip = np.minimum(table[i, j + 1], table[i + 1, j]) + 0.3
        table[i + 1, j + 1] = np.minimum(table[i, j] + costs[i, j], skip)
    return table[100, 100].min()


@pytest.mark.parametrize(
    ("kind", "compute_reference"),
    [("ss", compute_reference_ss), ("bas", compute_reference_bas), ("idsc", compute_reference_idsc)],
)
def test_matchers_match_reference_distances(save_image, monkeypatch, kind, compute_reference):
    rows = extract_rows(kind, [save_image(make_blob_mask(seed)) for seed in range(37)])
    monkeypatch.setenv("CTXEXP_THREADS", "3")
    actual = compute_matrix(kind, rows)
    for a, b in [(0, 1), (5, 20), (31, 32), (2, 36), (33, 35)]:
        assert actual[a, b] == pytest.approx(compute_reference(rows[a], rows[b]), rel=1e-5)
    monkeypatch.setenv("CTXEXP_THREADS", "1")
    assert (compute_matrix(kind, rows[3:]) == actual[3:, 3:]).all()


def test_bas_warps_to_reduce_cost():
    a = np.random.default_rng(0).uniform(0, 900, (40, 3)).astype(np.float32)
    b = a[[*range(10), 9, 9, 9, 9, *range(10, 25), *range(29, 40)]]
    assert compute_matrix("bas", np.stack([a.ravel(), b.ravel()]))[0, 1] == pytest.approx(
        compute_reference_bas(a, b), rel=1e-5
    )


@pytest.mark.parametrize("item_count", [1, 2, 32, 33, 300])
def test_pairwise_distances_match_each_pair_once_in_index_order(item_count):
    rows, progress = np.arange(item_count, dtype=np.float32), []
    actual = compute_pairwise_distances(
        rows, lambda left_rows, right_rows: np.add.outer(1000 * left_rows, right_rows), progress.append
    )
    upper = np.triu(np.add.outer(1000 * rows, rows), 1)
    assert (actual == upper + upper.T).all() and sum(progress) == item_count * (item_count - 1) // 2


@pytest.mark.parametrize("kind", SHAPE_KINDS)
def test_shape_descriptors_ignore_translation_polarity_and_noise(save_image, kind):
    image = make_blob_mask(1)
    moved = np.pad(image, ((3, 10), (21, 0)))
    moved[1, 1] = True
    rows = extract_rows(kind, [save_image(image), save_image(moved), save_image(~image)])
    assert (rows == rows[0]).all() and compute_matrix(kind, rows).max() < 1e-4


@pytest.mark.parametrize("kind", ["bas", "idsc"])
def test_shape_descriptors_rank_rotated_reflected_and_scaled_copies_first(save_image, kind):
    image = make_blob_mask(1)
    copies = [np.rot90(image), image[:, ::-1], image.repeat(2, 0).repeat(2, 1)]
    actual = compute_matrix(
        kind,
        extract_rows(
            kind,
            [*map(save_image, [image, *copies, make_blob_mask(2), make_blob_mask(3), make_blob_mask(4)])],
        ),
    )
    assert actual[0, 1:4].max() < actual[0, 4:].min()


@pytest.mark.parametrize("kind", SHAPE_KINDS)
def test_shape_descriptors_accept_tiny_shapes_and_photos(save_image, kind):
    tiny = [np.pad(np.ones(size, bool), 1) for size in [(1, 1), (1, 2), (2, 2), (40, 1)]]
    rows = extract_rows(
        kind, [*map(save_image, [*tiny, np.eye(5, dtype=bool), np.array([[True, False]]), make_photo(0)])]
    )
    assert np.isfinite(rows).all() and np.isfinite(compute_matrix(kind, rows)).all()


@pytest.mark.parametrize(("kind", "size", "value"), [("ss", 1, 0), ("bas", 9, 255), ("idsc", 9, 0)])
def test_shape_descriptors_reject_uniform_image_by_name(save_image, kind, size, value):
    with pytest.raises(InputError, match=r"^\S+0\.png: no shape[^\n]+$"):
        extract_rows(kind, [save_image(np.full((size, size), value, np.uint8))])


@pytest.mark.parametrize("kind", SURFACE_KINDS)
def test_surface_descriptors_accept_blank_and_tiny_images(save_image, kind):
    rows = extract_rows(
        kind, [save_image(np.full(size, 255, np.uint8)) for size in [(1, 1), (2, 50), (30, 30)]]
    )
    assert rows.dtype == np.float32 and rows.ndim == 2 and np.isfinite(rows).all()


@pytest.mark.parametrize("kind", SURFACE_KINDS + SHAPE_KINDS)
def test_config_matches_function_defaults(kind):
    config = OmegaConf.load(ROOT / "configs" / "feature" / f"{kind}.yaml")
    assert config == {"kind": kind, **check_parameters(features.get_extractor_factory(kind), {}, "feature")}


def test_model_name_includes_nondefault_form():
    names = [
        features.get_extractor_factory("lbp")(form=form).info["model"] for form in ("plain", "published")
    ]
    assert names == ["LBP", "LBP (published form)"]
    assert features.get_extractor_factory("ccom")(upper_limit="none").info["model"] == "CCOM (no upper limit)"


def compute_descriptor_map(kind, dataset, items=slice(None), **options):
    data = load_benchmark(SHARED / "data", name=dataset)
    rows, distance = extract_rows(kind, data.images[items], **options), features.get_descriptor_metric(kind)
    space = MatrixSpace(compute_matrix(kind, rows)) if callable(distance) else VectorSpace(rows, distance)
    return compute_reference_map(
        search_neighbors(space, len(rows)), np.unique(data.ground_truth.labels[items], return_inverse=True)[1]
    )


@needs_shared
@pytest.mark.parametrize(
    ("kind", "dataset", "options", "expected"),
    [
        ("gch", "soccer", {}, 32.32),
        ("acc", "soccer", {}, 37.28),
        ("bic", "soccer", {}, 39.38),
        ("lbp", "brodatz", {"form": "published"}, 48.39),
        ("ccom", "brodatz", {}, 51.19),
        ("las", "brodatz", {}, 75.22),
        ("ss", "mpeg7", {}, 37.00),
        ("bas", "mpeg7", {}, 71.31),
    ],
)
def test_descriptors_reproduce_baseline_map(kind, dataset, options, expected):
    assert compute_descriptor_map(kind, dataset, **options) == pytest.approx(expected, abs=0.3)


@needs_shared
def test_idsc_separates_first_mpeg7_classes():
    assert compute_descriptor_map("idsc", "mpeg7", slice(160)) > 95
