"""A Numba disk cache that follows a kernel's dependencies across modules.

Machine code contains copies of the kernels, constants and intrinsics that it uses, but Numba invalidates it
only when the kernel's own file changes. This cache adds a hash of those dependencies to the key.
"""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

_LIBRARY_PACKAGES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy", "scipy"}
"""Packages whose functions and classes are identified by name, without inspecting their code."""


class DependencyAwareCache(FunctionCache):
    """The disk cache of one kernel. Its dependencies are hashed on the first call, not at import."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(dispatcher.py_func)
        self._dispatcher = dispatcher
        # Hash the files of intrinsics now: by the first call, they may differ from the imported code.
        for name in dispatcher.py_func.__code__.co_names:
            if isinstance(value := dispatcher.py_func.__globals__.get(name), _Intrinsic):
                _hash_module_source(value.__module__)

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        dependencies = self._dispatcher, *(type(argument_type) for argument_type in signature)
        description = "\n".join(_describe_value(dependencies, set()))
        return *super()._index_key(signature, codegen), hashlib.sha256(description.encode()).hexdigest()

    def _load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            self._cache_file._load_index()
        except AttributeError, ImportError:  # The pickled signatures refer to a class that was renamed.
            self.flush()
        return super()._load_overload(signature, target_context)


def _describe_value(value: Any, visited_ids: set[int]) -> Iterator[str]:
    """Yield strings that determine the effect of `value` on machine code, and are equal in every process."""
    if isinstance(value, tuple | list):
        yield f"{type(value).__name__} {len(value)} {getattr(value, '_fields', '')}"
        for element in value:
            yield from _describe_value(element, visited_ids)
    elif isinstance(value, set | frozenset):
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, dict):
        yield from _describe_value(list(value.items()), visited_ids)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names} {value.co_varnames} {value.co_exceptiontable.hex()}"
        yield from _describe_value(value.co_consts, visited_ids)
    elif isinstance(value, Dispatcher | _Intrinsic | FunctionType | type):
        yield f"{value.__module__}.{value.__qualname__}"  # type: ignore[union-attr]
        if id(value) not in visited_ids and not _is_library_module(value.__module__):
            visited_ids.add(id(value))
            yield from _describe_definition(value, visited_ids)
    elif isinstance(value, ModuleType):
        yield value.__name__
    else:
        yield type(value).__qualname__ if " at 0x" in (text := repr(value)) else text


def _describe_definition(definition: Any, visited_ids: set[int]) -> Iterator[str]:
    if isinstance(definition, Dispatcher):
        yield from _describe_value((definition.targetoptions, definition.py_func), visited_ids)
    elif isinstance(definition, FunctionType):
        closure_values = [cell.cell_contents for cell in definition.__closure__ or ()]
        parts = definition.__code__, definition.__defaults__, closure_values, _find_globals(definition)
        yield from _describe_value(parts, visited_ids)
    elif isinstance(definition, type) and issubclass(definition, tuple):
        yield repr((getattr(definition, "_fields", ()), getattr(definition, "_field_defaults", {})))
    else:
        # The module of an intrinsic or a Numba type can register code that no name refers to.
        namespace = vars(sys.modules[definition.__module__])
        constants = {name: value for name, value in namespace.items() if name.isupper()}
        yield _hash_module_source(definition.__module__)
        yield from _describe_value((constants, inspect.unwrap(definition)), visited_ids)


def _find_globals(function: FunctionType) -> list[tuple[str, Any]]:
    """Return the globals that `function` refers to, including the attributes of modules among them."""
    names = dict.fromkeys(_iterate_names(function.__code__))
    namespaces, references = [function.__globals__], []
    for namespace in namespaces:
        for name in filter(namespace.__contains__, names):
            references.append((name, value := namespace[name]))
            is_project_module = isinstance(value, ModuleType) and not _is_library_module(value.__name__)
            if is_project_module and not any(vars(value) is searched for searched in namespaces):
                namespaces.append(vars(value))
    return references


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


def _is_library_module(module_name: str) -> bool:
    return module_name.partition(".")[0] in _LIBRARY_PACKAGES


@cache
def _hash_module_source(module_name: str) -> str:
    path = getattr(sys.modules[module_name], "__file__", None)
    return hashlib.sha256(Path(path).read_bytes()).hexdigest() if path else ""
