"""Contextual image retrieval on plain arrays. The methods are in `ctxexp.rerank`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ctxexp.api import chain, estimate, measure, project, rank
    from ctxexp.features.api import extract_features
    from ctxexp.index import Index
    from ctxexp.index.transformer import RerankTransformer

__all__ = [
    "Index",
    "RerankTransformer",
    "chain",
    "estimate",
    "extract_features",
    "measure",
    "project",
    "rank",
]

_MODULES = {
    "Index": "ctxexp.index",
    "RerankTransformer": "ctxexp.index.transformer",
    "extract_features": "ctxexp.features.api",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `ctxexp --help` does not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES.get(name, "ctxexp.api")), name)
