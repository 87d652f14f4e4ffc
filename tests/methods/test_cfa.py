import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from methods.cfa import CFA
from methods.cfa.maximum_likelihood import NormalSample
from methods.cfa.optimizer import Iterate, compute_starting_values
from methods.cfa.specification import Specification
from methods.pipeline.export import to_pipeline
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from tests.reference.differences.cfa import CASES, LAVAAN_DIRECTORY, fit_case, iter_comparisons
from tests.support.api import assert_error, get_warning_codes
from tests.support.data import EXAMPLES, get_shared_path, load_reference
from tests.support.in_process import fit_in_process, predict_in_process
from tests.support.surveys import make_rows_with_covariance, simulate_survey

ABILITIES = pd.read_csv(LAVAAN_DIRECTORY / "abilities.csv")
SURVEY = pd.read_csv(EXAMPLES / "survey_main.csv", na_values=99)
ITEMS, MODEL = SURVEY.loc[:, "calm1":], CASES["ml"]["model"]


def fit_summary(model, rows=ABILITIES, **params):
    return fit_in_process("cfa", rows, {"model": model, **params}).document.summary


def fit_warnings(model, rows):
    return {
        notice.code: notice.message
        for notice in fit_in_process("cfa", rows, {"model": model}).document.warnings
    }


@pytest.mark.parametrize("case", CASES)
def test_results_equal_lavaan(case):
    if "bfi " in case:
        get_shared_path("data/bfi.csv")
    for quantity, actual, expected in iter_comparisons(case):
        tolerance = 0.01 if quantity in ("chi2 and AIC and BIC", "modification indices") else 1e-3
        assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=quantity)


def test_bfi_five_factor_fit_equals_published_values():
    result = fit_summary(CASES["bfi ml"]["model"], simulate_survey("bfi"))["fit"]
    assert (round(result["chi2"], 3), result["df"]) == (4165.467, 265)
    assert [round(result[name], 3) for name in ("cfi", "rmsea", "srmr")] == [0.782, 0.078, 0.075]


def test_gradient_and_hessian_match_finite_differences():
    model = Specification.from_syntax(CASES["fiml second order"]["model"])
    layout = model.build_layout(model.build_terms(intercepts=True))
    samples = [NormalSample.from_rows(ITEMS[model.items].to_numpy()[:80] - 2.5, Limits())]
    start = compute_starting_values(model, layout, samples)
    step = np.random.default_rng(0).normal(size=len(start)) * 1e-6
    low, center, high = (
        Iterate.from_estimates(layout, samples, start + k * step) for k in (-1, 0, 1)
    )
    assert center.compute_gradient() @ step == pytest.approx(
        (high.statistic - low.statistic) / 4, rel=1e-5
    )
    assert_allclose(
        center.compute_hessian() @ step,
        (high.compute_gradient() - low.compute_gradient()) / 2,
        atol=1e-9,
    )


def test_standardized_results_are_invariant_to_units():
    model = CASES["unlike units"]["model"]
    original, rescaled = fit_summary(model), fit_summary(model, ABILITIES * np.logspace(-6, 9, 16))
    assert rescaled["fit"]["chi2"] == pytest.approx(original["fit"]["chi2"])
    for first, second in zip(original["parameters"], rescaled["parameters"], strict=True):
        assert (first["standardized"], first["p_value"]) == pytest.approx(
            (second["standardized"], second["p_value"]), abs=1e-6
        )


def test_omega_and_ave_equal_population_values():
    loadings = np.array([-0.8, 0.7, 0.6, 0.5])
    rows = make_rows_with_covariance(np.outer(loadings, loadings) + np.diag(1 - loadings**2), 100)
    (scale,) = fit_summary("f =~ v1 + v2 + v3 + v4", rows)["factors"]
    common = abs(loadings).sum() ** 2
    assert scale["omega"] == pytest.approx(common / (common + (1 - loadings**2).sum()))
    assert scale["average_variance_extracted"] == pytest.approx(np.mean(loadings**2))
    assert [item["reversed"] for item in scale["items"]] == [True, False, False, False]


@pytest.mark.parametrize(
    "text",
    [
        "f=~x1+x2+x3;g=~x4+-0.5*x5",
        "# One\r\nf =~ x1 +  ! and\r\n  x2\r\n + x3\r\n\r\ng = ~ 1*x4 + (-.5)*x5;",
        "f =~ 'x1' + \"x2\"\ng =~ `x4` + -5e-1 * x5\nf =~ x3",
        "f =~ x1 + x2 + x3 g =~ x4 + -0.5*x5",
    ],
)
def test_equivalent_syntax_gives_same_loadings(text):
    terms = Specification.from_syntax(text).build_terms()
    loadings = {str(term): term.value for term in terms if term.op == "=~"}
    expected = {"f =~ x1": 1, "f =~ x2": None, "f =~ x3": None, "g =~ x4": 1, "g =~ x5": -0.5}
    assert loadings == expected


@pytest.mark.parametrize(
    ("line", "fragment"),
    [
        ("x1 ~ x2", "Regressions"),
        ("x1 ~ 1", "intercepts"),
        ("a == b", "constraints"),
        ("d := a*b", "cannot be read"),
        ("x1 | t1", "thresholds"),
        ("g =~ c(1, 2)*x4 + x5", "cannot be read"),
        ("g =~ start(1)*x4", "cannot be read"),
        ("g =~ x4 x5", "Quote a name"),
        ("g =~ x4 +", "cannot be read"),
        ("g =~ 'x4 + x5", "cannot be read"),
        ("g =~ x4 + x55", "no column or factor 'x55'. Did you mean 'x5'?"),
        ("g =~ 1*x4 + 2*x4", "two values"),
        ("g =~ x4 + g", "by itself"),
    ],
)
def test_invalid_syntax_is_rejected_with_line_number(line, fragment):
    with pytest.raises(InvalidInputError, match="Line 2") as raised:
        fit_summary(f"f =~ x1 + x2 + x3\n{line}")
    assert fragment in str(raised.value)


@pytest.mark.parametrize(
    ("model", "unidentified", "identified"),
    [
        ("f =~ x1 + x2", "f =~ x2", "f =~ x1"),
        ("f =~ x1 + x2 + x3; g =~ NA*x4 + x5 + x6", "g ~~ g", "f =~ x2"),
        ("f =~ x1 + x2 + x3; g =~ x4 + x5; f ~~ 0*g", "g =~ x5", "f ~~ f"),
        ("f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; h =~ f + g", "h =~ g", "g =~ x5"),
        ("f =~ x1 + x2 + x3; x1 ~~ x2", "x1 ~~ x2", "f =~ x1"),
    ],
)
def test_unidentified_parameters_are_named_in_error(model, unidentified, identified):
    with pytest.raises(InvalidInputError, match="not identified") as raised:
        fit_summary(model)
    assert unidentified in str(raised.value)
    assert identified not in str(raised.value)


def test_improper_solutions_give_warnings():
    assert "'h'" in fit_warnings(CASES["heywood"]["model"], ABILITIES)["heywood_case"]
    covariance = np.kron([[0.3, 0.4], [0.4, 0.3]], np.ones((3, 3))) + 0.7 * np.eye(6)
    result = fit_warnings(
        "f =~ v1 + v2 + v3; g =~ v4 + v5 + v6", make_rows_with_covariance(covariance, 200)
    )
    assert "'f' and 'g' correlate 1.333" in result["factor_correlation_past_one"]
    # The loading of v1 would have to be infinite.
    divergent = make_rows_with_covariance(np.array([[1, 0.5, 0.5], [0.5, 1, 0], [0.5, 0, 1]]), 200)
    assert "not_converged" in fit_warnings("f =~ v1 + v2 + v3", divergent)


def test_restart_corrects_sign_of_weak_marker_item():
    loadings = np.array([[0.8, 0.7, 0.6, -0.1, 0, 0, 0], [0, 0, 0, 0.7, 0.8, 0.7, 0.6]]).T
    matrix = loadings @ [[1, 0.6], [0.6, 1]] @ loadings.T
    np.fill_diagonal(matrix, 1)
    result = fit_summary(
        "f =~ v4 + v1 + v2 + v3; g =~ v5 + v4 + v6 + v7", make_rows_with_covariance(matrix, 200)
    )
    assert result["converged"]
    standardized = [row["standardized"] for row in result["parameters"][:4]]
    assert standardized == pytest.approx([0.1, -0.8, -0.7, -0.6])


def test_oversized_model_is_rejected():
    names = " + ".join(f"v{j}" for j in range(2000))
    with pytest.raises(InvalidInputError, match="at most 5,000 parameters"):
        fit_summary(f"{names} ~~ {names}")
    with pytest.raises(InvalidInputError, match="2,000 factors"):
        fit_summary(f"{names} =~ x1")


def test_grouped_fit_scores_rows_with_pooled_model():
    grouped, pooled = fit_case("groups"), fit_case("ml")
    assert grouped.document.features == list(ITEMS)
    assert grouped.document.summary["parameters"] == pooled.document.summary["parameters"]
    assert_allclose(
        predict_in_process(grouped, ITEMS[:9])["data"],
        predict_in_process(pooled, ITEMS[:9])["data"],
    )


def test_rows_with_missing_group_are_excluded_from_invariance():
    rows = ITEMS.dropna().assign(wave=lambda t: np.resize([2, 1, np.nan], len(t)))
    document = fit_in_process("cfa", rows, {"model": MODEL, "group": "wave"}).document
    groups = document.summary["invariance"]["groups"]
    assert [(group["name"], group["n_samples"]) for group in groups] == [
        (str(wave), (rows.wave == wave).sum()) for wave in (2, 1)
    ]
    assert [notice.code for notice in document.warnings] == ["rows_without_group"]


def test_small_group_is_rejected_and_remedy_works():
    rows = ITEMS.dropna().assign(wave=lambda t: np.r_[99, 99, np.resize([2, 1], len(t) - 2)])
    params = {"model": MODEL, "group": "wave"}
    with pytest.raises(InvalidInputError, match=r"Group '99' has 2 usable rows.*missing_values="):
        fit_in_process("cfa", rows, params)
    document = fit_in_process(
        "cfa", rows, params, preprocess={"missing_values": {"wave": [99]}}
    ).document
    assert [group["name"] for group in document.summary["invariance"]["groups"]] == ["2", "1"]
    assert [notice.code for notice in document.warnings] == ["rows_without_group"]


def test_excluded_item_is_reported_as_missing_feature():
    with pytest.raises(InvalidInputError, match=r"'calm2', which the features lack.*'exclude'"):
        fit_in_process("cfa", ITEMS, {"model": MODEL}, exclude=["calm2"])


@pytest.mark.parametrize(
    ("params", "preprocess", "fragment"),
    [
        ({"estimator": "mlm"}, {"missing": "available"}, "mlm needs complete rows"),
        ({"estimator": "wlsmv"}, {"missing": "mean"}, "need integers"),
        ({"estimator": "wlsmv"}, {"scale": "standard"}, "Omit 'scale'"),
        ({"estimator": "wlsmv", "group": "site"}, {}, "estimator=ml"),
        ({"estimator": "wlsmv", "model": MODEL + "; calm1 ~~ 1*calm1"}, {}, "Line 3"),
        ({"group": "sight"}, {}, "Did you mean 'site'?"),
        ({"model": "f =~ calm1 + calm2 + CALM3"}, {}, "Did you mean 'calm3'?"),
        ({"group": "calm1"}, {}, "one of the items"),
        ({"group": "respondent"}, {}, "2 to 50"),
        ({"model": "f =~ calm1 + calm2 + site"}, {}, "'site' is categorical"),
        ({"model": "f =~ calm1 + 0*calm2; calm2 ~~ 0*calm2 \n f ~~ 1*f"}, {}, "fixed values"),
    ],
)
def test_incompatible_options_are_rejected(api, params, preprocess, fragment):
    body = {"method": "cfa", "params": {"model": MODEL} | params, "preprocess": preprocess}
    records = json.loads(SURVEY[:150].to_json(orient="records"))
    assert fragment in assert_error(api.post("/fit", json=body | {"data": records}))


def test_items_are_selected_from_unlabelled_correlation_matrix(api):
    matrix, case = pd.read_csv(EXAMPLES / "bfi_correlations.csv", index_col=0), CASES["matrix"]
    model = api.fit("cfa", matrix, {"model": case["model"], "n_samples": 2436})
    assert model["summary"]["fit"]["chi2"] == pytest.approx(
        load_reference("lavaan/results")["matrix"]["fit"]["chi2"]
    )
    explained = api.predict(model, matrix[:1] * 9, explain=True)
    assert explained["outlier_reasons"] == [None]
    assert "outliers_not_calibrated" in get_warning_codes(explained)
    assert "'n_samples'" in assert_error(api.try_fit("cfa", matrix, {"model": case["model"]}))


def test_cfa_accepts_model_from_factor_analysis_summary(api):
    rows = ITEMS.rename(columns=lambda name: f"Q{name[-1]}. I'm {name}" if "t" in name else name)
    explored = api.fit("factor_analysis", rows[:300], {"rotation": "oblimin"})
    confirmed = api.fit("cfa", rows[300:], {"model": explored["summary"]["model"]})
    assert confirmed["features"] == list(rows)
    assert confirmed["summary"]["fit"]["df"] == 51
    assert confirmed["summary"]["fit"]["cfi"] > 0.97
    complete = rows.dropna()
    scores = [api.transform(model, complete).T for model in (explored, confirmed)]
    assert all(
        np.corrcoef(first, second)[0, 1] > 0.95 for first, second in zip(*scores, strict=True)
    )


def test_stored_ordinal_model_scores_missing_and_unseen_responses(api):
    params, available = {"model": MODEL, "estimator": "wlsmv"}, {"missing": "available"}
    model = api.fit("cfa", ITEMS, params, preprocess=available, return_output=True)
    assert_allclose(api.transform(model, ITEMS[:50]), model["output"]["data"][:50], atol=1e-9)
    prediction = api.predict(model, [[5] * 12, [70] + [5] * 11, [5] * 5 + [None] * 7])
    assert prediction["data"] == [pytest.approx(prediction["data"][0])] * 2 + [None]
    assert (prediction["is_outlier"][1], get_warning_codes(prediction)) == (
        True,
        ["rows_not_scored"],
    )
    assert "no inverse" in assert_error(api.try_apply("/inverse-transform", model, [[0, 0, 0]]))


def test_refit_aligns_second_order_factor(api):
    params, rows = {"model": MODEL + "; all =~ calm + drive + trust"}, ITEMS.dropna()
    first = api.fit("cfa", rows[:220], params)
    second = api.fit("cfa", rows[220:], params, previous=first["id"])
    assert second["aligned_to"] == first["id"]
    assert not {"no_counterpart", "renumbered"} & set(get_warning_codes(second))


def test_report_has_path_diagram_and_cutoffs(api):
    model = api.fit_file(EXAMPLES / "survey_main.csv", "cfa", model=MODEL, group="site")
    page = api.get(f"/models/{model['id']}/report").text
    for fragment in "plot-path_diagram", "Conventional cut-off", "calm =~ calm3", "scalar", "south":
        assert fragment in page


def test_export_gives_same_scores():
    model, rows = fit_case("fiml second order"), ITEMS.dropna()
    assert_allclose(
        to_pipeline(model).transform(rows), predict_in_process(model, rows)["data"], atol=1e-9
    )


def test_sklearn_api_accepts_dataframe_in_any_column_order():
    scores = CFA(MODEL).set_output(transform="pandas").fit_transform(ITEMS[list(ITEMS)[::-1]])
    assert list(scores) == ["calm", "drive", "trust"]
    assert_allclose(scores, predict_in_process(fit_case("fiml"), ITEMS)["data"], atol=1e-6)
