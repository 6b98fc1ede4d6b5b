"""Conversion between a snapshot and a tree of JSON values and arrays.

The tree names no importable object: every class comes from the type annotations of the program.
"""

import json
from dataclasses import is_dataclass
from types import NoneType, UnionType
from typing import Any, get_args, get_type_hints

import numpy as np

from ctxexp.index.ids import IdTable
from ctxexp.index.settings import Settings
from ctxexp.index.snapshot import Snapshot, create_searcher
from ctxexp.index.two_stage import TwoStageSearcher
from ctxexp.rerank.models import Searcher
from ctxexp.space import Ranking, VectorSpace


def encode_snapshot(snapshot: Snapshot) -> dict[str, Any]:
    """Return the tree of `snapshot`."""
    searcher = snapshot.searcher
    fields = {
        "settings": snapshot.settings,
        "ids": snapshot.ids,
        "fitted_count": snapshot.fitted_count,
        "metadata": _encode_text(snapshot.metadata_json),
        "model": searcher,
    }
    if isinstance(searcher, TwoStageSearcher):
        fields |= {"model": searcher.reranker, "vectors": searcher.space.vectors, "lists": searcher.lists}
    return {name: _encode_value(value) for name, value in fields.items()}


def decode_snapshot(tree: dict[str, Any]) -> Snapshot:
    """Return the snapshot that `encode_snapshot` converted to `tree`."""
    settings, fitted_count = _decode_value(tree["settings"], Settings), tree["fitted_count"]
    fit = settings.method.fit
    model = _decode_value(tree["model"], get_type_hints(fit)["return"] if fit else NoneType)
    if not isinstance(model, Searcher):
        gallery = Ranking(tree["lists"], VectorSpace(tree["vectors"], settings.metric))
        model = create_searcher(settings, fitted_count, gallery, model)
    ids = _decode_value(tree["ids"], IdTable)
    return Snapshot(settings, ids, model, fitted_count, tree["metadata"].tobytes().decode())


def _encode_text(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)


def _is_record(kind: Any) -> bool:
    return is_dataclass(kind) or hasattr(kind, "_fields")


def _encode_value(value: Any) -> Any:
    if _is_record(kind := type(value)):
        fields = {name: _encode_value(getattr(value, name)) for name in get_type_hints(kind)}
        return {"record": kind.__name__, "fields": fields}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"strings": _encode_text(json.dumps(value.tolist()))}
    if isinstance(value, tuple):
        return list(map(_encode_value, value))
    return value.item() if isinstance(value, np.generic) else value


def _decode_value(value: Any, annotation: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode_value, value, get_args(annotation), strict=True))
    if not isinstance(value, dict):
        return value
    if annotation is np.ndarray:
        return np.array(json.loads(value["strings"].tobytes()), object)
    kinds = get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
    if not (records := {kind.__name__: kind for kind in kinds if _is_record(kind)}):
        return value
    kind = records[value["record"]]
    return kind(
        **{name: _decode_value(value["fields"][name], hint) for name, hint in get_type_hints(kind).items()}
    )
