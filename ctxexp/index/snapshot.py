"""One immutable state of an index. An update returns a new snapshot, so a search needs no lock."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ctxexp.errors import emit_warning
from ctxexp.index.ids import Id, IdTable
from ctxexp.index.settings import Settings
from ctxexp.index.two_stage import TwoStageSearcher
from ctxexp.kernels.blocks import compute_locality_order, map_rows
from ctxexp.pipeline import reordering
from ctxexp.pipeline.core import Pipeline
from ctxexp.pipeline.inputs import PipelineInput
from ctxexp.pipeline.options import InputShape
from ctxexp.rerank.method import Step
from ctxexp.rerank.models import Reranker, Searcher
from ctxexp.space import Ranking, VectorSpace

MAX_CHANGED_FRACTION = 0.05
"""The index refits when more than this fraction of the fitted items have been added or removed."""
MIN_INCREMENTAL_ITEMS = 100
"""A smaller index refits at every update."""


@dataclass(frozen=True)
class Snapshot:
    settings: Settings
    ids: IdTable
    searcher: Searcher
    fitted_count: int
    """The number of items at the last fit."""
    metadata_json: str

    @staticmethod
    def fit(
        settings: Settings,
        ids: IdTable,
        vector_parts: tuple[np.ndarray, ...],
        metadata_json: str,
        device: str | None,
    ) -> Snapshot:
        """Fit to the live items of `ids`, whose vectors are the concatenation of `vector_parts`."""
        vectors = np.concatenate(vector_parts)
        if ids.live_count < len(vectors):
            vectors, ids = vectors[ids.live_mask], ids.select_rows(np.flatnonzero(ids.live_mask))
        step, model = settings.configure_step(len(vectors)), None
        gallery = Ranking(np.empty((0, 0), np.int32), VectorSpace(vectors, settings.metric))
        if step and step.method.fit:
            gallery = _rank_gallery(settings, step, vectors, device)
            if step.method.renumber != "never" and reordering.should_reorder([gallery]):
                order = compute_locality_order(gallery.lists)
                gallery, ids = _reorder_gallery(gallery, order), ids.select_rows(order)
            del vectors
            model = step.method.fit(gallery, **step.parameters)
        searcher = create_searcher(settings, len(ids.values), gallery, model)
        return Snapshot(settings, ids, searcher, len(ids.values), metadata_json)

    def search(
        self, queries: np.ndarray, k: int, allowed_ids: list[Id] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores and the ids [m, min(k, number of allowed items)] for converted `queries`."""
        mask = self.ids.live_mask if allowed_ids is None else self.ids.build_mask(allowed_ids)
        k = min(k, self.ids.live_count if allowed_ids is None else int(np.count_nonzero(mask)))
        if not k or not len(queries):
            return np.empty((len(queries), k), np.float32), np.empty((len(queries), k), self.ids.values.dtype)
        rows, scores = self.searcher.search(queries, k, self.ids.live_mask, mask)
        return scores, self.ids.values[rows]

    def add(self, vectors: np.ndarray, new_ids: list[Id] | None, device: str | None) -> Snapshot:
        """Return the snapshot with the converted `vectors` added."""
        ids = self.ids.add(new_ids, len(vectors))
        if not len(vectors):
            return self
        if self._needs_refit(ids):
            parts = (*self.searcher.get_vectors(), vectors)
            return Snapshot.fit(self.settings, ids, parts, self.metadata_json, device)
        return replace(self, ids=ids, searcher=self.searcher.add(vectors, ids.live_mask))

    def remove(self, removed_ids: list[Id], device: str | None) -> Snapshot:
        """Return the snapshot without `removed_ids`."""
        snapshot = replace(self, ids=self.ids.remove(removed_ids))
        return snapshot.refit(device) if removed_ids and self._needs_refit(snapshot.ids) else snapshot

    def refit(self, device: str | None) -> Snapshot:
        """Return a new fit to the live items."""
        return Snapshot.fit(self.settings, self.ids, self.searcher.get_vectors(), self.metadata_json, device)

    def _needs_refit(self, ids: IdTable) -> bool:
        added_count, removed_count = len(ids.values) - self.fitted_count, len(ids.values) - ids.live_count
        is_small = self.fitted_count < MIN_INCREMENTAL_ITEMS
        return is_small or added_count + removed_count > MAX_CHANGED_FRACTION * self.fitted_count


def create_searcher(
    settings: Settings, fitted_count: int, gallery: Ranking, model: Searcher | Reranker | None
) -> Searcher:
    """Return `model` if it searches by itself, and else an exact search of `gallery` that it re-ranks."""
    if isinstance(model, Searcher):
        return model
    assert isinstance(gallery.space, VectorSpace)
    step = settings.configure_step(fitted_count)
    fit_reranker = partial(step.method.fit, **step.parameters) if step and step.method.fit else None
    return TwoStageSearcher(
        gallery.space, gallery.lists, settings.resolve_depth(fitted_count), model, fit_reranker
    )


def _rank_gallery(settings: Settings, step: Step, vectors: np.ndarray, device: str | None) -> Ranking:
    """Return the gallery's plain lists, as deep as the fit of `step` needs them."""
    for message in step.warnings:
        emit_warning(message)
    space, depth = VectorSpace(vectors, settings.metric), settings.resolve_depth(len(vectors))
    depth = step.method.fit_depth(depth, **step.parameters) if step.method.fit_depth else depth
    if depth == 1:
        return Ranking(np.arange(len(vectors), dtype=np.int32)[:, None], space)
    shape = InputShape(gallery_size=len(vectors), dimension_count=vectors.shape[1])
    Pipeline(depth=depth, steps=[step]).check_memory(shape)
    return Ranking(Pipeline(depth=depth, device=device).run([PipelineInput(space)]).lists, space)


def _reorder_gallery(gallery: Ranking, order: np.ndarray) -> Ranking:
    """Return `gallery` with item `order[i]` renumbered to i."""
    assert isinstance(gallery.space, VectorSpace)
    new_ids = np.argsort(order).astype(np.int32)
    lists = map_rows(lambda rows: new_ids[gallery.lists[order[rows]]], *gallery.lists.shape)
    return Ranking(lists, replace(gallery.space, vectors=gallery.space.vectors[order]))
