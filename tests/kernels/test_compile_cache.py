"""Cached kernels are recompiled when, and only when, something that they use has changed."""

import importlib
import sys

import pytest

from ctxexp.kernels import compile_cache

SOURCES = {
    "constants": "OFFSET = 1\nFACTOR = 2\nUNUSED = 3\n",
    "intrinsics": """
from numba import types
from numba.extending import intrinsic

@intrinsic
def combine(typing_context, left, right):
    return types.int64(types.int64, types.int64), lambda _, builder, __, operands: builder.add(*operands)
""",
    "callee": """
from ctxexp.kernels import kernel
from . import constants
from .constants import OFFSET
from .intrinsics import combine

@kernel
def transform(value):
    return combine(value * constants.FACTOR, OFFSET)
""",
    "caller": """
from ctxexp.kernels import kernel
from .callee import transform

@kernel
def call_transform(value):
    return transform(value)

@kernel
def negate(value):
    return -value
""",
}


@pytest.fixture
def import_caller(tmp_path, monkeypatch):
    """Write `SOURCES` as a package, and return a function that imports it as a new process would."""
    (tmp_path / "cached_package").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / "cached_package" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def unload_package():
        compile_cache._hash_module_source.cache_clear()
        for name in [name for name in sys.modules if name.startswith("cached_package")]:
            del sys.modules[name]

    def import_again():
        unload_package()
        return importlib.import_module("cached_package.caller")

    yield import_again
    unload_package()


@pytest.mark.parametrize(
    ("module_name", "old_text", "new_text", "expected"),
    [
        ("constants", "UNUSED = 3", "UNUSED = 4", 21),
        ("constants", "OFFSET = 1", "OFFSET = 5", 25),
        ("constants", "FACTOR = 2", "FACTOR = 3", 31),
        ("intrinsics", "builder.add", "builder.sub", 19),
        ("callee", "value * constants", "value + constants", 13),
    ],
)
def test_edit_recompiles_only_dependent_kernels(
    tmp_path, import_caller, module_name, old_text, new_text, expected
):
    caller = import_caller()
    assert (caller.call_transform(10), caller.negate(10)) == (21, -10)
    path = tmp_path / "cached_package" / f"{module_name}.py"
    path.write_text(SOURCES[module_name].replace(old_text, new_text))

    caller = import_caller()
    assert (caller.call_transform(10), caller.negate(10)) == (expected, -10)
    assert bool(caller.call_transform.stats.cache_hits) == (expected == 21)
    assert caller.negate.stats.cache_hits


def test_renamed_argument_class_is_cache_miss(tmp_path, import_caller):
    path = tmp_path / "cached_package" / "caller.py"
    source = """
from collections import namedtuple
from ctxexp.kernels import kernel

{0} = namedtuple("{0}", "left right")

@kernel
def add_fields(pair):
    return pair.left + pair.right
"""
    for class_name in ("Pair", "Operands"):
        path.write_text(source.format(class_name))
        caller = import_caller()
        assert caller.add_fields(getattr(caller, class_name)(1, 2)) == 3
