"""Which gallery items are relevant to a query. A query's number is the row of its list."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ctxexp.kernels import kernel
from ctxexp.kernels.categories import find_distinct_values
from ctxexp.kernels.scratch import get_scratch_buffer
from ctxexp.utils.parallel import discard_buffers_on_error
from ctxexp.validation.labels import MIN_HASHED_LABELS

RELEVANT, IRRELEVANT, IGNORED = 1, 0, -1


def encode_categories(values: np.ndarray) -> np.ndarray:
    """Return int32 codes from 0 that are equal where `values` are."""
    is_large = len(values) > MIN_HASHED_LABELS
    _, codes = find_distinct_values(values) if is_large else np.unique(values, return_inverse=True)
    return codes.astype(np.int32)


class LabelRelevance:
    """Items of the query's class are relevant, except those that share its source, which are ignored.

    A source is a camera, or the item itself to exclude the query. Items of `junk_class` are always ignored.
    """

    def __init__(
        self, classes: np.ndarray, sources: np.ndarray | None, query_count: int, junk_class: int = -1
    ) -> None:
        self.gallery_size = len(classes) - query_count
        query_items = slice(self.gallery_size if query_count else 0, None)
        self.classes, self.query_classes, self.junk_class = classes, classes[query_items], junk_class
        self.sources = np.zeros_like(classes) if sources is None else sources
        self.query_sources = np.full_like(self.query_classes, -1) if sources is None else sources[query_items]
        counts = self._count_in_gallery(classes)
        if sources is not None:
            counts -= self._count_in_gallery(
                encode_categories(classes.astype(np.int64) * len(classes) + sources)
            )
        self.relevant_counts = np.where(classes == junk_class, 0, counts)[query_items]

    def __call__(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return the int8 marks [m, w] of the gallery items ids[i] for the query rows[i]."""
        query_classes, query_sources = self.query_classes[rows], self.query_sources[rows]
        return _mark_by_class(ids, self.classes, self.sources, query_classes, query_sources, self.junk_class)

    def find_relevant(self, row: int) -> np.ndarray:
        members = self._class_members[self.query_classes[row]]
        return members[self(np.array([row]), members[None])[0] == RELEVANT]

    def find_grades(self, row: int) -> np.ndarray:
        """Return the grade of each id of `find_relevant`."""
        return np.ones(self.relevant_counts[row], np.float32)

    def group_queries(self) -> np.ndarray:
        """Return a number for each query that is equal for queries whose results are correlated."""
        return self.query_classes

    def _count_in_gallery(self, groups: np.ndarray) -> np.ndarray:
        """Return, for each item, the number of gallery items in its group."""
        return np.bincount(groups[: self.gallery_size], minlength=len(groups))[groups]

    @cached_property
    def _class_members(self) -> list[np.ndarray]:
        gallery_classes = self.classes[: self.gallery_size]
        ends = np.bincount(gallery_classes, minlength=self.classes.max() + 1).cumsum()
        return np.split(np.argsort(gallery_classes, kind="stable").astype(np.int32), ends[:-1])


class QrelsRelevance:
    """Each query has its sorted relevant ids, and its ignored ids. An id in both is relevant."""

    def __init__(
        self,
        relevant: Sequence[np.ndarray],
        ignored: Sequence[np.ndarray],
        gallery_size: int,
        grades: Sequence[np.ndarray] | None = None,
    ) -> None:
        self._relevant, self._ignored, self._grades, self.gallery_size = (
            relevant,
            ignored,
            grades,
            gallery_size,
        )
        self.relevant_counts = np.array([len(ids) for ids in relevant], np.int64)

    @discard_buffers_on_error()
    def __call__(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        marks = np.empty(ids.shape, np.int8)
        marks_by_id = get_scratch_buffer("marks", self.gallery_size, np.int8)
        for i, row in enumerate(rows):
            marks_by_id[self._ignored[row]], marks_by_id[self._relevant[row]] = IGNORED, RELEVANT
            marks[i] = marks_by_id[ids[i]]
            marks_by_id[self._ignored[row]] = marks_by_id[self._relevant[row]] = IRRELEVANT
        return marks

    def find_relevant(self, row: int) -> np.ndarray:
        return self._relevant[row]

    def find_grades(self, row: int) -> np.ndarray:
        return np.ones(self.relevant_counts[row], np.float32) if self._grades is None else self._grades[row]

    def group_queries(self) -> np.ndarray:
        """Return the connected components of the queries that share a relevant item."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        query_count = len(self._relevant)
        queries = np.repeat(np.arange(query_count), self.relevant_counts)
        items, node_count = query_count + np.concatenate(self._relevant), query_count + self.gallery_size
        graph = coo_array((np.ones(len(items), bool), (queries, items)), shape=(node_count, node_count))
        return encode_categories(connected_components(graph, directed=False)[1][:query_count])


Relevance = LabelRelevance | QrelsRelevance


@kernel
def _mark_by_class(
    ids: np.ndarray,
    classes: np.ndarray,
    sources: np.ndarray,
    query_classes: np.ndarray,
    query_sources: np.ndarray,
    junk_class: int,
) -> np.ndarray:
    marks = np.zeros(ids.shape, np.int8)
    for i in range(len(ids)):
        query_class, query_source = query_classes[i], query_sources[i]
        for r in range(ids.shape[1]):
            j = np.uint32(ids[i, r])
            is_same_class = classes[j] == query_class
            is_ignored = (is_same_class & (sources[j] == query_source)) | (classes[j] == junk_class)
            marks[i, r] = IGNORED if is_ignored else is_same_class
    return marks
