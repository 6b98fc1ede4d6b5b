"""Everything that can be checked about a run before its first slow stage."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ctxexp.datasets import Dataset
from ctxexp.errors import InputError, collect_warnings, make_unknown_choice_error
from ctxexp.evaluation.ground_truth import GroundTruth
from ctxexp.evaluation.protocols import build_scorer
from ctxexp.evaluation.scores import Scorer
from ctxexp.experiment.backends import select_backend
from ctxexp.experiment.settings import Group, Settings, drop_keys
from ctxexp.experiment.sources import (
    FeatureSource,
    estimate_source_memory,
    find_sources,
    get_input_shape,
    get_metric,
    get_source_key,
    has_vectors,
    load_dataset,
)
from ctxexp.parameters import check_parameters
from ctxexp.pipeline.core import Pipeline
from ctxexp.pipeline.options import InputShape
from ctxexp.pipeline.steps import configure_steps
from ctxexp.projection import PROJECTIONS
from ctxexp.rerank.method import Method, Step, import_method
from ctxexp.utils.cache import Cache
from ctxexp.utils.devices import resolve_search_device
from ctxexp.utils.filesystem import hash_json


@dataclass(frozen=True)
class ExperimentPlan:
    settings: Settings
    cache: Cache
    dataset: Dataset
    sources: Sequence[FeatureSource]
    shape: InputShape
    steps: Sequence[Step]
    pipeline: Pipeline
    scorer: Scorer | None
    warnings: Sequence[str]

    @cached_property
    def ground_truth_hash(self) -> str:
        truth = self.dataset.ground_truth or GroundTruth()
        judgements = (ids for query in truth.judgements or () for ids in query.values())
        arrays = [truth.labels, truth.cameras, *judgements]
        if truth.query_gallery_ids is not None and (truth.query_gallery_ids >= 0).any():
            arrays.append(truth.query_gallery_ids)
        return hash_json([None if array is None else array.tolist() for array in arrays])

    def compute_fingerprint(self) -> str:
        """Return a hash of everything that changes the run's results."""
        steps = [
            (step.method.hash_source(), step.parameters, str(getattr(step, "binary", "")))
            for step in self.steps
        ]
        settings = drop_keys(asdict(self.settings), "out", "cache_dir")
        source_keys, names = list(map(get_source_key, self.sources)), list(self.dataset.names)
        return hash_json([settings, source_keys, self.ground_truth_hash, version("ctxexp"), names, steps])

    def is_applicable(self, method: Method) -> bool:
        """Return whether `method` can run on this input with its defaults."""
        try:
            configure_steps({"rerank": (method, {})}, self.shape, self.pipeline.depth)
        except InputError:
            return False
        return True


def make_plan(settings: Settings) -> ExperimentPlan:
    """Load the dataset, and check `settings` against it."""
    cache, device = Cache(Path(settings.cache_dir)), resolve_search_device(settings.device)
    methods = {group: _load_method(settings, group) for group in settings.steps}
    with collect_warnings() as warnings:
        dataset = load_dataset(settings, cache)
        warnings += dataset.warnings
        sources = find_sources(settings, cache, dataset)
        shape = get_input_shape(dataset, sources)
        if shape.gallery_size < 2:
            raise InputError("dataset.path contains fewer than 2 items; give a collection to rank")
        projection = _check_projection(settings.projection, shape, [method for method, _ in methods.values()])
        depth = shape.resolve_depth(settings.ranking.depth)
        steps = configure_steps(methods, shape, depth)
        scorer = _build_scorer(settings, dataset, shape, depth)
    _check_exports(settings, shape, steps)
    steps[0] = replace(steps[0], exports_embeddings="embeddings" in settings.export)
    steps = [
        select_backend(settings.backend, step, depth, shape.item_count, 1 if index else shape.input_count)
        for index, step in enumerate(steps)
    ]
    for source in sources:
        settings.ranking.check_metric(
            get_metric(source, settings.ranking.metric) if has_vectors(source) else None
        )
    pipeline = Pipeline(
        depth=depth,
        steps=steps,
        index=settings.ranking.index,
        device=device,
        projection=projection,
        seed=settings.seed,
    )
    pipeline.check_memory(shape, sum(estimate_source_memory(source, shape.item_count) for source in sources))
    warnings += scorer.warnings if scorer else []
    return ExperimentPlan(settings, cache, dataset, sources, shape, steps, pipeline, scorer, warnings)


def _load_method(settings: Settings, group: str) -> tuple[Method, Group]:
    """Return the method of a step's config `group`, with the dataset's presets, and its parameters."""
    config = settings.steps[group]
    method = import_method(config.get("method"), group)
    return replace(method, presets=settings.presets.get(method.name, {})), drop_keys(config, "method")


def _build_scorer(settings: Settings, dataset: Dataset, shape: InputShape, depth: int) -> Scorer | None:
    if not dataset.ground_truth:
        if settings.protocol["name"] != "auto":
            raise InputError(f"protocol={settings.protocol['name']} needs labels; set dataset.labels")
        return None
    sizes = shape.item_count, shape.query_count, min(depth, shape.gallery_size)
    presets = settings.presets.get("protocol", {})
    return build_scorer(settings.protocol, dataset.ground_truth, *sizes, presets, not shape.list_depth)


def _check_projection(group: Group, shape: InputShape, methods: Sequence[Method]) -> dict[str, Any] | None:
    name = group.get("name")
    reads_vectors = any(method.needs == "vectors" or method.prefers_vectors for method in methods)
    if name == "none" or (group.get("optional") and (reads_vectors or not shape.dimension_count)):
        return None
    if name not in PROJECTIONS:
        raise make_unknown_choice_error("projection.name", name, ["none", *PROJECTIONS])
    if not shape.dimension_count:
        raise InputError(f"projection={name} needs vectors, and this input has none; use projection=none")
    parameters = check_parameters(PROJECTIONS[name], drop_keys(group, "name", "optional"), "projection")
    return {"name": name, **parameters}


def _check_exports(settings: Settings, shape: InputShape, steps: Sequence[Step]) -> None:
    causes = {
        "features": not shape.dimension_count and "this input has no vectors",
        "embeddings": not steps[0].method.embed and "they come from rerank=rfe",
        **dict.fromkeys(
            ["udlf", "udlf_matrix", "context"], shape.query_count and "it has no form for separate queries"
        ),
    }
    for name in settings.export:
        if cause := causes.get(name):
            raise InputError(f"export={name} is not possible: {cause}; remove it")
