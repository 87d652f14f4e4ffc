"""Confirmatory factor analysis against lavaan, on the cases in tests/reference/lavaan."""

import json
from functools import cache
from operator import itemgetter

import numpy as np
import pandas as pd

from schemas.limits import Limits
from tests.support.data import ROOT, load_reference
from tests.support.in_process import fit_in_process, make_table

LAVAAN_DIRECTORY = ROOT / "tests" / "reference" / "lavaan"
CASES = json.loads((LAVAAN_DIRECTORY / "cases.json").read_text())
INVARIANCE_LEVELS = ["configural", "metric", "scalar"]


def compute_differences(api) -> dict[str, float]:
    differences = {}
    for name, case in CASES.items():
        table_names = {"bfi": "bfi", "sur": "simulated survey", "abi": "simulated tests"}
        table_name = table_names[case["table"].split("/")[-1][:3]]
        for quantity, actual, expected in iter_comparisons(name):
            function = "psych::alpha" if quantity == "reliability" else "lavaan::cfa"
            label = f"{table_name} ({name}), {quantity}, {function}"
            differences[label] = np.fmax.reduce(
                abs(actual - expected), None, initial=differences.get(label, 0)
            )
    return differences


def load_case_table(name):
    table = pd.read_csv(LAVAAN_DIRECTORY / CASES[name]["table"], na_values=99)
    if "site" in table:
        table["site"] = table["site"].map({"north": 1, "south": 2, "west": 3})
    return table.select_dtypes("number")


@cache
def fit_case(name):
    case = CASES[name]
    params = {key: case[key] for key in case.keys() & {"model", "estimator", "group", "n_samples"}}
    return fit_in_process(
        "cfa", load_case_table(name), params, preprocess={"missing": case.get("missing", "drop")}
    )


def iter_comparisons(name):
    """Yield `(quantity, actual, expected)` for the case `name`, with NaN for null."""
    for quantity, actual, expected in _iter_raw_comparisons(
        name, load_reference("lavaan/results")[name]
    ):
        yield quantity, np.array(actual, dtype=float), np.array(expected, dtype=float)


def _iter_raw_comparisons(name, reference):
    model = fit_case(name)
    summary = model.document.summary
    actual = _index_by_parameter(summary["parameters"], "estimate", "se", "standardized")
    assert actual.keys() == {_make_parameter_key(*row[:3]) for row in reference["parameters"]}
    # Use relative differences above 1: lavaan's optimizer stops earlier on large variances.
    expected = np.array([row[3:] for row in reference["parameters"]], dtype=float)
    scales = np.maximum(1, abs(expected))
    actual_values = [actual[_make_parameter_key(*row[:3])] for row in reference["parameters"]]
    yield "estimates and errors and standardised values", actual_values / scales, expected / scales
    yield from _iter_fit_comparisons(summary["fit"], reference["fit"])
    actual = _index_by_parameter(summary["modification_indices"], "mi")
    if expected := [row for row in reference.get("modification_indices", []) if row[1] != "~*~"]:
        actual_values = [
            max(actual.values()),
            *(actual[_make_parameter_key(*row[:3])] for row in expected),
        ]
        yield "modification indices", actual_values, [row[3] for row in expected[:1] + expected]
    if "scores" in reference:
        rows = load_case_table(name)[model.document.features]
        rows = rows if "missing" in CASES[name] else rows.dropna()
        scores = model.transform(make_table(rows[:20]), Limits()).fields["data"]
        scales = np.std(reference["scores"], axis=0).clip(min=1)
        yield "scores", scores / scales, reference["scores"] / scales
    if "invariance" in reference:
        yield from _iter_invariance_comparisons(summary["invariance"], reference["invariance"])
    for scale in summary["factors"]:
        if expected := reference.get("reliability", {}).get(scale["name"]):
            actual_values = [
                (item["item_total_correlation"], item["alpha_if_deleted"])
                for item in scale["items"]
            ]
            yield "reliability", scale["alpha"], expected["alpha"]
            yield (
                "reliability",
                np.transpose(actual_values),
                [expected["item_total"], expected["if_deleted"]],
            )


def _iter_fit_comparisons(actual, expected):
    for member, value in expected.items():
        is_statistic = member in ("chi2", "aic", "bic")
        yield "chi2 and AIC and BIC" if is_statistic else "fit indices", actual[member], value


def _iter_invariance_comparisons(actual, expected):
    for level in INVARIANCE_LEVELS:
        yield from _iter_fit_comparisons(actual[level], expected[level])
    actual_values = [actual[level]["p_value_difference"] for level in INVARIANCE_LEVELS[1:]]
    yield "difference tests", actual_values, expected["p_value_differences"]
    groups = {
        ["north", "south", "west"][int(entry["name"]) - 1]: entry for entry in actual["groups"]
    }
    for row in expected["means"]:
        group, factor = groups[row["group"]], row["factor"]
        actual_values = group["factor_means"][factor], group["factor_mean_errors"][factor]
        yield "group means", actual_values, (row["mean"], row["se"])


def _index_by_parameter(rows, *members):
    return {
        _make_parameter_key(row["lhs"], row["op"], row["rhs"]): itemgetter(*members)(row)
        for row in rows
    }


def _make_parameter_key(lhs, op, rhs):
    return op, *(sorted([lhs, rhs]) if op == "~~" else [lhs, rhs])
