"""`auto` for queries that are ranked alone: a fit on the gallery, a search, and incremental additions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctxexp.kernels.blocks import TILE
from ctxexp.kernels.pairs import compute_pair_distances
from ctxexp.kernels.ranks import merge_distinct_ids
from ctxexp.kernels.sorting import ScoredLists, map_scored_rows
from ctxexp.rerank.methods.auto.graph import fuse_lists, weight_edges
from ctxexp.rerank.methods.auto.metric import get_metric
from ctxexp.rerank.methods.auto.profile_index import ProfileIndex, Seeds
from ctxexp.rerank.methods.auto.rounds import run_rounds, truncate_lists
from ctxexp.rerank.methods.auto.scale import AutoParameters
from ctxexp.rerank.methods.auto.seeds import VectorLinker, link_listed_queries, measure_nearest_distances
from ctxexp.rerank.models import get_gallery
from ctxexp.space import Metric, Ranking


@dataclass(frozen=True)
class AutoModel:
    """`auto`, fitted to one gallery of vectors. It is immutable, and implements `Searcher`."""

    parameters: AutoParameters
    linker: VectorLinker
    profiles: ProfileIndex

    @staticmethod
    def fit(gallery: Ranking) -> AutoModel:
        """Run the rounds on a ranking with vectors and without separate queries."""
        parameters, profiles, (linker,), _ = _fit_galleries([gallery])
        assert linker is not None
        return AutoModel(parameters, linker, profiles)

    def search(
        self, queries: np.ndarray, k: int, live_mask: np.ndarray, result_mask: np.ndarray
    ) -> ScoredLists:
        """Rank the items of `result_mask` for each of `queries` [m, d]. See `Searcher.search`."""

        def search_block(rows: np.ndarray) -> ScoredLists:
            block = queries[rows]
            points = self.linker.projection.project_queries(block)
            seeds, typicality = self.linker.link_queries(block, points, self.parameters, live_mask)
            result = self.profiles.search(seeds, k, result_mask)
            incomplete_rows = np.flatnonzero(result.scores[:, -1] < 0)
            if len(incomplete_rows):
                nearest_ids = self.linker.cells.search(points[incomplete_rows], k, result_mask)[0]
                _complete_rows(result, incomplete_rows, nearest_ids, len(result_mask))
            return _scale_scores(result, typicality, self.parameters)

        if len(queries) <= TILE:
            return search_block(np.arange(len(queries)))
        return map_scored_rows(search_block, len(queries), k)

    def add(self, vectors: np.ndarray, live_mask: np.ndarray) -> AutoModel:
        """Return the model with `vectors` [m, d] appended. See `Searcher.add`."""
        linker, edge_count = self.linker.add_vectors(vectors, live_mask), self.parameters.edge_count
        previous_ids, added = self.linker.cells.added.neighbor_ids[:, :edge_count], linker.cells.added
        ids, distances = (
            np.ascontiguousarray(array[:, :edge_count])
            for array in (added.neighbor_ids, added.neighbor_distances)
        )
        weights = weight_edges(
            linker.cells.compute_reverse_ranks(ids, distances), self.parameters.rank_offset
        )
        is_changed = np.append(
            (ids[: len(previous_ids)] != previous_ids).any(axis=1), np.ones(len(vectors), bool)
        )
        profiles = self.profiles.update_added(np.flatnonzero(is_changed), ids, weights, self.parameters.alpha)
        return replace(self, linker=linker, profiles=profiles)

    def get_vectors(self) -> tuple[np.ndarray, ...]:
        """Return the items' vectors, in consecutive parts."""
        return self.linker.fitted_vectors, self.linker.added_vectors


@dataclass(frozen=True)
class PlainModel:
    """Keeps the lists of a gallery that gives too little context. It implements `Reranker`."""

    vectors: np.ndarray
    metric: Metric
    median_distance: float

    @staticmethod
    def fit(gallery: Ranking) -> PlainModel:
        """Measure the typical distance between neighbors in a `gallery` with vectors."""
        vectors, metric = gallery.space.vectors, get_metric(gallery.space)
        assert vectors is not None
        return PlainModel(vectors, metric, measure_nearest_distances(vectors, metric, gallery.lists)[0])

    def rerank_lists(self, queries: np.ndarray, lists: np.ndarray) -> ScoredLists:
        """Return `lists` with the scores 1 / (1 + (distance / `median_distance`)²)."""
        rows = np.arange(len(queries), dtype=np.int32)
        distances = compute_pair_distances(queries, rows, self.vectors, lists, self.metric).astype(np.float64)
        ratios = np.maximum.accumulate(distances, axis=1) / (self.median_distance or 1)
        return ScoredLists(lists.copy(), (1 / (1 + ratios**2)).astype(np.float32))


def rank_fused_queries(inputs: Sequence[Ranking], plain_lists: np.ndarray) -> ScoredLists:
    """Rank each separate query alone, for several `inputs` or for one without vectors.

    A query is linked to its nearest items in every input. Items without any overlap follow in the order of
    `plain_lists` [query_count, L].
    """
    first = inputs[0]
    gallery_size, mask = first.gallery_size, np.ones(first.gallery_size, bool)
    parameters, profiles, linkers, input_weights = _fit_galleries(
        [get_gallery(ranking) for ranking in inputs]
    )
    fractions = np.divide(input_weights, sum(input_weights)).astype(np.float32)

    def link_input(
        ranking: Ranking, linker: VectorLinker | None, rows: np.ndarray
    ) -> tuple[Seeds, np.ndarray]:
        if linker is None or ranking.space.vectors is None:
            return link_listed_queries(ranking, rows, parameters), np.ones(len(rows), np.float32)
        queries = ranking.space.vectors[rows]
        return linker.link_queries(queries, linker.projection.project_queries(queries), parameters, mask)

    def weight_inputs(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [fraction * array for fraction, array in zip(fractions, arrays, strict=True)]

    def search_block(rows: np.ndarray) -> ScoredLists:
        input_seeds, typicalities = zip(
            *(link_input(*source, gallery_size + rows) for source in zip(inputs, linkers, strict=True)),
            strict=True,
        )
        ids, weights, anchors = zip(*input_seeds, strict=True)
        seeds = Seeds(np.hstack(ids), np.hstack(weight_inputs(weights)), np.hstack(weight_inputs(anchors)))
        result = profiles.search(seeds, first.depth, mask)
        _complete_rows(result, np.arange(len(rows)), plain_lists[rows], gallery_size)
        return _scale_scores(result, np.sum(weight_inputs(typicalities), axis=0), parameters)

    return map_scored_rows(search_block, first.queries, first.depth)


def _fit_galleries(
    galleries: Sequence[Ranking],
) -> tuple[AutoParameters, ProfileIndex, list[VectorLinker | None], list[float]]:
    """Return the parameters, the profiles, and each input's linker and weight."""
    lists = truncate_lists(fuse_lists([gallery.lists for gallery in galleries], [1] * len(galleries)))
    parameters = AutoParameters.from_lists(lists, len(galleries))
    profiles, _, input_neighbors, input_weights = run_rounds(galleries, lists, parameters, links_queries=True)
    linkers = [
        None
        if projection is None or gallery.space.vectors is None
        else VectorLinker.fit(gallery.space.vectors, projection, neighbor_lists)
        for gallery, (neighbor_lists, projection) in zip(galleries, input_neighbors, strict=True)
    ]
    return parameters, ProfileIndex.fit(profiles), linkers, input_weights


def _complete_rows(result: ScoredLists, rows: np.ndarray, fallback_ids: np.ndarray, item_count: int) -> None:
    """Replace the padding in `rows` of `result` with the first unlisted items of `fallback_ids`."""
    lists = np.where(result.scores[rows] < 0, fallback_ids[:, :1], result.lists[rows])
    ids = merge_distinct_ids(rows.astype(np.int32), [lists, fallback_ids], item_count)[0]
    result.lists[rows] = ids[:, : lists.shape[1]]


def _scale_scores(result: ScoredLists, typicality: np.ndarray, parameters: AutoParameters) -> ScoredLists:
    """Map the sums of overlap and anchor term to [0, 1], and multiply them by each query's typicality."""
    scores = np.clip(result.scores / np.float32(parameters.max_score), 0, 1) * typicality[:, None]
    return ScoredLists(result.lists, scores)
