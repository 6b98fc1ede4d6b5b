import numba
import numpy as np

from ctxexp.kernels.simd import LANES, broadcast_scalar, interleave_rows, load_vector, store_vector


def test_vector_operators_match_float32_arithmetic():
    @numba.njit
    def apply_operators(operands, output):
        a, b = load_vector(operands, 0), load_vector(operands, 1)
        store_vector(output, (0, 1), abs(a - b) * min(a, b) / (max(a, b) + broadcast_scalar(7)))
        return max(1, 2, 3) + min(np.arange(2, 5)) + abs(-1)

    a, b = operands = np.random.default_rng(0).normal(size=(2, LANES)).astype(np.float32)
    output = np.zeros((1, 3, LANES), np.float32)
    assert apply_operators(operands, output) == 6, "the overloaded functions must still accept scalars"
    assert (output[0, 1] == abs(a - b) * np.minimum(a, b) / (np.maximum(a, b) + 7)).all()
    assert not output[0, ::2].any()


def test_interleave_rows_clears_unused_lanes():
    interleave_rows(np.ones((LANES, 4), np.float32))
    rows = np.arange(12, dtype=np.float32).reshape(3, 4)
    assert (interleave_rows(rows) == np.pad(rows.T, ((0, 0), (0, LANES - 3)))).all()
