"""The stages as functions of arrays, tensors and data frames."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctxexp.errors import (
    InputError,
    emit_warning,
    format_python_parameter,
    make_unknown_choice_error,
    use_parameter_formatter,
)
from ctxexp.evaluation.estimates import compute_estimates
from ctxexp.evaluation.ground_truth import GroundTruth
from ctxexp.evaluation.judgements import GRADES
from ctxexp.evaluation.protocols import build_scorer
from ctxexp.parameters import Count, check_parameters, check_value
from ctxexp.pipeline.arrays import build_vector_input, check_ranking_options, rerank_arrays, run_on_arrays
from ctxexp.pipeline.inputs import PipelineInput
from ctxexp.projection import PROJECTIONS
from ctxexp.rerank.method import Method
from ctxexp.validation import as_labels, as_lists, as_query_lists, find_identical_rows


def rank(
    features: Any = None,
    *,
    distances: Any = None,
    similarities: Any = None,
    queries: Any = None,
    depth: int | None = None,
    metric: str | None = None,
    index: str = "auto",
    device: str = "cpu",
    return_scores: bool = False,
) -> Any:
    """Find each item's nearest items.

    Args:
        features: Vectors [n, d].
        distances: In place of `features`, a matrix [n, n] or a sparse kNN graph.
        similarities: As `distances`, where larger is closer.
        queries: Vectors [m, d] to search for among `features`.
        depth: The length L of the lists; by default 1,000. It is capped to n.
        metric: euclidean (the default), cosine, cityblock, braycurtis or hamming.
        index: auto, exact, balltree or faiss.
        device: The torch device for exact search, such as cuda.
        return_scores: Return (distances, lists). The float32 distances do not fall along a list.

    Returns:
        int32 [n, L], each item first in its own list; with `queries`, [m, L] of row numbers of `features`.
    """
    arrays = {"features": features, "distances": distances, "similarities": similarities, "queries": queries}
    stage = run_on_arrays([], depth=depth, metric=metric, index=index, device=device, **arrays)
    return (stage.compute_distances(), stage.lists) if return_scores else stage.lists


def chain(*steps: Method | tuple[Method, Mapping[str, Any]], **data: Any) -> Any:
    """Run methods one after another: `chain(aqe, (cprr, {"k": 40}), features=x)`.

    Args:
        steps: Methods, or pairs of a method and its parameters. The first one fuses several inputs.
        data: The data arguments of a method: `lists`, `features`, `distances`, `similarities`, `queries`,
            `depth`, `metric`, `index`, `device` and `return_scores`.

    Returns:
        The last method's result.
    """
    if not steps:
        raise InputError("chain has no method; pass at least one, as in chain(aqe, cprr, features=x)")
    return rerank_arrays([step if isinstance(step, tuple) else (step, {}) for step in steps], **data)


@use_parameter_formatter(format_python_parameter)
def project(
    features: Any, method: str = "umap", *, seed: int = 0, metric: str | None = None, **options: Any
) -> np.ndarray:
    """Reduce vectors to fewer dimensions.

    Args:
        features: Vectors [n, d].
        method: umap or pca.
        seed: The seed of the random initialization.
        metric: The metric of `features`, as for `rank`.
        options: The keys of the projection's config, such as `dimensions`.

    Returns:
        float32 [n, dimensions].
    """
    if method not in PROJECTIONS:
        raise make_unknown_choice_error("projection", method, PROJECTIONS)
    parameters = check_parameters(PROJECTIONS[method], options, "projection")
    source = build_vector_input(check_ranking_options(metric=metric), features)
    return PROJECTIONS[method](source.scaled_space, seed, **parameters)


@use_parameter_formatter(format_python_parameter)
def measure(
    lists: Any,
    labels: Any = None,
    *,
    query_labels: Any = None,
    cameras: Any = None,
    query_cameras: Any = None,
    judgements: Sequence[Mapping[str, Any]] | None = None,
    features: Any = None,
    queries: Any = None,
    metric: str | None = None,
    protocol: str = "auto",
    per_query: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Evaluate ranked lists against labels or relevance judgements.

    Args:
        lists: Ranked lists [n, L]; with `query_labels` or `judgements`, [m, L] of gallery ids.
        labels: The class of each gallery item.
        query_labels: The class of each separate query.
        cameras: The camera of each gallery item, for re-identification.
        query_cameras: The camera of each separate query.
        judgements: For each query, its gallery ids under the keys `easy`, `hard` and `junk`. With numeric
            grades, its relevant ids under `easy` and their grades under `gains`.
        features: The gallery's vectors. With them, `reid` and `revisited` follow each list by the plain
            order, as the published protocols do.
        queries: The separate queries' vectors. One that equals a gallery vector is not its own match.
        metric: The metric of `features`, as for `rank`.
        protocol: auto, udlf, metric, reid or revisited.
        per_query: Return each measure's float32 array [m], not its mean.
        options: The keys of the protocol's config, such as `precision=[1, 5]`.

    Returns:
        Each measure by name, in percent.
    """
    if labels is None and judgements is None:
        raise InputError("measure needs labels or judgements; without them, use estimate(lists)")
    source = None
    if features is not None:
        source = build_vector_input(check_ranking_options(metric=metric), features, queries)
    if query_labels is None and judgements is None:
        lists, query_count = as_lists(lists, "lists"), 0
        gallery_size = len(lists)
    else:
        gallery_size = (
            len(labels) if labels is not None else _infer_gallery_size(lists, judgements or (), source)
        )
        lists = as_query_lists(lists, "lists", gallery_size)
        query_count = len(lists)

    def stack_labels(name: str, gallery_values: Any, query_values: Any) -> np.ndarray | None:
        if gallery_values is None:
            return None
        if query_count and query_values is None:
            raise InputError(f"{name} covers only the gallery; pass query_{name} too")
        query_parts = [as_labels(query_values, f"query_{name}", query_count)] if query_count else []
        return np.concatenate([as_labels(gallery_values, name, gallery_size), *query_parts])

    if source and (len(source.gallery), source.query_count or len(source.gallery)) != (
        gallery_size,
        len(lists),
    ):
        raise InputError(
            f"features and queries have {len(source.gallery):,} and {source.query_count:,} rows, but there "
            f"are {gallery_size:,} gallery items and {query_count:,} queries; pass the ranked vectors"
        )
    query_gallery_ids = None
    if source and source.queries is not None:
        query_gallery_ids = find_identical_rows(np.asarray(source.gallery.vectors), source.queries)
    ground_truth = GroundTruth(
        stack_labels("labels", labels, query_labels),
        stack_labels("cameras", cameras, query_cameras),
        None if judgements is None else list(map(dict, judgements)),
        query_gallery_ids,
    )
    sizes = gallery_size + query_count, query_count, lists.shape[1]
    scorer = build_scorer({"name": protocol, **options}, ground_truth, *sizes, has_distances=bool(source))
    for message in scorer.warnings:
        emit_warning(message)
    scores = scorer(lists, source.score_gallery if source else None)
    return dict(scores.per_query if per_query else scores.values)


@use_parameter_formatter(format_python_parameter)
def estimate(lists: Any, k: int = 20) -> dict[str, float]:
    """Describe how often a query's `k` nearest items list each other, without labels.

    Args:
        lists: Ranked lists [n, L].
        k: The size of the neighborhoods.

    Returns:
        Authority and reciprocal density in percent. Re-ranking raises both, even on noise, so they do not
        tell which of two methods is better.
    """
    estimates = compute_estimates(as_lists(lists, "lists"), check_value(k, Count, "k"))
    return {name: float(values.mean(dtype=np.float64)) for name, values in estimates.items()}


def _infer_gallery_size(
    lists: Any, judgements: Sequence[Mapping[str, Any]], source: PipelineInput | None
) -> int:
    if source:
        return len(source.gallery)
    judged_ids = (query.get(grade, ()) for query in judgements for grade in GRADES)
    return 1 + int(max(np.max(np.asarray(ids), initial=0) for ids in (lists, *judged_ids)))
