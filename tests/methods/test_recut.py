"""Cutting a stored tree again gives the model that a fit with that `n_clusters` gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from sklearn.metrics import adjusted_rand_score

from methods.alignment.cluster_ids import allocate_from_minimum
from methods.pipeline.fitting import fit_model
from methods.pipeline.state import from_state, to_state
from methods.pipeline.versions import derive_version
from model_store import format
from schemas.limits import Limits
from schemas.requests import FitOptions, VersionOptions
from schemas.tables import TableOptions
from service.codecs.content import Content, Upload
from service.codecs.tables import read_table
from tests.support.data import ROOT
from tests.support.in_process import make_table


def read_example(name):
    upload = Upload((ROOT / "examples" / name).read_bytes(), "text/csv")
    return read_table(Content([upload]), TableOptions(), Limits())


def reload_model(model):
    data = format.encode_model(model.document, to_state(model))
    return from_state(*format.decode_model("", data))


def fit_tree(table, n_clusters, **members):
    options = FitOptions(method="hierarchical", params={"n_clusters": n_clusters}, **members)
    return reload_model(fit_model(table, options, Limits()))


def derive_model(source, **options):
    version = derive_version(source, VersionOptions(**options), None, allocate_from_minimum)
    return reload_model(version)


@pytest.mark.parametrize(
    ("file", "members"),
    [
        ("penguins.csv", {"features": ["b*", "sex"], "describe": ["species", "year"]}),
        ("penguins.csv", {"preprocess": {"log": True, "reduce": {"method": "pca"}}}),
        ("eurodist.csv", {}),
    ],
    ids=["mixed", "reduced", "distances"],
)
@pytest.mark.parametrize("n_clusters", [2, 6])
def test_recut_equals_a_new_fit(file, members, n_clusters):
    table = read_example(file)
    actual = derive_model(fit_tree(table, 3, **members), n_clusters=n_clusters)
    expected = fit_tree(table, n_clusters, **members)
    fields, expected_fields = (m.predict(table, Limits()).fields for m in (actual, expected))
    assert adjusted_rand_score(fields["labels"], expected_fields["labels"]) == 1
    assert_allclose(fields["outlier_score"], expected_fields["outlier_score"])

    indices = dict(zip(fields["labels"], expected_fields["labels"], strict=True))
    order = np.array([indices[label] for label in actual.cluster_ids])
    summary, expected_summary = actual.document.summary, expected.document.summary
    assert actual.document.params == expected.document.params
    assert summary["rules_accuracy"] == expected_summary["rules_accuracy"]
    views = actual.plot_data["cluster_view"], expected.plot_data["cluster_view"]
    assert_array_equal(order[views[0]["labels"]], views[1]["labels"])
    assert summary["sizes"] == [expected_summary["sizes"][index] for index in order]
    if not expected.matrix_kind:
        assert_allclose(summary["centers"], np.array(expected_summary["centers"])[order])
        assert_array_equal(
            actual.baseline["clusters"][:, 1:], expected.baseline["clusters"][:, 1 + order]
        )
        for profile, index in zip(summary["profiles"], order, strict=True):
            expected_profile = expected_summary["profiles"][index]
            assert_allclose(profile["z_score"], expected_profile["z_score"], atol=1e-9)
            assert len(profile["described"] or []) == len(expected_profile["described"] or [])


def test_rules_of_a_recut_keep_the_spelling_of_responses():
    levels = ["Never", "Sometimes", "Often"]
    content = Content(data=[{"visits": level} for level in levels * 30])
    table = read_table(content, TableOptions(), Limits())
    recut = derive_model(fit_tree(table, 2, preprocess={"levels": levels}), n_clusters=3)
    texts = {rule["text"] for rule in recut.document.summary["rules"]}
    assert texts == {f'visits is "{level}"' for level in levels}


def test_surviving_clusters_keep_ids_and_names_over_several_cuts():
    values = np.repeat([0.0, 3, 50, 100], [60, 20, 50, 40])
    rows = pd.DataFrame({"x": values + np.random.default_rng(0).normal(0, 0.1, len(values))})
    table, names = make_table(rows), {"0": "low", "1": "middle", "2": "high", "3": "rare"}
    merged = derive_model(derive_model(fit_tree(table, 4), cluster_names=names), n_clusters=3)
    assert merged.document.cluster_names == {0: "low", 1: "middle", 2: "high"}
    split = derive_model(merged, n_clusters=4, cluster_names={"4": "new"})
    fields = split.predict(table, Limits()).fields
    assert_array_equal(fields["labels"], np.repeat([0, 4, 1, 2], [60, 20, 50, 40]))
    assert fields["cluster_names"][[0, 60]].tolist() == ["low", "new"]
    reference = hierarchy.fcluster(hierarchy.ward(rows), 4, "maxclust")
    assert adjusted_rand_score(fields["labels"], reference) == 1
