"""Bit operations for kernels."""

from typing import Any

from numba import types
from numba.extending import intrinsic


@intrinsic
def count_trailing_zeros(typing_context: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of the nonzero uint64 `word`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(types.boolean, True))

    return types.uint64(types.uint64), generate_code
