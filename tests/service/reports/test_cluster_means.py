"""Profiles show arithmetic row means, and each kind of cluster centre is labelled correctly."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from methods.pipeline.report_contexts import iter_report_contexts
from methods.reporting.charts import Plot
from tests.support.data import get_shared_path
from tests.support.in_process import fit_in_process, predict_in_process

GROUP_MEANS = np.repeat([[2, 9, 3], [9, 2, 3], [6, 6, 10]], [90, 70, 50], axis=0)
AMOUNTS = pd.DataFrame(np.random.default_rng(0).lognormal(GROUP_MEANS, 0.7), columns=list("abc"))
PARAMS = {
    "kmeans": {"n_clusters": 3},
    "gaussian_mixture": {"n_clusters": 3},
    "bayesian_mixture": {"n_clusters": 3, "draws": 20},
    "dbscan": {},
    "hdbscan": {},
}


def get_report_parts(model):
    """Return the tables by title and the charts by plot name."""
    estimator, context = next(iter_report_contexts(model))
    items = list(estimator.build_report(context))
    tables = {item.title: item for item in items if not isinstance(item, Plot)}
    return tables, {item.name: item.chart for item in items if isinstance(item, Plot)}


def get_cluster_cells(table):
    return [column.cells for column in table.columns[1:]]


def assert_row_means_are_shown(model, rows):
    means = rows.groupby(predict_in_process(model, rows)["labels"]).mean().drop(-1, errors="ignore")
    tables, charts = get_report_parts(model)
    assert_allclose(charts["profiles"][0].T, (means - rows.mean()) / rows.std(ddof=0), atol=1e-9)
    [table] = [table for table in tables.values() if "in the table's units" in table.note]
    assert_allclose(get_cluster_cells(table), means)


@pytest.mark.parametrize("method", PARAMS)
@pytest.mark.parametrize(
    "preprocess",
    [
        {"log": True},
        {"scale": "unit"},
        {"log": ["a"], "reduce": {"method": "pca", "params": {"n_components": 2}}},
    ],
)
def test_profile_plot_and_report_show_row_means(method, preprocess):
    assert_row_means_are_shown(
        fit_in_process(method, AMOUNTS, PARAMS[method], preprocess=preprocess), AMOUNTS
    )


def test_log_transformed_wholesale_mixture_shows_row_means():
    rows = pd.read_csv(get_shared_path("data/wholesale.csv")).iloc[:, 2:]
    model = fit_in_process("gaussian_mixture", rows, {"n_clusters": 3}, preprocess={"log": True})
    assert_row_means_are_shown(model, rows)


@pytest.mark.parametrize("method", ["kmeans", "gaussian_mixture"])
def test_log_transformed_centers_are_labeled_as_geometric_means(method):
    model = fit_in_process(method, AMOUNTS, PARAMS[method], preprocess={"log": True})
    expected = np.expm1(
        np.log1p(AMOUNTS).groupby(predict_in_process(model, AMOUNTS)["labels"]).mean()
    )
    table = get_report_parts(model)[0]["Centres"]
    assert_allclose(get_cluster_cells(table), expected, rtol=1e-4)
    assert "geometric mean" in table.note


@pytest.mark.parametrize("log", [False, True])
def test_without_profiles_only_arithmetic_centers_are_plotted(log):
    model = fit_in_process(
        "kmeans", AMOUNTS, {"n_clusters": 3, "profiles": False}, preprocess={"log": log}
    )
    if log:
        assert "profiles" not in get_report_parts(model)[1]
    else:
        assert_row_means_are_shown(model, AMOUNTS)


def test_mixture_profile_uses_sample_weights():
    counts = 1 + np.arange(len(AMOUNTS)) % 3
    options = {"weights": "n", "weight_kind": "counts", "preprocess": {"log": True}}
    model = fit_in_process(
        "gaussian_mixture", AMOUNTS.assign(n=counts), {"n_clusters": 3}, **options
    )
    assert_row_means_are_shown(model, AMOUNTS.loc[AMOUNTS.index.repeat(counts)])


def test_empty_cluster_has_no_profile():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
    model = fit_in_process("bayesian_mixture", rows, {"n_clusters": 6, "draws": 100})
    summary = model.document.summary
    assert 0 in summary["sizes"]
    assert [profile is None for profile in summary["profiles"]] == [not n for n in summary["sizes"]]
    expected = [str(label) for label, size in enumerate(summary["sizes"]) if size]
    assert get_report_parts(model)[1]["profiles"][2] == expected
