"""The conversion and validation of what a method's function returns."""

from dataclasses import replace
from typing import Any

import numpy as np

from ctxexp.errors import InputError
from ctxexp.space import Embeddings, Ranking
from ctxexp.validation import as_lists, as_query_lists


def convert_result(result: Any, vectors: np.ndarray | None) -> Ranking:
    """Return a `Ranking` for plain lists, or for a value with `lists` and `scores`. It keeps `vectors`."""
    if isinstance(result, Ranking):
        return result
    if not hasattr(result, "lists"):
        return Ranking.of(np.asarray(result), vectors)
    matrix = getattr(result, "embeddings", None)
    embeddings = None if matrix is None else Embeddings(matrix, result.components)
    return replace(Ranking.of(result.lists, vectors), scores=result.scores, embeddings=embeddings)


def check_result(result: Ranking, ranking: Ranking, method_name: str) -> Ranking:
    """Validate a plug-in method's `result` for the input `ranking`, since kernels trust their input."""
    lists, shape, source = np.asarray(result.lists), ranking.lists.shape, f"the result of {method_name}"
    if lists.shape != shape:
        raise InputError(f"{method_name} returned shape {lists.shape}; it must return lists of shape {shape}")
    if ranking.queries:
        lists = as_query_lists(lists, source, ranking.gallery_size)
    else:
        lists = np.ascontiguousarray(as_lists(lists, source)[:, : shape[1]])
    scores = None if result.scores is None else np.asarray(result.scores, np.float32)
    if scores is not None and (scores.shape != shape or not (np.diff(scores) <= 0).all()):
        raise InputError(f"{source}: its scores must have the shape {shape}, and not rise along a list")
    is_ranks = getattr(result.space, "lists", None) is result.lists
    space = Ranking.of(lists, result.space.vectors).space if is_ranks else result.space
    return replace(result, lists=lists, space=space, scores=scores)
