"""Profiles and rules of every clustering, compared with pandas on the raw table."""

import io
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from methods.framework.estimator import Clusterer
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult
from methods.framework.training_data import Batch, TrainingData
from methods.numerics.decision_tree import round_threshold
from methods.pipeline.fitting import fit_model
from methods.pipeline.report_contexts import iter_report_contexts
from methods.pipeline.rules import MAX_CLUSTERS
from methods.reporting.charts import Plot
from schemas.base import Schema
from schemas.limits import Limits
from schemas.methods.profiles import ClusterSummary
from schemas.requests import FitOptions
from service.codecs.tables.arrow import from_arrow
from service.codecs.tables.formats import XLSX

# The manual's example is the reference evaluator.
MANUAL = (Path(__file__).parents[2] / "docs/segments.md").read_text()
NAMESPACE = {"np": np, "pd": pd}
exec(re.search(r"```python\n(def match_rule.*?)```", MANUAL, re.DOTALL)[1], NAMESPACE)
match_rule = NAMESPACE["match_rule"]
RESPONSES = np.array(["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"])
THREE = {"n_clusters": 3}


def make_customers(missing_share=0.0):
    rng = np.random.default_rng(0)
    groups = np.repeat([0, 1, 2], [150, 100, 50])
    table = pd.DataFrame(
        {
            "age": (30 + 14 * groups + rng.normal(0, 5, 300)).round(),
            "spend": rng.lognormal(np.array([3, 5, 4])[groups], 0.4).round(2),
            "plan": np.array(["basic", "plus", "pro", "team"])[groups + (rng.random(300) < 0.2)],
            "happy": RESPONSES[(2 * groups + rng.integers(-1, 2, 300)).clip(0, 4)],
        }
    )
    table = table.mask(rng.random(table.shape) < missing_share)
    return table.assign(visits=rng.poisson(2 + groups), weight=rng.integers(1, 9, 300))


def fit_and_predict(method, table, params, **options):
    rows = from_arrow(pa.Table.from_pandas(table, preserve_index=False), Limits())
    model = fit_model(rows, FitOptions(method=method, params=params, **options), Limits())
    return model, np.asarray(model.predict(rows, Limits()).fields["labels"])


def fit_and_check_rules(method, table, params, **options):
    """Assert that the published rules have the published scores, and return summary and labels."""
    model, labels = fit_and_predict(method, table, params, **options)
    summary, predicted = model.document.summary, np.full(len(table), -1)
    weights = table[options["weights"]] if "weights" in options else pd.Series(1, table.index)
    for label, rule in enumerate(summary["rules"]):
        if rule:
            matches, members = match_rule(table, rule).to_numpy(), labels == label
            assert (predicted[matches] == -1).all()
            predicted[matches] = label
            assert_allclose(rule["precision"], np.average(members, weights=weights * matches))
            assert_allclose(rule["recall"], np.average(matches, weights=weights * members))
    assert_allclose(summary["rules_accuracy"], np.average(predicted == labels, weights=weights))
    return summary, labels


def list_conditions(summary):
    return [c for rule in summary["rules"] if rule for part in rule["alternatives"] for c in part]


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("kmeans", THREE),
        ("gaussian_mixture", THREE | {"n_init": 1, "covariance_type": "diag"}),
        ("bayesian_mixture", THREE | {"draws": 20, "n_init": 1}),
        ("latent_class", THREE | {"n_init": 2}),
        ("hierarchical", THREE),
        ("dbscan", {"eps": 0.3}),
        ("hdbscan", {"min_cluster_size": 20}),
    ],
)
def test_every_clustering_has_profiles_and_rules(method, params):
    table, columns = make_customers(), ["age", "spend", "visits"]
    summary, labels = fit_and_check_rules(
        method, table, params, features=columns[:2], describe=["visits"], preprocess={"log": True}
    )
    assert summary["rules_accuracy"] > 0.85
    assert (labels == -1).any() == ("scan" in method)
    for label, profile in enumerate(summary["profiles"]):
        means, [trait] = table.loc[labels == label, columns].mean(), profile["described"]
        assert_allclose([*profile["mean"], trait["mean"]], means)
        z_scores = (means - table[columns].mean()) / table[columns].std(ddof=0)
        assert_allclose([*profile["z_score"], trait["z_score"]], z_scores)
        assert_allclose(profile["share"], np.mean(labels == label))
        assert summary["rules"][label]
    for condition in list_conditions(summary):
        decimals = {"age": 0, "spend": 2}[condition["column"]]
        assert condition["value"] == round(condition["value"], decimals)


@pytest.mark.parametrize(
    ("method", "preprocess"),
    [
        ("kmeans", {"missing": "median", "log": ["spend"]}),
        ("kmeans", {"missing": "mean", "reduce": {"method": "pca", "params": {"n_components": 3}}}),
        ("latent_class", {}),
    ],
)
def test_rules_of_a_weighted_mixed_table_with_missing_values(method, preprocess):
    options = {"features": ["age", "spend", "plan", "happy"], "weights": "weight"}
    summary, _ = fit_and_check_rules(
        method,
        make_customers(0.1),
        {"n_clusters": 5, "n_init": 2},
        preprocess=preprocess,
        **options,
    )
    assert all(summary["rules"])
    assert summary["rules_accuracy"] > 0.8
    assert any(condition["matches_missing"] for condition in list_conditions(summary))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["a", "b", "c"], {'x is "a"', 'x is "b"', 'x is "c"'}),
        (["Agree", "Neutral", "Disagree"], {'x is "Agree"', 'x is "Neutral"', 'x is "Disagree"'}),
        ([1, 2, 3], {"x <= 1", "1 < x <= 2", "x > 2"}),
        ([1e-12, 2e-12], {"x <= 1e-12", "x > 1e-12"}),
        ([1e9 + 1, 1e9 + 2], {"x <= 1000000001", "x > 1000000001"}),
    ],
)
def test_rule_text_has_no_redundant_condition(values, expected):
    table = pd.DataFrame({"x": values * 20})
    summary, _ = fit_and_check_rules("kmeans", table, {"n_clusters": len(values)}, features=["x"])
    assert {rule["text"] for rule in summary["rules"]} == expected


def test_a_cluster_of_imputed_rows_is_described_as_missing():
    table = pd.DataFrame({"x": [0, 10, None] * 20, "y": [0, 1e-3] * 30})
    preprocess = {"missing": "mean", "scale": "none"}
    summary, _ = fit_and_check_rules("kmeans", table, THREE, preprocess=preprocess)
    assert {rule["text"] for rule in summary["rules"]} == {"x <= 0", "x > 0", "x is missing"}


def test_rules_of_isotropic_noise_report_low_accuracy():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(3500, 50))).add_prefix("x")
    summary, _ = fit_and_check_rules("kmeans", table, {"n_clusters": 6, "n_init": 1})
    assert summary["rules_accuracy"] < 0.5
    assert all(summary["rules"])


def test_a_small_cluster_in_a_wide_table_gets_a_rule():
    X = np.random.default_rng(0).normal(size=(500, 200))
    X[:10, 150] += 100
    X[250:, 170] += 30
    table = pd.DataFrame(X).add_prefix("x")
    summary, _ = fit_and_check_rules("kmeans", table, THREE, preprocess={"scale": "none"})
    assert summary["rules_accuracy"] == 1
    assert {condition["column"] for condition in list_conditions(summary)} == {"x150", "x170"}


def test_only_the_largest_clusters_get_rules():
    table = pd.DataFrame(np.random.default_rng(0).random((1500, 2)), columns=["x", "y"])
    summary, _ = fit_and_check_rules("kmeans", table, {"n_clusters": 120, "n_init": 1})
    assert not any(summary["rules"][MAX_CLUSTERS:])
    assert sum(map(bool, summary["rules"])) > 0.9 * MAX_CLUSTERS


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (3, 4, 3),
        (0, 1500, 1000),
        (0.2, 0.3, 0.2),
        (2.34, 7.91, 5),
        (99, 101, 100),
        (-0.51, -0.5, -0.51),
        (0.1, 0.2 + 1e-9, 0.1),
    ],
)
def test_threshold_is_the_rounded_midpoint(low, high, expected):
    assert round_threshold(low, high) == expected


def test_heat_map_labels_categories_as_shares():
    table = make_customers()
    model, labels = fit_and_predict("kmeans", table, THREE, features=["age", "plan"])
    estimator, context = next(iter_report_contexts(model))
    charts = {p.name: p.chart for p in estimator.build_report(context) if isinstance(p, Plot)}
    expected = (table.plan == "plus").groupby(labels).mean()
    assert_allclose(charts["profiles"].shares[context.features.index("plan=plus")], expected)
    assert np.isnan(charts["profiles"].shares[context.features.index("age")]).all()


def test_workbook_has_rules_and_numeric_shares(api, tmp_path):
    table = make_customers().assign(shop=["north", "south"] * 150)
    table.to_csv(path := tmp_path / "customers.csv", index=False)
    options = {"features": ["age", "plan"], "describe": ["shop", "spend"]}
    model = api.fit_file(path, "kmeans", n_clusters=3, **options)
    labels = fit_and_predict("kmeans", table, THREE, **options)[1]
    response = api.get(f"/models/{model['id']}/report", headers={"Accept": XLSX})
    workbook = openpyxl.load_workbook(io.BytesIO(response.content))
    for title, name, values, number_format in [
        ("Centres", "plan=plus", table.plan == "plus", "0.0%"),
        ("Described columns", "shop=north", table.shop == "north", "0.0%"),
        ("Described columns", "spend", table.spend, "General"),
    ]:
        [cells] = [row[1:] for row in workbook[title].rows if row[0].value == name]
        expected = [*values.groupby(labels).mean(), values.mean()]
        assert_allclose([cell.value for cell in cells], expected[: len(cells)])
        assert {cell.number_format for cell in cells} == {number_format}
    cells = [cell for sheet in workbook for row in sheet.values for cell in row]
    assert not any("% against" in str(cell) for cell in cells)
    rows = workbook["Distinctive features"].values
    expected = [(table.plan[labels == 0] == "basic").mean(), (table.plan == "basic").mean()]
    assert_allclose([row[2:] for row in rows if row[:2] == ("0", "plan=basic")], [expected])
    texts = [cell.value for cell in workbook["Rules"]["B"][1:4]]
    assert texts == [rule["text"] for rule in model["summary"]["rules"]]


def test_codebook_has_no_rules():
    model, _ = fit_and_predict("kmeans", make_customers(), THREE | {"profiles": False})
    assert model.document.summary["rules"] is None
    assert model.document.summary["rules_accuracy"] is None


class SignSummary(ClusterSummary):
    sizes: list[int]


class SignClusterer(Clusterer):
    """Has no code for profiles. Its clusters are the signs of the first column."""

    name, Params, Summary = "sign", Schema, SignSummary

    def fit_validated(self, fit_input):
        return FitResult(SignSummary(sizes=np.bincount(self.predict_labels(fit_input.X)).tolist()))

    def predict_with_statistics(self, X):
        return {"labels": (X[:, 0] > 0).astype(int)}, abs(X)


def test_a_new_clusterer_gets_the_profiles_of_all_rows_of_a_source():
    X = np.random.default_rng(0).normal(size=(200, 2))
    sample, source = Batch(X[:20], None, X[:20]), Batch(X, None, X)
    data = TrainingData(sample, len(X), len(X), aggregate_source=lambda function: function(source))
    profiles = SignClusterer().run_fit(FitInput(data, ["x", "y"], ["x", "y"])).summary.profiles
    expected = pd.DataFrame(X).groupby(X[:, 0] > 0).mean()
    assert_allclose([profile.mean for profile in profiles], expected)


def test_manual_example_matches_boolean_and_numeric_categories():
    table = make_customers()
    table = pd.DataFrame({"is_senior": table.age > 50, "tier": 10.0 * (table.spend > 90)})
    table.loc[0, "tier"] = np.nan
    options = {"features": list(table), "preprocess": {"categorical": ["tier"]}}
    summary, _ = fit_and_check_rules("kmeans", table, THREE, **options)
    assert summary["rules_accuracy"] > 0.99
