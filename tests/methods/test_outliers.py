import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from methods.outliers.neighborhoods import Neighborhoods, select_reference_rows
from methods.outliers.thresholds import calibrate_thresholds
from methods.pca.outlier_statistics import OutlierStatistics, compute_fold_statistics
from methods.pca.solvers import CovarianceSolver
from methods.pipeline.state import from_state
from model_store.migrations import migrate_state
from schemas.limits import Limits
from schemas.responses import ModelDocument
from tests.support.api import get_warning_codes
from tests.support.data import ROOT, load_penguins
from tests.support.in_process import fit_in_process, make_table, predict_in_process

PENGUINS = load_penguins()[0].to_numpy()
REDUCTIONS = ["pca", "kernel_pca"]
PARAMS = {
    "pca": {},
    "kernel_pca": {},
    "factor_analysis": {"n_components": 2},
    "kmeans": {"n_clusters": 4, "n_init": 1},
    "gaussian_mixture": {"n_clusters": 2, "covariance_type": "diag"},
    "dbscan": {},
}
MAIN_METHODS = ["pca", "kmeans", "gaussian_mixture"]


def make_correlated(rng, n_rows, n_features, noise=1):
    signal = rng.normal(size=(n_rows, 3)) @ np.random.default_rng(0).normal(size=(3, n_features))
    return signal + noise * rng.normal(size=(n_rows, n_features))


TABLES = {
    "skewed": lambda rng, n: np.exp(make_correlated(rng, n, 6) / 2),
    "discrete": lambda rng, n: make_correlated(rng, n, 8).round().clip(-2, 2),
    "wide": lambda rng, n: make_correlated(rng, n, 200),
    "sparse": lambda rng, n: 1.0 * (rng.random((n, 50)) < 0.1),
}


def predict_fields(model, rows, **options):
    return model.predict(make_table(rows), Limits(), **options).fields


def get_top_reasons(result):
    return [reasons[0]["feature"] for reasons in result["outlier_reasons"] if reasons]


def compute_thresholds(statistics, weights=None):
    weights = np.ones(len(statistics)) if weights is None else weights
    return calibrate_thresholds(
        statistics, weights, np.array([0.01]), np.zeros(statistics.shape[1])
    )[0]


@pytest.mark.parametrize("n_rows", [100, 150, 1000])
@pytest.mark.parametrize("n_statistics", [1, 4])
def test_thresholds_give_a_one_percent_false_positive_rate(n_rows, n_statistics):
    rng = np.random.default_rng(0)
    degrees = [2, 500, 5, 30][:n_statistics]
    fractions = []
    for _ in range(200):
        training, new_rows = np.split(
            rng.chisquare(degrees, (n_rows + 500, n_statistics)) ** 0.5, [n_rows]
        )
        fractions.append((new_rows > compute_thresholds(training)).any(axis=1).mean())
    assert 0.007 < np.mean(fractions) < 0.015


def test_a_gross_error_in_a_small_table_does_not_set_the_threshold():
    assert 3 < compute_thresholds(np.append(np.linspace(0, 3, 119), 1000)[:, None])[0] < 10


def test_heavy_tailed_statistic_does_not_raise_other_thresholds():
    uniform = np.linspace(0, 1, 1000)
    assert (
        compute_thresholds(np.column_stack([np.where(uniform < 0.02, 1e6, uniform), uniform]))[1]
        < 1.5
    )


def test_frequent_value_is_below_the_threshold():
    assert 1 + 1e-13 < compute_thresholds(np.repeat([[0.0], [1.0]], [970, 30], axis=0))[0] < 1.1


def test_thresholds_use_weighted_quantiles():
    statistics = np.linspace(0, 1, 2000)[:, None]
    weights = np.where(statistics[:, 0] < 0.5, 1000.0, 1.0)
    assert compute_thresholds(statistics, weights)[0] == pytest.approx(0.495, abs=0.002)


@pytest.mark.parametrize("method", REDUCTIONS)
@pytest.mark.parametrize("kind", TABLES)
def test_small_tables_of_any_kind_are_calibrated(method, kind):
    rng, make_rows = np.random.default_rng(1), TABLES[kind]
    new_rows = make_rows(rng, 1000)
    fractions = [
        predict_in_process(fit_in_process(method, make_rows(rng, 150)), new_rows)[
            "is_outlier"
        ].mean()
        for _ in range(8)
    ]
    assert 0.004 < np.mean(fractions) < 0.02


@pytest.mark.parametrize("method", PARAMS)
def test_flagged_fraction_matches_outlier_rate(method):
    rng, make_rows = np.random.default_rng(0), TABLES["skewed"]
    model, new_rows = (
        fit_in_process(method, make_rows(rng, 3000), PARAMS[method]),
        make_rows(rng, 10_000),
    )
    previous_flags = np.zeros(len(new_rows), bool)
    for rate in (0.001, 0.01, 0.033, 0.2):
        result = predict_fields(model, new_rows, outlier_rate=rate)
        flags = result["is_outlier"]
        assert abs(flags.mean() - rate) < 3 * np.sqrt(rate / 3000 + rate / len(new_rows))
        assert (flags == (result["outlier_score"] > 1)).all()
        assert flags[previous_flags].all()
        previous_flags = flags


def test_outlier_rate_applies_to_the_weighted_population():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 3)) * np.repeat([1, 3], 2000)[:, None]
    table = pd.DataFrame(rows, columns=list("abc")).assign(w=np.repeat([1.9, 0.1], 2000))
    new_rows = rng.normal(size=(20_000, 3)) * np.repeat([1, 3], [19_000, 1000])[:, None]
    flags = predict_fields(fit_in_process("pca", table, weights="w"), new_rows, outlier_rate=0.05)[
        "is_outlier"
    ]
    assert flags.mean() == pytest.approx(0.05, abs=0.012)


@pytest.mark.parametrize(
    ("method", "params"),
    [
        *((method, {"n_components": n}) for method in REDUCTIONS for n in (1, 2, 4)),
        ("kmeans", {"n_clusters": 3}),
        ("dbscan", {}),
        ("gaussian_mixture", {"n_clusters": 3}),
        ("gaussian_mixture", {"n_clusters": 3, "covariance_type": "spherical"}),
        ("bayesian_mixture", {"n_clusters": 3, "draws": 100}),
    ],
)
@pytest.mark.parametrize("scale", ["standard", "robust", "minmax", "none"])
def test_value_50_standard_deviations_away_is_flagged(method, params, scale):
    model = fit_in_process(method, PENGUINS, params, preprocess={"scale": scale})
    steps = 50 * np.diag(PENGUINS.std(axis=0))
    result = predict_fields(model, PENGUINS[0] + np.vstack([steps, -steps]), explain=True)
    assert get_top_reasons(result) == ["x0", "x1", "x2", "x3"] * 2


@pytest.mark.parametrize("method", ["kmeans", "gaussian_mixture", "dbscan"])
def test_clusterers_are_calibrated_on_unscaled_columns(method):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(8000, 3)) + 8 * rng.integers(0, 3, (8000, 1))) * [1, 30, 1000]
    model = fit_in_process(method, rows[:3000], PARAMS[method], preprocess={"scale": "none"})
    assert 0.005 < predict_in_process(model, rows[3000:])["is_outlier"].mean() < 0.02


@pytest.mark.parametrize("outlier", [[0, 40], [0, 12]], ids=["in one column", "in no column alone"])
def test_singleton_cluster_has_the_highest_score(outlier):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 2)) / 4 + np.repeat([[0, 0], [12, 12]], 200, axis=0)
    rows = np.vstack([rows, outlier])
    model = fit_in_process("kmeans", rows, {"n_clusters": 3})
    result = predict_in_process(model, rows)
    assert model.document.summary["sizes"][-1] == 1
    assert result["is_outlier"][-1]
    assert result["outlier_score"].argmax() == 400


@pytest.mark.parametrize("method", MAIN_METHODS)
def test_anomalies_that_form_a_cluster_rank_as_well_as_with_isolation_forest(api, method):
    rows = make_correlated(np.random.default_rng(0), 600, 20)
    is_anomaly = np.arange(600) < 18  # 3%, in a tight cluster.
    rows[is_anomaly] = rows[is_anomaly] / 4 + 5 * (-1) ** np.arange(20)
    scores = api.predict(api.fit(method, rows, PARAMS[method]), rows)["outlier_score"]
    forest = IsolationForest(n_estimators=30, random_state=0).fit(rows)
    forest_auc = roc_auc_score(is_anomaly, -forest.score_samples(rows))
    assert roc_auc_score(is_anomaly, scores) >= max(forest_auc, 0.95)


def test_typical_row_scores_far_below_the_threshold():
    # For one standard normal feature, |x| has the median 0.67 and the 99th percentile 2.58.
    rows = np.random.default_rng(0).normal(size=(2000, 1))
    assert np.median(predict_in_process(fit_in_process("pca", rows), rows)["outlier_score"]) < 0.3


def test_neighborhood_statistic_is_a_root_of_the_rms_distance_to_the_nearest_neighborhood():
    rows, new_rows = np.split(np.random.default_rng(0).uniform(size=(250, 3)), [200])
    neighborhoods = Neighborhoods.fit(rows, np.arange(200))[0]
    neighbors = cdist(rows[: len(neighborhoods.slopes)], rows).argsort()[:, :20]
    expected = cdist(new_rows, rows, "sqeuclidean")[:, neighbors].mean(axis=2).min(axis=1)
    assert_allclose(neighborhoods.compute_statistic(new_rows) ** 8, expected, atol=2e-4)


@pytest.mark.parametrize("n_rows", [3, 12, 40, 150])
@pytest.mark.parametrize("first_weight", [1, 1e6])
def test_stored_centers_reveal_no_row(n_rows, first_weight):
    weights = np.append(first_weight, np.ones(n_rows - 1))
    indices = select_reference_rows(weights)
    # With one indicator column per row, a centre lists the coefficient of each row.
    neighborhoods = Neighborhoods.fit(np.eye(n_rows)[indices], indices)[0]
    centers = neighborhoods.slopes / -2 / neighborhoods.feature_weights
    assert centers.max() <= max(1 / n_rows, 0.3) + 1e-12
    # No linear combination of the centres is a row.
    assert (np.linalg.pinv(centers) @ centers).diagonal().max() < 1 - 1e-6


def test_reference_rows_follow_the_weights():
    weights = np.repeat([0.0, 1.0, 3.0], 200)
    counts = np.bincount(select_reference_rows(weights) // 200, minlength=3)
    assert_allclose(counts / counts.sum(), [0, 0.25, 0.75], atol=0.03)


@pytest.mark.parametrize("n_components", [2, 5])
def test_batched_pca_folds_equal_refits_without_each_fold(n_components):
    X, folds = make_correlated(np.random.default_rng(0), 60, 5), np.arange(60).reshape(4, 15)
    expected = []
    for fold in folds:
        refit = CovarianceSolver(np.delete(X, fold, axis=0), None).decompose(n_components)
        variances, centered = refit.variances[:n_components], X[fold] - refit.mean
        compute_statistics = OutlierStatistics(refit.axes, variances, refit.feature_variances)
        expected.append(compute_statistics(centered, centered @ refit.axes))
    _, covariances, centered = CovarianceSolver(X, None).downdate(folds)
    assert_allclose(
        compute_fold_statistics(covariances, centered, n_components), np.vstack(expected)
    )


@pytest.mark.parametrize("method", PARAMS)
@pytest.mark.parametrize("kind", ["skewed", "discrete"])
def test_training_outliers_do_not_mask_similar_rows(method, kind):
    rows = TABLES[kind](np.random.default_rng(0), 1200)
    rows[980:, 2] += 20 * rows[:, 2].std()
    model = fit_in_process(method, rows[:1000], PARAMS[method])
    result = predict_fields(model, rows[1000:], outlier_rate=0.03, explain=True)
    assert get_top_reasons(result).count("x2") >= 0.9 * 200


@pytest.mark.parametrize("method", MAIN_METHODS)
@pytest.mark.parametrize("scale", ["standard", "none"])
def test_change_in_constant_column_is_flagged_except_rounding_and_nan(method, scale):
    rows = np.column_stack([make_correlated(np.random.default_rng(0), 300, 4), np.full(300, 0.1)])
    model = fit_in_process(
        method, rows, PARAMS[method], preprocess={"scale": scale, "missing": "mean"}
    )
    new_rows = np.tile(rows[predict_in_process(model, rows)["outlier_score"].argmin()], (3, 1))
    new_rows[:, 4] = [0.101, np.float32(0.1), np.nan]
    result = predict_fields(model, new_rows, explain=True)
    assert list(result["is_outlier"]) == [True, False, False]
    assert get_top_reasons(result) == ["x4"]


def test_constant_column_rule_is_dropped_for_sparse_data():
    rows = 1.0 * (np.random.default_rng(0).random((1200, 600)) < 0.005)
    assert (
        predict_in_process(fit_in_process("pca", rows[:200]), rows[200:])["is_outlier"].mean()
        < 0.04
    )


def make_records(n_rows, seed):
    rng = np.random.default_rng(seed)
    vectors = make_correlated(rng, n_rows, 12)
    return [
        {
            "amount": float(np.exp(rng.normal())),
            "size": rng.normal(),
            "shop": str(rng.choice(["north", "south", "west"])),
            "text": vector.tolist(),
        }
        for vector in vectors
    ]


@pytest.mark.parametrize(
    ("method", "reduce"),
    [*((method, None) for method in MAIN_METHODS), ("kmeans", {"method": "pca"})],
)
def test_reasons_name_the_input_features(api, method, reduce):
    rows = make_records(600, seed=0)
    preprocess = {"log": ["amount"], "missing": "median", "reduce": reduce}
    model = api.fit(method, rows, PARAMS[method], features=list(rows[0]), preprocess=preprocess)
    inlier = rows[np.argmin(api.predict(model, rows)["outlier_score"])]
    anomalies = {"amount": 1e6, "size": -15, "shop": "east", "text": [25.0] * 12}
    new_rows = [inlier | {name: value} for name, value in anomalies.items()]
    result = api.predict(model, [*new_rows, inlier, inlier | {"shop": None}], explain=True)
    assert get_top_reasons(result) == list(anomalies)
    assert result["outlier_reasons"][4:] == [None, None]
    for reasons in result["outlier_reasons"][:4]:
        fractions = [reason["share"] for reason in reasons]
        assert fractions == sorted(fractions, reverse=True)
        assert 0.5 < sum(fractions) <= 1 + 1e-9
    held_out = api.predict(model, make_records(1500, seed=1), outlier_rate=0.1)
    assert np.mean(held_out["is_outlier"]) == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize(
    ("method", "params", "reduce"),
    [
        ("pca", {"n_components": 3}, None),
        ("factor_analysis", {"n_components": 3}, None),
        ("gaussian_mixture", {"n_clusters": 1}, None),
        ("kmeans", {"n_clusters": 3}, {"method": "pca", "params": {"n_components": 3}}),
    ],
)
def test_reasons_name_an_in_range_value_that_violates_correlations(method, params, reduce):
    rows = make_correlated(np.random.default_rng(0), 700, 12, noise=0.05)
    rows[600:, 4] -= np.sign(rows[600:, 4]) * rows[:, 4].std()
    model = fit_in_process(method, rows[:600], params, preprocess={"reduce": reduce})
    assert get_top_reasons(predict_fields(model, rows[600:], explain=True)) == ["x4"] * 100


@pytest.mark.parametrize("method", PARAMS)
@pytest.mark.parametrize("scale", [None, "unit"])
def test_noise_in_a_constant_embedding_dimension_changes_no_flags(method, scale):
    rng = np.random.default_rng(0)
    rows = make_correlated(rng, 900, 32) * np.repeat([1e-30, 1], [2, 30])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    model, new_rows = (
        fit_in_process(method, rows[:400], PARAMS[method], preprocess={"scale": scale}),
        rows[400:],
    )
    noisy = predict_in_process(model, new_rows + 1e-4 * rng.normal(size=new_rows.shape))
    assert np.mean(predict_in_process(model, new_rows)["is_outlier"] != noisy["is_outlier"]) < 0.01


def test_format_1_clusterer_keeps_its_standardized_distance_score():
    contents = joblib.load(ROOT / "tests/frozen/format_1/kmeans.joblib")
    document, state = ModelDocument.model_validate_json(contents["document"]), contents["state"]
    scaler, n_features = state["steps"]["scale"], document.n_features
    state["steps"]["estimator"]["units_"] = np.array(
        [np.zeros(n_features), np.full(n_features, 2.0)]
    )
    state["outliers"]["thresholds"] = np.array([1e9, 4.0])
    migrate_state(state, document, stored_format=1)
    row = scaler["center_"] + 3 * scaler["scale_"] * np.eye(n_features)[:1]
    assert predict_in_process(from_state(document, state), row)["outlier_score"] == pytest.approx(
        3 * 2 / 4
    )


def test_outlier_rate_below_the_minimum_gives_a_warning(api):
    model = api.fit("pca", PENGUINS)
    assert get_warning_codes(api.predict(model, PENGUINS, outlier_rate=0.005)) == []
    result = api.predict(model, PENGUINS, outlier_rate=0.001)
    assert get_warning_codes(result) == ["outlier_rate_too_low"]


def test_too_few_rows_give_scores_but_no_flags(api):
    model = api.fit("pca", PENGUINS[:21], return_output=True)
    assert not model["outliers"]["calibrated"]
    assert "100 rows" in model["outliers"]["reason"]
    assert set(model["output"]["is_outlier"]) == {None}
    assert None not in model["output"]["outlier_score"]
    result = api.predict(model, PENGUINS[:2], explain=True)
    assert result["outlier_reasons"] == [None, None]
    assert get_warning_codes(result) == ["outliers_not_calibrated"]
