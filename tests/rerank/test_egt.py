import json

import numpy as np
import pytest
from pytest import approx
from support import SHARED, make_blobs, needs_shared

from ctxexp import Index, measure, rank
from ctxexp.rerank import egt

VECTORS = make_blobs(spread=0.6)[0]
UNIT_VECTORS = VECTORS / np.linalg.norm(VECTORS.astype(np.float64), axis=1, keepdims=True)


def traverse_reference(query, seeds, plain_list, gallery, neighbors, threshold):
    """Return one query's list and scores, from the method's definition."""
    priorities, ranked, scores = {j: query @ gallery[j] for j in seeds}, [], []
    while priorities:
        order = sorted(priorities, key=lambda j: (-priorities[j], j))
        batch = [j for j in order if priorities[j] > threshold] or order[:1]
        ranked += batch
        scores += [priorities.pop(j) for j in batch]
        for item in batch:
            for j in set(neighbors[item]) - set(ranked):
                priorities[j] = max(priorities.get(j, -2), gallery[item] @ gallery[j])
    ids = [*ranked, *(j for j in plain_list if j not in ranked)][: len(plain_list)]
    return ids, np.minimum.accumulate([*scores, *[-1] * len(ids)][: len(ids)])


@pytest.mark.parametrize("query_count", [0, 20])
@pytest.mark.parametrize(
    ("k", "threshold", "depth"), [(2, 0.42, 50), (10, 0.8, 160), (40, 0.99, 70), (15, -1, 60)]
)
def test_egt_matches_its_definition(query_count, k, threshold, depth):
    gallery_size = 180 - query_count
    data = {"features": VECTORS[:gallery_size], "queries": VECTORS[gallery_size:] if query_count else None}
    scores, lists = egt(**data, k=k, threshold=threshold, depth=depth, return_scores=True)
    neighbors = rank(data["features"], depth=k + 1).tolist()
    plain_lists = rank(**data, depth=depth).tolist()
    for query, plain_list, ids, row_scores in zip(
        UNIT_VECTORS[-query_count:], plain_lists, lists, scores, strict=True
    ):
        seeds = plain_list[: k + (not query_count)]
        expected = traverse_reference(query, seeds, plain_list, UNIT_VECTORS, neighbors, threshold)
        assert ids.tolist() == expected[0] and row_scores == approx(expected[1], abs=1e-5)


def test_index_serves_the_lists_of_the_batch_run():
    gallery, queries = VECTORS[:160], VECTORS[160:]
    ids = Index.build(gallery, rerank="egt", k=10, threshold=0.8).search(queries, 30)[1]
    assert (ids == egt(features=gallery, queries=queries, k=10, threshold=0.8)[:, :30]).all()


@needs_shared
def test_egt_gives_the_published_figures_on_roxford():
    directory = SHARED / "features/roxford"
    data = {"features": np.load(directory / "gallery.npy"), "queries": np.load(directory / "query.npy")}
    judgements = json.loads((directory / "gnd.json").read_text())["gnd"]
    values = measure(egt(**data, metric="cosine"), judgements=judgements, **data, metric="cosine")
    assert (values["MAP"], values["MAP-Hard"]) == approx((73.63, 56.29), abs=0.1)
