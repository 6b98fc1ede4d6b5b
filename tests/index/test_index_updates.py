from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import make_blobs

from ctxexp import Index, measure
from ctxexp.errors import InputError
from ctxexp.index import snapshot

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*is capped", "ignore:auto left", "ignore:MAP counts", "error::RuntimeWarning"
)


@pytest.fixture
def fit_sizes(monkeypatch):
    """The number of items in each fit."""
    sizes, fit = [], snapshot.Snapshot.fit

    def record_fit(settings, ids, *arguments):
        sizes.append(ids.live_count)
        return fit(settings, ids, *arguments)

    monkeypatch.setattr(snapshot.Snapshot, "fit", record_fit)
    return sizes


def test_index_refits_after_five_percent_of_items_change(vectors, fit_sizes):
    index = Index.build(vectors[:400])
    index.add(vectors[400:410])
    index.remove(range(10))
    assert fit_sizes == [400]
    index.remove(10)
    assert fit_sizes == [400, 399] and sorted(index.ids) == list(range(11, 410))


def test_incremental_updates_match_fresh_build_on_unseen_classes(method_name, fit_sizes, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_CHANGED_FRACTION", 1)
    vectors, labels = make_blobs((40,) * 30, 32, 1.2)
    is_query, is_late = np.arange(1200) % 5 == 0, labels < 2
    early_ids, late_ids = np.flatnonzero(~is_query & ~is_late), np.flatnonzero(~is_query & is_late)
    index = Index.build(vectors[early_ids], early_ids, rerank=method_name, depth=200)
    for batch in np.array_split(late_ids, 8):
        index.add(vectors[batch], batch)
    index.remove(early_ids[:15])
    assert len(fit_sizes) == 1
    fresh = Index.build(vectors[index.ids], index.ids, rerank=method_name, depth=200)
    for query_mask, tolerance in ((is_query, 1), (is_query & is_late, 5)):
        updated_map, fresh_map = (
            measure(source.search(vectors[query_mask], 200)[1], labels, query_labels=labels[query_mask])[
                "MAP"
            ]
            for source in (index, fresh)
        )
        assert updated_map > fresh_map - tolerance


@pytest.mark.parametrize(("name", "parameters"), [("aqe", {"dba": 5}), ("diffusion", {}), ("none", {})])
def test_add_equals_fresh_build_for_exact_lists(vectors, name, parameters):
    index = Index.build(vectors[:400], rerank=name, depth=200, **parameters)
    index.add(vectors[400:420])
    expected = Index.build(vectors[:420], rerank=name, depth=200, **parameters).search(vectors[430:])[1]
    assert (index.search(vectors[430:])[1] == expected).mean() > 0.98


def test_removed_id_is_never_returned(index, vectors):
    for removed_ids in (range(5), range(5, 100)):  # the second removal refits
        index.remove(removed_ids)
        remaining_ids = np.arange(removed_ids.stop, 400)
        assert (np.sort(index.search(vectors[:8], 400)[1], axis=1) == remaining_ids).all()
        assert index.search(vectors[0], allowed_ids=[0, 399])[1].tolist() == [[399]]
        assert len(index) == len(remaining_ids) and 0 not in index and 399 in index


def test_default_ids_do_not_reuse_removed_ids(vectors):
    index = Index.build(vectors[:400])
    index.remove(399)
    index.refit()
    assert index.add(vectors[400:402]).tolist() == [400, 401]


def test_add_accepts_removed_id_with_new_vector(index, vectors):
    index.remove(7)
    index.add(vectors[450], ids=7)
    assert index.search(vectors[450], 1)[1].item() == 7
    assert np.array_equal(np.sort(index.search(vectors[7], 1000)[1][0]), np.arange(400))


def test_index_shrinks_to_empty_and_grows_again(vectors, method_name):
    names = np.array([f"photo {row}.jpg" for row in range(480)])
    index = Index.build(vectors[:120], names[:120], rerank=method_name)
    index.remove(names[:120])
    assert index.search(vectors[0])[1].shape == (1, 0)
    for start, stop in ((0, 1), (1, 60), (60, 66), (66, 200), (200, 205)):
        index.add(vectors[start:stop], names[start:stop])
        assert index.search(vectors[:stop], 2)[1][:, 0].tolist() == names[:stop].tolist()


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda index, x: index.add(x[:2, :5]), "features has 5 values in each vector, but the index has 24"),
        (lambda index, x: index.search(x[0, :5]), "queries has 5 values"),
        (lambda index, x: index.add(x[:2] * [[1], [np.nan]]), "features: NaN"),
        (lambda index, x: index.search(x[0] * np.inf), "queries: NaN"),
        (lambda index, x: index.search(x[0], 0), "^k=0"),
        (lambda index, x: index.search(x[0], 2.5), "^k=2.5"),
        (lambda index, x: index.search(x[0], allowed_ids=[1, 999]), "allowed_ids: .* does not contain 999"),
        (lambda index, x: index.search(x[0], allowed_ids=np.ones(400, bool)), "type bool"),
        (lambda index, x: index.add(x[:2], [500, 500]), "ids repeats 500"),
        (lambda index, x: index.add(x[:2], [500, 3]), "already contains 3"),
        (lambda index, x: index.add(x[:2], [500]), "ids has 1 values but features has 2 rows"),
        (lambda index, x: index.add(x[0], "a"), "ids of this index are integers"),
        (lambda index, x: index.remove([3, 999]), "does not contain 999"),
        (lambda index, x: index.remove([3, 3]), "ids repeats 3"),
        (lambda index, x: index.remove("3"), "does not contain '3'"),
    ],
)
def test_invalid_call_leaves_index_unchanged(vectors, operation, message):
    index = Index.build(vectors[:400], depth=30)
    expected = index.search(vectors[400:405], 500)
    with pytest.raises(InputError, match=message):
        operation(index, vectors)
    assert (
        all(map(np.array_equal, index.search(vectors[400:405], 500), expected, strict=True))
        and 500 not in index
    )


def test_failed_refit_leaves_index_unchanged(vectors, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    index = Index.build(vectors[:400])
    monkeypatch.setattr(snapshot, "_rank_gallery", raise_memory_error)
    with pytest.raises(MemoryError):
        index.add(vectors[400:])
    assert len(index) == 400 and index.add(vectors[400]).item() == 400


def test_concurrent_search_sees_whole_updates(vectors):
    def apply_updates(index):
        for start in range(400, 470, 10):
            index.add(vectors[start : start + 10])
            yield index.search(vectors[470:], 500)[1].tobytes()
            index.remove(range(start - 400, start - 395))
            yield index.search(vectors[470:], 500)[1].tobytes()

    index, reference = (Index.build(vectors[:400], depth=100) for _ in range(2))
    expected = {reference.search(vectors[470:], 500)[1].tobytes(), *apply_updates(reference)}

    def search_until_done(update):
        results = [index.search(vectors[470:], 500)[1].tobytes()]
        while not update.done():
            results.append(index.search(vectors[470:], 500)[1].tobytes())
        return set(results)

    with ThreadPoolExecutor(4) as pool:
        update = pool.submit(lambda: set(apply_updates(index)))
        actual = set().union(*pool.map(search_until_done, [update] * 3))
    assert actual <= expected and update.result() <= expected


def test_concurrent_additions_are_all_kept(vectors):
    index = Index.build(vectors[:400])
    with ThreadPoolExecutor(4) as pool:
        added_ids = np.concatenate(list(pool.map(index.add, np.split(vectors[400:], 16))))
    assert np.array_equal(index.search(vectors[400:], 1)[1][:, 0], added_ids) and len(index) == 480
