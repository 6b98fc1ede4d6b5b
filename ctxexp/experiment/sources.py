"""The dataset of an experiment, and the sources of its vectors, distances or lists."""

from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from ctxexp import features
from ctxexp.datasets import Dataset, PrecomputedInput
from ctxexp.datasets.benchmarks import BENCHMARKS, load_benchmark, load_digit_images
from ctxexp.errors import InputError, make_unknown_choice_error
from ctxexp.experiment.settings import Group, Settings, drop_keys
from ctxexp.features.extraction import Extraction
from ctxexp.parameters import check_parameters
from ctxexp.pipeline.options import InputShape
from ctxexp.utils.cache import Cache

USER_DATASETS = {
    "folder": "image_directory",
    "embeddings": "embeddings",
    "distances": "distances",
    "rankings": "rankings",
}
"""Maps a config's name to its module in `datasets`, whose loader is `load_<module>`."""
TYPICAL_DIMENSION_COUNT = 1024
"""Stands for the length of features that are not extracted yet."""

FeatureSource = Extraction | PrecomputedInput


def load_dataset(settings: Settings, cache: Cache) -> Dataset:
    return load_dataset_group(settings.dataset, settings.data_dir, cache)


def load_dataset_group(group: Group, data_directory: str, cache: Cache) -> Dataset:
    """Load the dataset that the config group `dataset` describes."""
    name, keys = group.get("name"), drop_keys(group, "name")
    loader: Callable[..., Dataset]
    arguments: list[Any] = []
    if name in BENCHMARKS:
        loader, keys, arguments = load_benchmark, dict(group), [Path(data_directory)]
    elif name in USER_DATASETS:
        loader = getattr(
            import_module(f"ctxexp.datasets.{USER_DATASETS[name]}"), f"load_{USER_DATASETS[name]}"
        )
        arguments = [cache] if name == "folder" else []
    elif name == "digits":
        loader = load_digit_images
    else:
        raise make_unknown_choice_error("dataset.name", name, ["digits", *BENCHMARKS, *USER_DATASETS])
    return loader(*arguments, **check_parameters(loader, keys, "dataset"))


def find_sources(settings: Settings, cache: Cache, dataset: Dataset) -> Sequence[FeatureSource]:
    """Return the sources of the pipeline's inputs. Several are fused."""
    if dataset.images is None:
        if settings.feature or settings.fuse:
            raise InputError(
                f"feature and fuse need images, and dataset={settings.dataset['name']} has none; "
                "remove them, and fuse files with dataset.path=[a.npy,b.npy]"
            )
        return dataset.arrays
    if not settings.feature:
        raise InputError("feature is not set; choose one, as in feature=dinov2")
    return [
        Extraction(cache, dataset.images, features.check_feature_settings(group, settings.device))
        for group in (settings.feature, *settings.fuse)
    ]


def has_vectors(source: FeatureSource) -> bool:
    if isinstance(source, PrecomputedInput):
        return source.kind == "vectors"
    return not callable(features.get_descriptor_metric(source.settings["kind"]))


def get_metric(source: FeatureSource, requested: str | None) -> Any:
    """Return the name of the source's metric, or the function that computes a descriptor's matrix."""
    if isinstance(source, PrecomputedInput):
        return requested or source.metric or "euclidean"
    return requested or features.get_descriptor_metric(source.settings["kind"]) or "euclidean"


def get_source_key(source: FeatureSource) -> str:
    """Return a hash of the source's content."""
    return source.fingerprint if isinstance(source, PrecomputedInput) else source.key


def get_input_shape(dataset: Dataset, sources: Sequence[FeatureSource]) -> InputShape:
    arrays = [source for source in sources if isinstance(source, PrecomputedInput)]
    dimension_count = max((source.array.shape[1] for source in arrays), default=TYPICAL_DIMENSION_COUNT)
    return InputShape(
        gallery_size=len(dataset.names) - dataset.query_count,
        query_count=dataset.query_count,
        input_count=len(sources),
        dimension_count=dimension_count if all(map(has_vectors, sources)) else 0,
        list_depth=min((source.array.shape[1] for source in arrays if source.kind == "lists"), default=None),
    )


def estimate_source_memory(source: FeatureSource, item_count: int) -> int:
    """Return the bytes that loading `source` still allocates."""
    if isinstance(source, PrecomputedInput):
        return 0
    return 4 * item_count * (TYPICAL_DIMENSION_COUNT if has_vectors(source) else item_count)
