"""Re-ranking methods by their command-line names: `from ctxexp.rerank import rfe`."""

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctxexp.rerank.method import Method

NAMES = tuple(module.name for module in iter_modules([str(Path(__file__).with_name("methods"))]))


def __getattr__(name: str) -> Method:
    if name not in NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.methods.{name}"), name)


def __dir__() -> list[str]:
    return list(NAMES)
