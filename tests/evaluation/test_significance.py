import numpy as np
from pytest import approx

from ctxexp.evaluation.significance import adjust_holm, compute_paired_p_value


def test_few_classes_are_enumerated():
    groups = np.repeat(list("abcde"), 100)
    assert compute_paired_p_value(np.zeros(500), np.ones(500), groups) == approx(2 / 2**5)


def test_a_gain_in_all_of_17_classes_survives_30_comparisons():
    before = np.random.default_rng(0).uniform(0, 90, 1360)
    p = compute_paired_p_value(before, before + 1, np.arange(1360) % 17)
    assert adjust_holm([p] + [0.5] * 29)[0] < 0.01


def test_a_gain_in_one_class_is_not_many_gains():
    groups = np.arange(1360) % 17
    after = 5.0 * (groups == 0) + np.random.default_rng(0).normal(0, 0.1, 1360)
    assert compute_paired_p_value(np.zeros(1360), after, None) < 1e-6
    assert compute_paired_p_value(np.zeros(1360), after, groups) > 0.05


def test_false_positive_rate_holds_with_correlated_classes():
    rng, groups = np.random.default_rng(0), np.arange(400) % 10
    shifts = (rng.normal(size=10)[groups] + rng.normal(0, 0.2, 400) for _ in range(200))
    assert (
        0.01
        <= np.mean([compute_paired_p_value(np.zeros(400), after, groups) < 0.05 for after in shifts])
        <= 0.09
    )


def test_p_value_is_repeatable_two_sided_and_drops_nan():
    before, after = np.random.default_rng(1).random((2, 60))
    p = compute_paired_p_value(before, after)
    assert 0 < p < 1
    assert (
        p == compute_paired_p_value(after, before) == compute_paired_p_value([*before, np.nan], [*after, 1])
    )


def test_p_value_is_one_without_two_changed_groups():
    assert compute_paired_p_value([1, 2], [1, 2]) == compute_paired_p_value([np.nan], [np.nan], ["a"]) == 1
    assert compute_paired_p_value([1, 2], [3, 4], ["a", "a"]) == 1


def test_holm_matches_worked_example():
    assert adjust_holm([0.01, np.nan, 0.04, 0.03, 0.9]) == approx(
        [0.04, np.nan, 0.09, 0.09, 0.9], nan_ok=True
    )
    assert adjust_holm([0.6, 0.7]).tolist() == [1, 1]
    assert len(adjust_holm([])) == 0
