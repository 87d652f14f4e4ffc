import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

from methods.factor_analysis import FactorAnalysis, extraction, rotation
from methods.framework.fit_input import FitInput
from methods.psychometrics.polychoric import PolychoricCorrelation
from tests.reference.differences.factor_analysis import compute_differences, load_likert_items
from tests.support.api import assert_error, assert_status, get_warning_codes
from tests.support.data import get_shared_path, load_reference
from tests.support.surveys import (
    load_correlations,
    load_responses,
    make_rows_with_covariance,
    simulate_survey,
)

METHOD = "factor_analysis"


def make_block_correlations(n_factors, size=4, loading=0.7, factor_correlation=0.4):
    """Return population correlations with simple structure: each item loads on one factor."""
    pattern = np.kron(np.eye(n_factors), np.full((size, 1), loading))
    matrix = (
        pattern @ (factor_correlation + (1 - factor_correlation) * np.eye(n_factors)) @ pattern.T
    )
    np.fill_diagonal(matrix, 1)
    return matrix


ROWS = make_rows_with_covariance(make_block_correlations(2), 200) * [1, 2, 3, 4, 5, 6, 7, 8] + 10


def get_warning_message(model, code):
    return next(notice["message"] for notice in model["warnings"] if notice["code"] == code)


def test_results_equal_r(api):
    tolerances = {"chi2 and df and BIC": 0.02, "log p": 0.001}  # That is 0.1% of p.
    for label, difference in compute_differences(api).items():
        _, quantity, _ = label.split(", ")
        assert difference < tolerances.get(quantity, 0.002), label


@pytest.mark.parametrize(("survey", "count"), [("bfi", 5), ("cep45", 3)])
def test_parallel_analysis_selects_factor_count(api, survey, count):
    model = api.fit(METHOD, simulate_survey(survey))
    evidence = model["summary"]["parallel_analysis"]
    above = np.greater(evidence["eigenvalues"], evidence["thresholds"])
    assert model["params"]["n_components"] == count == above.argmin()
    assert model["warnings"] == []


@pytest.mark.parametrize(
    "case", ["bfi_5_minres_promax", "bfi_5_ml_varimax", "cep45_4_minres_oblimin"]
)
def test_factor_scores_of_survey_equal_r(api, case):
    survey, count, method, rotation_name = case.split("_")
    rows = load_responses(survey)
    params = {"n_components": int(count), "extraction": method, "rotation": rotation_name}
    scores = api.transform(api.fit(METHOD, rows, params), rows[:5])
    assert_allclose(scores, load_reference(f"fa_{case}")["scores_first5"], atol=0.002)


def test_weighted_and_polychoric_results_of_survey_equal_r(api):
    path, reference = get_shared_path("data/cep45.csv"), load_reference("fa_cep45_3_weighted")
    weighted = api.fit_file(path, METHOD, missing_values="8,9", weights="pond")["summary"]
    assert_allclose(weighted["loadings"], reference["loadings"], atol=0.002)
    assert_allclose(
        [weighted["fit"]["chi2"], weighted["kmo"]], [reference["chi2"], reference["kmo"]], rtol=1e-4
    )
    ordinal = api.fit(METHOD, load_responses("cep45"), {"correlation": "polychoric"})["summary"]
    expected = load_reference("polychoric_cep45")["rho"]
    assert_allclose(ordinal["polychoric_correlations"], expected, atol=1e-4)


@pytest.mark.parametrize("rotation_name", ["promax", "oblimin"])
@pytest.mark.parametrize("count", [2, 3])
def test_oblique_rotation_recovers_symmetric_design(api, count, rotation_name):
    """The unrotated loadings are a saddle point of every rotation criterion."""
    params = {"n_samples": 500, "rotation": rotation_name}
    summary = api.fit(METHOD, make_block_correlations(count), params)["summary"]
    expected = [[0] * (count - 1) + [0.7]] * 4 * count
    assert_allclose(np.sort(summary["loadings"]), expected, atol=0.005)
    assert_allclose(summary["factor_correlations"], 0.4 + 0.6 * np.eye(count), atol=0.01)
    assert summary["fit"]["rmsea_interval"] == [0, 0]


@pytest.mark.parametrize("correlation", ["pearson", "polychoric"])
def test_integer_weights_equal_repeated_rows(api, correlation):
    rows, counts = pd.DataFrame(load_likert_items(), columns=list("abcdefgh")), np.arange(300) % 3
    params = {"correlation": correlation, "rotation": "promax"}
    weighted = api.fit(METHOD, rows.assign(w=counts), params, weights="w")
    repeated = api.fit(METHOD, rows.loc[rows.index.repeat(counts)], params)
    assert_allclose(weighted["summary"]["loadings"], repeated["summary"]["loadings"], atol=1e-5)
    assert_allclose(weighted["summary"]["fit"]["chi2"], repeated["summary"]["fit"]["chi2"], 1e-5)
    assert_allclose(api.transform(weighted, rows), api.transform(repeated, rows), atol=1e-4)


def test_scores_are_invariant_to_units_and_scaling(api):
    expected = api.transform(api.fit(METHOD, ROWS[:150]), ROWS)
    for scale in ("none", "robust"):
        model = api.fit(METHOD, ROWS[:150] * 1e-3 + 1e4, preprocess={"scale": scale})
        assert_allclose(api.transform(model, ROWS * 1e-3 + 1e4), expected, atol=1e-4)


def test_inverse_transform_returns_model_implied_rows(api):
    model = api.fit(METHOD, ROWS, {"scores": "bartlett", "rotation": "oblimin"})
    factors = np.array([[0.0, 0.0], [1.0, -2.0]])
    reconstructed = api.inverse_transform(model, factors)
    standardized = factors @ np.transpose(model["summary"]["loadings"])
    assert_allclose(reconstructed, standardized * ROWS.std().to_numpy() + ROWS.mean().to_numpy())
    assert_allclose(api.transform(model, reconstructed), factors, atol=1e-9)


def test_sklearn_export_matches_transform_and_inverse():
    rows = np.ascontiguousarray(ROWS)
    estimator = FactorAnalysis(rotation="promax").fit(rows)
    [exported], scores = estimator.to_sklearn(), estimator.transform(rows)
    assert_allclose(exported.transform(rows), scores, atol=1e-12)
    assert_allclose(exported.inverse_transform(scores), estimator.inverse_transform(scores))


def test_summary_reports_reverse_keyed_items_and_largest_residual(api):
    matrix = make_block_correlations(1, size=8)
    matrix[2, 5] = matrix[5, 2] = 0.7
    rows = make_rows_with_covariance(matrix, 300).assign(v1=lambda rows: -rows.v1)
    summary = api.fit(METHOD, rows, {"n_components": 1})["summary"]
    [factor], mean = summary["factors"], (matrix.sum() - 8) / 56
    assert [item["feature"] for item in factor["items"] if item["reversed"]] == ["v1"]
    assert factor["alpha"] == pytest.approx(8 * mean / (1 + 7 * mean))
    assert summary["largest_residuals"][0]["features"] == ["v3", "v6"]


def test_outlier_rate_is_calibrated_on_wide_skewed_table(api):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(1650, 3)).repeat(20, axis=1) + rng.normal(size=(1650, 60))
    training, held_out = np.split(np.exp(0.7 * latent), [150])
    model = api.fit(METHOD, training)
    assert np.mean(api.predict(model, held_out)["is_outlier"]) < 0.03
    outliers = training.mean(axis=0) + 50 * np.diag(training.std(axis=0))
    assert all(api.predict(model, outliers)["is_outlier"])


class TestCorrelationMatrix:
    def test_labelled_triangle_is_parsed_and_subset_by_features(self, api):
        matrix, n = load_correlations("cep45")
        selected = list(matrix.columns[:1:-1])
        triangle = matrix.where(np.tri(14, dtype=bool)).to_csv()
        fields = {"method": METHOD, "n_samples": n, "features": ",".join(selected)}
        model = assert_status(
            api.post("/fit", files={"file": ("r.csv", triangle)}, data=fields), 201
        )
        rows = simulate_survey("cep45")[selected]
        expected = api.fit(METHOD, rows)
        assert_allclose(model["summary"]["loadings"], expected["summary"]["loadings"], atol=1e-5)
        prediction = api.predict(model, rows[:3] / rows.std())
        assert_allclose(prediction["data"], api.transform(expected, rows[:3]), atol=1e-4)
        assert prediction["is_outlier"] == [None] * 3
        assert (model["n_samples"], model["n_dropped"]) == (n, 0)
        assert "correlation matrix" in model["outliers"]["reason"]

    def test_missing_n_samples_is_rejected(self, api):
        assert "'n_samples'" in assert_error(api.try_fit(METHOD, make_block_correlations(2)))

    def test_observations_with_n_samples_are_rejected(self, api):
        assert "200 rows" in assert_error(api.try_fit(METHOD, ROWS, {"n_samples": 200}))

    @pytest.mark.parametrize(
        ("above", "below", "cause"),
        [(0.1, 0.2, "symmetric"), (1.2, 1.2, "between -1 and 1"), (-0.9, -0.9, "eigenvalue")],
    )
    def test_invalid_cell_is_named_in_error(self, api, above, below, cause):
        matrix = make_block_correlations(2)
        matrix[1, 2], matrix[2, 1] = above, below
        detail = assert_error(api.try_fit(METHOD, matrix, {"n_samples": 100}))
        assert all(part in detail for part in ("'x1'", "'x2'", cause))


class TestPolychoric:
    def test_median_splits_match_closed_form(self):
        """ρ = sin(2π (P(both high) - 1/4)), by Sheppard's theorem."""
        cells = np.array([[0.0, 0], [1, 1], [0, 1], [1, 0]])
        for concordant_count in (1, 10, 25, 49):
            items = cells.repeat(
                [concordant_count, concordant_count, 50 - concordant_count, 50 - concordant_count],
                axis=0,
            )
            actual = PolychoricCorrelation(items, FitInput.from_array(items)).correlation[0, 1]
            assert actual == pytest.approx(
                np.sin(2 * np.pi * (concordant_count / 100 - 0.25)), abs=1e-6
            )

    def test_continuous_column_is_named_in_error(self, api):
        items = np.column_stack([load_likert_items()[:200], ROWS.v1])
        assert "'x8'" in assert_error(api.try_fit(METHOD, items, {"correlation": "polychoric"}))

    def test_indefinite_correlation_matrix_is_smoothed(self, api):
        model = api.fit(METHOD, load_likert_items()[:12], {"correlation": "polychoric"})
        assert "correlations_smoothed" in get_warning_codes(model)
        assert np.linalg.eigvalsh(model["summary"]["polychoric_correlations"]).min() > 0
        assert model["summary"]["fit"]["chi2"] is None


class TestImproperSolutions:
    def test_heywood_case_is_reported_and_equals_r(self, api):
        reference = load_reference("fa_mtcars_4_ml_heywood")
        matrix = pd.DataFrame(reference["correlation"], columns=reference["variables"])
        model = api.fit(METHOD, matrix, {"n_components": 4, "extraction": "ml", "n_samples": 32})
        message = get_warning_message(model, "heywood_case")
        assert [name for name in reference["variables"] if f"'{name}'" in message] == reference[
            "at_floor"
        ]
        assert_allclose(model["summary"]["loadings"], reference["loadings"], atol=0.002)

    def test_ml_extraction_converges_near_heywood_case(self):
        """Without restarts, convergence on this matrix depends on rounding error."""
        reference, rng = load_reference("fa_pima_3_ml"), np.random.default_rng(0)
        loadings = np.array(reference["loadings"])
        for noise in rng.normal(0, 1e-16, (40, 7, 7)):
            matrix = reference["correlation"] + noise + noise.T
            extracted = extraction.extract_factors(
                matrix, 1 / np.linalg.inv(matrix).diagonal(), 3, "ml"
            )
            assert_allclose(
                extracted.loadings @ extracted.loadings.T, loadings @ loadings.T, atol=0.002
            )

    def test_divergent_communality_is_reported(self, api):
        reference = load_reference("fa_mtcars_4_ml_heywood")
        params = {"n_components": 4, "extraction": "principal_axis", "n_samples": 32}
        model = api.fit(METHOD, np.array(reference["correlation"]), params)
        assert "'x" in get_warning_message(model, "extraction_not_converged")
        assert max(model["summary"]["communalities"]) < 1.01

    def test_collinear_sum_score_is_named_even_as_first_column(self, api):
        rows = ROWS.assign(total=ROWS.v1 + ROWS.v2 + ROWS.v5)[["total", *ROWS]]
        assert "'total' follows exactly from 'v1', 'v2', 'v5'" in assert_error(
            api.try_fit(METHOD, rows)
        )
        assert "'total'" in get_warning_message(api.fit(METHOD, rows.round(2)), "nearly_singular")

    def test_invalid_tables_are_rejected_with_cause(self, api):
        assert "'v3'" in assert_error(api.try_fit(METHOD, ROWS.assign(v3=1.0)))
        assert "more rows" in assert_error(api.try_fit(METHOD, ROWS[:8]))
        assert "at most 4" in assert_error(api.try_fit(METHOD, ROWS, {"n_components": 8}))
        assert "do not correlate" in assert_error(api.try_fit(METHOD, np.eye(5), {"n_samples": 99}))

    def test_negative_degrees_of_freedom_give_warning(self, api):
        model = api.fit(METHOD, load_iris().data, {"n_components": 2})
        assert "at most 1" in get_warning_message(model, "negative_df")
        assert (model["summary"]["fit"]["df"], model["summary"]["fit"]["chi2"]) == (-1, None)

    def test_noise_gives_one_factor_and_three_warnings(self, api):
        model = api.fit(
            METHOD, make_rows_with_covariance(make_block_correlations(1, size=6, loading=0.1), 200)
        )
        assert get_warning_codes(model) == ["low_kmo", "no_structure", "no_salient_item"]
        assert "'v1'" in get_warning_message(model, "low_kmo")
        assert "'factor1'" in get_warning_message(model, "no_salient_item")

    @pytest.mark.parametrize(
        ("module", "stage"), [(extraction, "extraction"), (rotation, "rotation")]
    )
    def test_iteration_limit_gives_warning(self, monkeypatch, module, stage):
        monkeypatch.setattr(module, "MAX_ITERATIONS", 2)
        rows = np.ascontiguousarray(simulate_survey("cep45"))
        result = FactorAnalysis(rotation="oblimin").run_fit(FitInput.from_array(rows))
        assert [notice.code for notice in result.warnings] == [f"{stage}_not_converged"]

    def test_rmsea_interval_brackets_estimate_for_huge_sample(self, api):
        matrix, _ = load_correlations("cep45")
        fit = api.fit(METHOD, matrix, {"n_components": 3, "n_samples": 10**12})["summary"]["fit"]
        assert fit["rmsea_interval"][0] < fit["rmsea"] < fit["rmsea_interval"][1]
