"""Drift detection: p-values against scipy, simulated false alarm rates, and detected changes."""

import numpy as np
import pytest
from scipy.stats import fisher_exact, mannwhitneyu

from benchmarks.drift import simulate_detection_rates
from methods.drift import significance
from methods.drift.comparison import detect_drift
from methods.numerics.histogram import Histogram
from methods.pipeline.state import to_state
from model_store import format
from schemas.limits import Limits
from tests.support.in_process import fit_in_process, make_table


def make_histogram(*counts):
    return Histogram(np.array(counts, float), np.array(counts, float))


def run_drift_check(model, rows):
    return detect_drift(model, make_table(rows), Limits())


def sample_normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize(
    "table", [[[50, 0], [40, 10]], [[90, 10], [25, 25]], [[30, 0], [8e5, 2e5]], [[5, 5], [0, 50]]]
)
def test_proportion_p_value_matches_fisher_exact(table):
    exact = 2 * min(fisher_exact(table, side).pvalue for side in ("less", "greater"))
    p_value = significance._compute_proportion_p_value(
        make_histogram(*table[0]), make_histogram(*table[1])
    )
    assert p_value == pytest.approx(exact, rel=0.3)


def test_rank_p_value_matches_mann_whitney():
    reference, current = np.array([30, 50, 40, 20]), np.array([10, 25, 35, 30])
    ranks = ((reference + current).cumsum() - (reference + current) / 2) / (
        reference + current
    ).sum()
    expected = mannwhitneyu(
        *(np.repeat(range(4), counts) for counts in (reference, current)), use_continuity=False
    )
    p_value = significance._compute_mean_score_p_value(
        make_histogram(*reference), make_histogram(*current), ranks
    )
    assert p_value == pytest.approx(expected.pvalue, rel=0.05)


def test_psi_matches_formula():
    psi = significance.compute_psi(make_histogram(5e6, 5e6), make_histogram(8e6, 2e6))
    assert psi == pytest.approx(0.3 * np.log(0.8 / 0.5) - 0.3 * np.log(0.2 / 0.5))


@pytest.mark.parametrize(
    ("training", "n_features", "n_repeats"),
    [((40, False), 3, 40), ((500, True), 3, 40), ((200, False), 300, 10)],
)
def test_false_alarm_rate_is_low_and_power_is_high(training, n_features, n_repeats):
    false_alarms, shift_power, scale_power = simulate_detection_rates(
        training, n_features, [50, 2000], n_repeats
    ).T
    assert false_alarms.mean() <= 0.05
    assert shift_power.min() >= 0.75
    assert scale_power[1] >= (0.9 if training[0] > 40 else 0.5)


@pytest.mark.parametrize(("shift", "expected"), [(0.1, False), (0.3, True)])
def test_large_sample_drifts_only_above_min_effect_size(shift, expected):
    result = run_drift_check(
        fit_in_process("pca", sample_normal(0, 20_000, 2)),
        sample_normal(1, 10**6, 2) + np.array([shift, 0]),
    )
    assert (result.drifted, result.features["x0"].drifted) == (expected, expected)


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        (lambda x: x + 1, "is higher: its median went from"),
        (lambda x: x / 2, "is less spread out"),
        (lambda x: np.where(np.arange(len(x)) % 4, x, np.nan), "is missing in 25.0% of the rows"),
        (lambda x: x * np.nan, "is missing in 100.0%"),
    ],
)
def test_verdict_names_feature_and_describes_change(change, expected_text):
    rows = sample_normal(1, 400, 3)
    rows[:, 1] = change(rows[:, 1])
    result = run_drift_check(
        fit_in_process("pca", sample_normal(0, 1000, 3), preprocess={"missing": "error"}), rows
    )
    assert [name for name, feature in result.features.items() if feature.drifted] == ["x1"]
    assert f"'x1' {expected_text}" in result.verdict


def test_discrete_features_drift_on_values_but_not_on_float32_rounding():
    rows = np.column_stack(
        [np.tile([0, 1], 200), np.full(400, 5.1), sample_normal(0, 400).round() / 10]
    )
    model = fit_in_process("pca", rows)
    assert not run_drift_check(model, rows.astype(np.float32)).drifted
    assert all(feature.drifted for feature in run_drift_check(model, rows * 0.9).features.values())


def test_scale_change_is_detected_in_zero_inflated_feature():
    def sample_zero_inflated(seed):
        z = sample_normal(seed, 5000, 2)
        return np.where(z > 1.3, np.exp(sample_normal(seed + 2, 5000, 2) / 2), 0)

    features = run_drift_check(
        fit_in_process("pca", sample_zero_inflated(0)), sample_zero_inflated(1) / [2, 1]
    ).features
    assert [feature.drifted for feature in features.values()] == [True, False]


def test_joint_distribution_change_is_detected_by_outliers_or_clusters():
    def sample_correlated(seed, sign):
        x, noise = sample_normal(seed, 2, 1000)
        return np.column_stack([x, sign * x + 0.2 * noise])

    result = run_drift_check(
        fit_in_process("pca", sample_correlated(0, 1), {"n_components": 1}),
        sample_correlated(1, -1),
    )
    assert (result.outliers_drifted, result.drifted) == (True, True)
    assert not any(feature.drifted for feature in result.features.values())

    def sample_corner_clusters(seed, counts):
        return np.repeat([[0, 0], [9, 9], [0, 9], [9, 0]], counts, 0) + sample_normal(seed, 1000, 2)

    model = fit_in_process("kmeans", sample_corner_clusters(0, [250] * 4), {"n_clusters": 4})
    result = run_drift_check(model, sample_corner_clusters(1, [400, 400, 100, 100]))
    assert sorted(result.clusters.shares) == pytest.approx([0.1, 0.1, 0.4, 0.4])
    assert (result.clusters.drifted, result.drifted) == (True, True)
    assert not any(feature.drifted for feature in result.features.values())


def test_baseline_size_is_independent_of_row_count():
    def get_encoded_size(n_rows):
        model = fit_in_process("pca", sample_normal(0, n_rows, 3))
        return len(format.encode_model(model.document, {"baseline": to_state(model)["baseline"]}))

    assert get_encoded_size(50_000) == pytest.approx(get_encoded_size(200), abs=100)
