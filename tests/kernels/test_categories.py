import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from ctxexp.kernels.categories import find_distinct_values


@given(st.lists(st.text("abé字", max_size=3)) | st.lists(st.integers(-3, 3)))
@example([str(number % 700) for number in range(2000)])
@example([""])
def test_find_distinct_values_matches_numpy(labels):
    values = np.array(labels)[::-1]
    for actual, expected in zip(
        find_distinct_values(values), np.unique(values, return_inverse=True), strict=True
    ):
        np.testing.assert_array_equal(actual, expected, strict=True)
