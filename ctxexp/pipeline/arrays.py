"""The pipeline for arrays, tensors and data frames, on which the Python functions are built."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctxexp.errors import InputError, emit_warning, format_python_parameter, use_parameter_formatter
from ctxexp.io.frames import convert_frame
from ctxexp.parameters import check_parameters
from ctxexp.pipeline.core import Pipeline
from ctxexp.pipeline.inputs import PipelineInput
from ctxexp.pipeline.options import InputShape, RankingOptions
from ctxexp.pipeline.stages import Stage
from ctxexp.pipeline.steps import RerankMethod, configure_steps, get_step_key
from ctxexp.space import ListedSpace, MatrixSpace, RankSpace, VectorSpace
from ctxexp.utils.devices import resolve_search_device
from ctxexp.validation import (
    as_bit_vectors,
    as_distances,
    as_padded_lists,
    as_scored_lists,
    as_vectors,
    check_nonzero_rows,
    is_sparse,
)

DEFAULT_DEPTH = 1000

DATA_ARGUMENTS = {
    "lists": "Ranked lists [n, L] of ids, best first; -1 pads a short list. A list of such arrays is fused.",
    "features": "Vectors [n, d]. Without `lists`, they are ranked first. A list of such arrays is fused.",
    "distances": "A matrix [n, n], a sparse kNN graph, or with `lists` their distances [n, L].",
    "similarities": "As `distances`, where larger is closer.",
    "queries": "Vectors [m, d] of separate queries, which are compared with `features`.",
    "depth": f"The length L of the lists. By default that of `lists`, or else {DEFAULT_DEPTH:,}.",
    "metric": "euclidean (the default), cosine, cityblock, braycurtis or hamming.",
    "index": "auto (the default), exact, balltree or faiss.",
    "device": "The torch device for exact search, such as cuda. The default is the CPU.",
    "return_scores": "Return (scores, lists). The float32 scores do not rise along a list.",
}
"""The arguments that every method takes beside its own parameters."""


def rerank_arrays(
    methods: Sequence[tuple[RerankMethod[Any], Mapping[str, Any]]], return_scores: bool = False, **data: Any
) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    """Run a chain of methods with their parameters on `data`, the keywords in `DATA_ARGUMENTS`."""
    stage = run_on_arrays(methods, **data)
    is_input = stage.source is not None and stage.source.lists is not None  # perhaps the caller's own array
    lists = stage.lists.copy() if is_input else stage.lists
    return (stage.compute_scores(), lists) if return_scores else lists


@use_parameter_formatter(format_python_parameter)
def run_on_arrays(
    methods: Sequence[tuple[RerankMethod[Any], Mapping[str, Any]]],
    *,
    depth: int | None = None,
    metric: str | None = None,
    index: str = "auto",
    device: str = "cpu",
    **arrays: Any,
) -> Stage:
    """Validate the arguments, run the pipeline, and return its last stage."""
    options = check_ranking_options(depth=depth, metric=metric, index=index)
    inputs = build_inputs(options, **arrays)
    if not methods and len(inputs) > 1:
        raise InputError(f"rank takes one array, not {len(inputs)}; fuse several with a method, such as rrf")
    list_depths = [source.lists.shape[1] for source in inputs if source.lists is not None]
    widths = [0 if (vectors := source.gallery.vectors) is None else vectors.shape[1] for source in inputs]
    shape = InputShape(
        gallery_size=len(inputs[0].gallery),
        query_count=inputs[0].query_count,
        input_count=len(inputs),
        dimension_count=max(widths),
        list_depth=min(list_depths, default=None),
    )
    depth = shape.resolve_depth(options.depth or min(shape.list_depth or DEFAULT_DEPTH, shape.max_depth))
    steps = configure_steps({get_step_key(i): method for i, method in enumerate(methods)}, shape, depth)
    pipeline = Pipeline(depth=depth, steps=steps, index=options.index, device=resolve_search_device(device))
    pipeline.check_memory(shape)
    return pipeline.run(inputs)


def check_ranking_options(**values: Any) -> RankingOptions:
    return RankingOptions(**check_parameters(RankingOptions, values, "ranking"))


def build_inputs(
    options: RankingOptions,
    lists: Any = None,
    features: Any = None,
    distances: Any = None,
    similarities: Any = None,
    queries: Any = None,
) -> list[PipelineInput]:
    """Validate the arrays, and return an input for each set of them."""
    arguments = {"features": features, "distances": distances, "similarities": similarities}
    spaces = {name: _split_inputs(value) for name, value in arguments.items() if value is not None}
    if len(spaces) > 1:
        raise InputError(f"{' and '.join(spaces)} each define the distances; pass one of them")
    if lists is None and not spaces:
        raise InputError("there is no input; pass features, distances, similarities or lists")
    if queries is not None and lists is not None:
        raise InputError("queries cannot be added to lists; pass features= and queries=, and no lists")
    if queries is not None and features is None:
        raise InputError("queries are compared with features; pass features= too")

    name, arrays = next(iter(spaces.items()), ("lists", _split_inputs(lists)))
    all_lists = [None] * len(arrays) if lists is None else _split_inputs(lists)
    all_queries = [queries] * len(arrays) if queries is None or len(arrays) == 1 else list(queries)
    for other_name, others in (("lists", all_lists), ("queries", all_queries)):
        if len(others) != len(arrays):
            raise InputError(
                f"{other_name} has {len(others)} inputs but {name} has {len(arrays)}; pass one for each"
            )
    inputs = [
        _build_input(options, name, *parts) for parts in zip(arrays, all_lists, all_queries, strict=True)
    ]
    sizes = sorted({(len(source.gallery), source.query_count) for source in inputs})
    if len(sizes) > 1:
        raise InputError(
            f"the inputs have (items, queries) of {sizes[0]} and {sizes[-1]}; expected equal row counts"
        )
    return inputs


def build_vector_input(options: RankingOptions, features: Any, queries: Any = None) -> PipelineInput:
    """Validate one set of `features` and its separate `queries`."""
    arguments = {"features": features} if queries is None else {"features": features, "queries": queries}
    parts = [as_vectors(convert_frame(value, name), name) for name, value in arguments.items()]
    if len(parts[0]) < 2:
        raise InputError("features has fewer than 2 items; pass a row for each item")
    if parts[-1].shape[1] != parts[0].shape[1]:
        raise InputError(
            f"queries have {parts[-1].shape[1]} values each and features {parts[0].shape[1]}; "
            "use one model for both"
        )
    metric = options.metric or "euclidean"
    options.check_metric(metric)
    if metric == "cosine":
        for name, part in zip(arguments, parts, strict=True):
            check_nonzero_rows(part, name)
    if metric == "hamming":
        parts = np.split(as_bit_vectors(np.vstack(parts), "features"), [len(parts[0])])
    return PipelineInput(VectorSpace(parts[0], metric), None if queries is None else parts[1])


def _build_input(options: RankingOptions, name: str, array: Any, lists: Any, queries: Any) -> PipelineInput:
    """Return the input for `array`, the value of the argument `name`, with its `lists` and `queries`."""
    is_similarity = name == "similarities"
    if name != "features":
        options.check_metric(None)
    if name == "lists":
        lists = as_padded_lists(lists, name, warn=emit_warning)
        return PipelineInput(RankSpace(lists), lists=lists)
    if name == "features":
        source = build_vector_input(options, array, queries)
    elif _has_listed_scores(array, lists):
        ids, scores = (array, None) if lists is None else (lists, array)
        space = ListedSpace(*as_scored_lists(ids, scores, name, is_similarity, warn=emit_warning))
        return PipelineInput(space, lists=space.lists)
    else:
        source = PipelineInput(MatrixSpace(as_distances(array, name, is_similarity)))
    if lists is None:
        return source
    lists = as_padded_lists(lists, "lists", warn=emit_warning)
    if len(lists) != len(source.gallery):
        raise InputError(
            f"lists has {len(lists):,} rows but {name} has {len(source.gallery):,}; expected equal row counts"
        )
    return PipelineInput(source.gallery, lists=lists)


def _has_listed_scores(scores: Any, lists: Any) -> bool:
    """Return whether `scores` is a kNN graph, or has a value for each entry of `lists`.

    With full lists a matrix of all pairs has that shape too, but its rows are not sorted.
    """
    if lists is None or is_sparse(scores):
        return lists is None and is_sparse(scores)
    shape = np.shape(scores)
    if shape != np.shape(lists) or len(shape) != 2 or shape[0] != shape[1]:
        return shape == np.shape(lists)
    differences = np.diff(np.asarray(scores[-32:].tolist() if hasattr(scores, "detach") else scores)[-32:])
    return bool((differences >= 0).all() or (differences <= 0).all())


def _split_inputs(value: Any) -> Sequence[Any]:
    """Return the inputs in `value`: a Python list of matrices is several, and a list of rows is one."""
    is_several = isinstance(value, list | tuple) and value and np.ndim(value[0]) == 2
    return value if is_several and np.shape(value[0])[0] > 1 else [value]
