"""Factor analysis against R's psych, without aligning the order or signs of factors."""

from functools import partial
from itertools import product

import numpy as np

from tests.support.data import align_signs, load_reference
from tests.support.surveys import load_correlations, simulate_survey

MODELS = [("bfi", 5), ("cep45", 3), ("cep45", 4)]
ROTATIONS = ["none", "varimax", "promax", "oblimin"]


def compute_differences(api):
    differences = {}
    for table, quantity, function, actual, expected in _iter_comparisons(api):
        label = f"{table}, {quantity}, {function}"
        differences[label] = max(
            differences.get(label, 0), float(np.abs(np.subtract(actual, expected)).max())
        )
    return differences


def load_likert_items():
    columns = load_reference("fa_likert_2_polychoric")["items"]
    return np.array([list(column) for column in columns], dtype=float).T


def _fit_correlations(api, matrix, n_samples, **params):
    return api.fit("factor_analysis", matrix, {"n_samples": n_samples, **params})["summary"]


def _iter_comparisons(api):
    for survey, n_factors in MODELS:
        fit_model = partial(
            _fit_correlations, api, *load_correlations(survey), n_components=n_factors
        )
        yield from _iter_extraction_comparisons(fit_model, survey, n_factors)
        yield from _iter_rotation_comparisons(fit_model, survey, n_factors)
    yield from _iter_bfi_comparisons(api)
    yield from _iter_polychoric_comparisons(api)


def _iter_extraction_comparisons(fit_model, survey, n_factors):
    cases = [*product(["minres", "ml"], ROTATIONS), ("paconverged", "none")]
    for extraction, rotation in cases:
        reference = load_reference(f"fa_{survey}_{n_factors}_{extraction}_{rotation}")
        name = extraction.replace("paconverged", "principal_axis")
        actual = fit_model(extraction=name, rotation=rotation)
        fit_indices, variance = actual["fit"], reference["variance_table"]
        for quantity, pair in {
            "loadings": (actual["loadings"], reference["loadings"]),
            "structure": (actual["structure"], reference["structure"]),
            "factor correlations": (
                actual["factor_correlations"],
                reference["Phi"] or np.eye(n_factors),
            ),
            "communalities": (actual["communalities"], reference["communalities"]),
            "score weights": (actual["score_weights"], reference["score_weights"]),
            "variance table": (
                [
                    actual["ss_loadings"],
                    actual["explained_variance_ratio"],
                    actual["cumulative_variance_ratio"],
                    actual["common_variance_ratio"],
                ],
                list(variance.values())[:4],
            ),
            "RMSEA with interval and TLI and RMSR": (
                [
                    fit_indices["rmsea"],
                    *fit_indices["rmsea_interval"],
                    fit_indices["tli"],
                    fit_indices["rmsr"],
                ],
                [reference["RMSEA"], *reference["RMSEA_90"], reference["TLI"], reference["RMSR"]],
            ),
            "chi2 and df and BIC": (
                [fit_indices[name] for name in ("chi2", "df", "bic")],
                [reference[name] for name in ("chi2", "df", "BIC")],
            ),
            # Compare logarithms, because the p-values are too small for an absolute difference.
            "log p": (np.log(fit_indices["p_value"]), np.log(reference["p"])),
        }.items():
            yield survey, quantity, "psych::fa", *pair


def _iter_rotation_comparisons(fit_model, survey, n_factors):
    reference = load_reference(f"rot_{survey}_{n_factors}_variants")
    for function, case, params in [
        ("stats::promax", "stats_promax", {"rotation": "promax", "kaiser_normalization": False}),
        (
            "GPArotation::oblimin",
            "oblimin_kaiser",
            {"rotation": "oblimin", "kaiser_normalization": True},
        ),
    ]:
        actual, expected = np.array(fit_model(**params)["loadings"]), np.array(reference[case])
        actual = actual[:, np.abs(np.linalg.pinv(actual) @ expected).argmax(axis=0)]
        yield survey, "loadings", function, align_signs(actual, expected), expected


def _iter_bfi_comparisons(api):
    rows, extra_reference = simulate_survey("bfi"), load_reference("fa_bfi_5_more")
    matrix, n_samples = load_correlations("bfi")
    for case, params in {
        "quartimax": {"rotation": "quartimax"},
        "geomin": {"rotation": "geomin"},
        "bartlett": {"rotation": "oblimin", "scores": "bartlett"},
    }.items():
        actual = _fit_correlations(api, matrix, n_samples, **params)
        for quantity in ("loadings", "score_weights"):
            label = quantity.replace("_", " ")
            yield "bfi", label, "psych::fa", actual[quantity], extra_reference[case][quantity]

    factors = api.fit("factor_analysis", rows, {"rotation": "oblimin"})["summary"]["factors"]
    factors_by_items = {
        tuple(sorted(item["feature"] for item in factor["items"])): factor for factor in factors
    }
    for scale, omega in extra_reference["omega"].items():
        reference = load_reference("adequacy_bfi")["alpha"][scale]
        actual = factors_by_items[tuple(reference["items"])]
        alphas = [actual["alpha"], actual["standardized_alpha"]]
        yield "bfi", "alpha", "psych::alpha", alphas, [reference["raw"], reference["std"]]
        yield "bfi", "omega", "psych::omega", actual["omega"], omega


def _iter_polychoric_comparisons(api):
    reference, items = load_reference("fa_likert_2_polychoric"), load_likert_items()
    model = api.fit("factor_analysis", items, {"correlation": "polychoric", "rotation": "oblimin"})
    actual, table = model["summary"], "Likert items"
    yield (
        table,
        "correlations",
        "psych::polychoric",
        actual["polychoric_correlations"],
        reference["rho"],
    )
    yield table, "loadings", "psych::fa", actual["loadings"], reference["loadings"]
    yield table, "scores", "psych::fa", api.transform(model, items[:5]), reference["scores_first5"]
