"""A refit keeps the previous model's cluster labels and axes, and warns where it cannot."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import orthogonal_procrustes
from scipy.spatial.distance import cdist, pdist

from methods.framework.estimator import Clusterer
from methods.pipeline.export import to_pipeline
from methods.pipeline.fitting import fit_model
from methods.pipeline.state import from_state, to_state
from methods.registry import METHODS
from model_store import format
from schemas.limits import Limits
from schemas.requests import FitOptions
from tests.support.data import ROOT
from tests.support.in_process import make_table, predict_in_process

CENTERS = pd.DataFrame(
    [[0, 0, 0], [14, 0, 3], [0, 14, 6], [14, 14, -3], [28, 7, 0], [50, 14, 0]], columns=list("abc")
).astype(float)
CLUSTERERS = [
    name for name, estimator_class in METHODS.items() if issubclass(estimator_class, Clusterer)
]
FAST_PARAMS = {"bayesian_mixture": {"draws": 50, "chains": 2}}


def fit(method, rows, previous=None, params=None, **members):
    """Fit a model and round-trip it through the stored format, as the service does."""
    options = FitOptions(method=method, params=params or {}, **members)
    model = fit_model(make_table(rows), options, Limits(), previous=previous)
    return from_state(
        *format.decode_model("", format.encode_model(model.document, to_state(model)))
    )


def make_clusters(sizes, seed=0):
    rows = CENTERS.iloc[np.repeat(range(len(sizes)), sizes)]
    return rows + np.random.default_rng(seed).normal(size=rows.shape)


def fit_clusters(sizes, previous=None, method="kmeans", seed=0, **members):
    params = dict(FAST_PARAMS.get(method, {}))
    if "n_clusters" in METHODS[method].Params.model_fields:
        params["n_clusters"] = int(np.count_nonzero(sizes))
    return fit(method, make_clusters(sizes, seed), previous, params, **members)


def predict_center_labels(model, n_centers=5):
    return predict_in_process(model, CENTERS[:n_centers])["labels"].tolist()


def flatten_values(value):
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        return [leaf for child in children for leaf in flatten_values(child)]
    return [value]


def get_warnings(model):
    return {notice.code: notice.message for notice in model.document.warnings}


def make_survey(strengths, seed, signs=(1, -1, 1, -1)):
    """Simulate 3 factors of 4 items. Loadings sum to about 0, so default signs are random."""
    rng, loadings = np.random.default_rng(seed), np.kron(np.diag(strengths), signs)
    noise = rng.normal(size=(600, 12)) * np.sqrt(1 - (loadings**2).sum(axis=0))
    return pd.DataFrame(rng.normal(size=(600, 3)) @ loadings + noise).add_prefix("item_")


@pytest.mark.parametrize("method", CLUSTERERS)
def test_cluster_labels_are_aligned_in_all_stored_state(method):
    old = fit_clusters([90, 80, 70, 60, 50], method=method)
    sizes = [50, 70, 90, 80, 60]
    new, unaligned = (fit_clusters(sizes, previous, method, seed=1) for previous in (old, None))
    assert (
        predict_center_labels(old)
        == predict_center_labels(new)
        == [0, 1, 2, 3, 4]
        != predict_center_labels(unaligned)
    )
    assert new.document.aligned_to == old.document.id
    assert min(match.similarity for match in new.document.alignment.matches) > 0.85
    assert get_warnings(new).keys() == get_warnings(unaligned).keys()

    rows = make_clusters(sizes, seed=1)
    order = predict_center_labels(unaligned)
    summary = new.document.summary
    for name, value in unaligned.document.summary.items():
        if isinstance(value, list) and len(value) == 5 and name not in ("selection", "cluster_ids"):
            reordered = [value[index] for index in order]
            assert flatten_values(summary[name]) == pytest.approx(flatten_values(reordered)), name
    actual, expected = predict_in_process(new, rows), predict_in_process(unaligned, rows)
    assert_allclose(actual["outlier_score"], expected["outlier_score"], rtol=1e-6)
    assert_array_equal(new.plot_data["cluster_view"]["labels"], actual["labels"])
    if method in ("kmeans", "gaussian_mixture"):
        assert_array_equal(to_pipeline(new).predict(rows), actual["labels"])


def test_small_cluster_rows_stay_outliers_after_relabeling():
    old = fit_clusters([500, 400, 300], method="gaussian_mixture")
    new = fit_clusters([5, 600, 600], old, "gaussian_mixture")
    prediction = predict_in_process(new, CENTERS[:3])
    assert (prediction["labels"].tolist(), prediction["is_outlier"].tolist()) == (
        [0, 1, 2],
        [1, 0, 0],
    )


def test_new_cluster_gets_new_label_even_if_largest():
    new = fit_clusters([50, 60, 70, 80, 40, 300], fit_clusters([90, 80, 70, 60, 50]))
    assert predict_center_labels(new, 6) == [0, 1, 2, 3, 4, 5]
    assert [match.previous for match in new.document.alignment.matches] == [0, 1, 2, 3, 4, None]
    assert "from 5 to 6" in get_warnings(new)["size_changed"]
    assert "cluster 5" in get_warnings(new)["no_counterpart"]


@pytest.mark.parametrize("method", ["kmeans", "latent_class", "hierarchical"])
@pytest.mark.parametrize("sizes", [[150, 120, 100, 250], [150, 120, 0, 100], [60, 120, 300, 0]])
def test_new_segment_of_inliers_gets_new_label(method, sizes):
    """Segment 3 shares half of its usual responses with segment 2, so few rows are outliers."""
    modes = np.array([[0] * 12, [1] * 12, [2] * 12, [2] * 6 + [0, 1] * 3])
    rng = np.random.default_rng(0)

    def fit_segments(sizes, previous=None):
        rows = modes.repeat(sizes, axis=0)
        rows = np.where(rng.random(rows.shape) < 0.75, rows, rng.integers(0, 3, rows.shape))
        indicators = np.eye(3)[rows].reshape(len(rows), -1)
        return fit(method, indicators, previous, {"n_clusters": int(np.count_nonzero(sizes))})

    new, segments = fit_segments(sizes, fit_segments([150, 120, 100, 0])), np.flatnonzero(sizes)
    labels = predict_in_process(new, np.eye(3)[modes[segments]].reshape(-1, 36))["labels"]
    assert_array_equal(labels, segments)


def test_larger_part_of_split_cluster_keeps_label():
    old = fit("kmeans", make_clusters([160, 40, 0, 0, 0, 100]), params={"n_clusters": 2})
    new = fit_clusters([160, 40, 0, 0, 0, 100], old, seed=1, preprocess={"scale": "none"})
    assert predict_in_process(new, CENTERS.iloc[[0, 1, 5]])["labels"].tolist() == [0, 2, 1]


def test_removed_cluster_changes_no_other_label():
    new = fit_clusters([50, 0, 70, 80, 90], fit_clusters([90, 80, 70, 60, 50]))
    assert np.delete(predict_center_labels(new), 1).tolist() == [0, 2, 3, 4]
    assert new.document.alignment.lost == [1]
    assert get_warnings(new).keys() == {"size_changed", "no_counterpart"}


def test_replaced_cluster_retires_its_label():
    new = fit_clusters([50, 60, 70, 80, 0, 90], fit_clusters([90, 80, 70, 60, 50]))
    assert np.delete(predict_center_labels(new, 6), 4).tolist() == [0, 1, 2, 3, 5]
    assert get_warnings(new).keys() == {"no_counterpart"}
    assert new.document.alignment.lost == [4]


@pytest.mark.parametrize("method", CLUSTERERS)
def test_outputs_use_cluster_ids_after_a_label_is_retired(method):
    old = fit_clusters([90, 80, 70, 60], method=method)
    new = fit_clusters([60, 0, 70, 80], old, method)
    rows, expected = CENTERS.iloc[[0, 2, 3]], [0, 2, 3]
    ids, prediction = new.cluster_ids, predict_in_process(new, rows)
    assert (sorted(ids), prediction["labels"].tolist()) == (expected, expected)
    transformed = new.transform(make_table(rows), Limits())
    scores = pd.DataFrame(transformed.fields["data"], columns=transformed.columns)
    if "label" in scores:
        assert scores.label.tolist() == expected
    elif "probabilities" in prediction:
        assert scores.idxmax(axis=1).tolist() == [f"cluster{label}" for label in expected]
    else:
        assert scores.idxmin(axis=1).tolist() == [f"distance{label}" for label in expected]
    if method in ("kmeans", "gaussian_mixture"):
        exported = pickle.dumps(to_pipeline(new))
        assert b"methods." not in exported
        assert pickle.loads(exported).predict(rows).tolist() == expected


def test_warning_lists_cluster_ids():
    new = fit_clusters([300, 300, 0, 0, 0, 2], fit_clusters([90, 80, 70, 60]))
    assert "labelled 4." in get_warnings(new)["tiny_clusters"]


def test_shift_in_all_rows_does_not_prevent_matching():
    def fit_month(month, sizes, previous=None):
        rows = make_clusters(sizes, month).assign(month=month)
        return fit("kmeans", rows, previous, {"n_clusters": 3}, features=list(rows))

    new = fit_month(2, [70, 80, 90], fit_month(1, [90, 80, 70]))
    assert [match.previous for match in new.document.alignment.matches] == [0, 1, 2]


def test_rare_cluster_in_large_table_keeps_label():
    rows = CENTERS.iloc[np.repeat(range(4), [3, 20_000, 4, 20_000])]
    new = fit("kmeans", rows, fit_clusters([90, 80, 70, 60]), {"n_clusters": 4})
    assert predict_center_labels(new, 4) == [0, 1, 2, 3]
    assert "no_counterpart" not in get_warnings(new)


@pytest.mark.parametrize(
    ("change", "members"),
    [
        (lambda rows: rows[["c", "a", "b"]], {"preprocess": {"scale": "minmax"}}),
        (lambda rows: rows.assign(d=rows.a - rows.b), {}),
        (lambda rows: rows.drop(columns="c"), {}),
        (lambda rows: rows, {"preprocess": {"reduce": {"method": "pca"}}}),
        (lambda rows: rows * [1000, 0.01, 1], {}),
    ],
    ids=["order and scaling", "added column", "dropped column", "reduced", "other units"],
)
def test_clusters_match_across_columns_preprocessing_and_methods(change, members, request):
    old = fit_clusters([90, 80, 70, 60, 50], method="gaussian_mixture")
    new = fit(
        "kmeans", change(make_clusters([50, 70, 90, 80, 60])), old, {"n_clusters": 5}, **members
    )
    assert predict_in_process(new, change(CENTERS[:5]))["labels"].tolist() == [0, 1, 2, 3, 4]
    assert ("units_changed" in get_warnings(new)) == ("units" in request.node.name)


@pytest.mark.parametrize(
    ("method", "rename", "reason"),
    [("pca", str.lower, "Its method is kmeans"), ("kmeans", "new_{}".format, "lacks 'a'")],
)
def test_incomparable_previous_model_leaves_fit_unaligned(method, rename, reason):
    rows, old = make_clusters([50, 70, 90]).rename(columns=rename), fit_clusters([90, 80, 70])
    new = fit(method, rows, old)
    assert (new.document.aligned_to, new.document.alignment) == (None, None)
    assert reason in get_warnings(new)["not_aligned"]
    assert new.document.summary == fit(method, rows).document.summary


@pytest.mark.parametrize("as_matrix", [False, True])
def test_factors_keep_order_and_sign(as_matrix):
    def fit_factors(rows, previous=None):
        params = {"n_components": 3, "rotation": "oblimin"} | (
            {"n_samples": 600} if as_matrix else {}
        )
        return fit("factor_analysis", rows.corr() if as_matrix else rows, previous, params)

    old = fit_factors(make_survey([0.85, 0.75, 0.65], 0, signs=(1, -0.9, 1, -0.9)))
    rows = make_survey([0.65, 0.85, 0.75], 1, signs=(0.9, -1, 0.9, -1)).iloc[:, :0:-1]
    new, unaligned = fit_factors(rows, old), fit_factors(rows)
    old_loadings = np.array(old.document.summary["loadings"])[:0:-1]
    new_loadings = new.document.summary["loadings"]
    tucker = 1 - cdist(np.transpose(new_loadings), old_loadings.T, "cosine").diagonal()
    assert tucker.min() > 0.95
    assert_allclose(
        [match.similarity for match in new.document.alignment.matches], tucker, atol=1e-5
    )
    scores, unaligned_scores = (
        predict_in_process(model, rows)["data"] for model in (new, unaligned)
    )
    assert_allclose(scores, -unaligned_scores[:, [2, 0, 1]], atol=1e-9)
    assert_allclose(to_pipeline(new).transform(rows), scores, atol=1e-9)
    assert "item_1" in str(new.document.summary["factors"][0]["items"])


def test_reordered_cfa_factors_warn_renumbered():
    lines = ["f =~ item_0 + item_1 + item_2", "g =~ item_4 + item_5 + item_6"]
    rows = make_survey([0.8, 0.7, 0.6], 0)
    old = fit("cfa", rows, params={"model": ";".join(lines)})
    assert not get_warnings(fit("cfa", rows, old, {"model": ";".join(lines)}))
    swapped = fit("cfa", rows, old, {"model": ";".join(lines[::-1])})
    assert "g is now column 1, f is now column 2" in get_warnings(swapped)["renumbered"]


def test_swapped_components_warn_renumbered():
    old = fit("pca", make_survey([0.9, 0.7, 0.1], 0))
    new = fit("pca", make_survey([0.7, 0.9, 0.1], 1), old)
    assert (
        new.document.summary["explained_variance"][0]
        > new.document.summary["explained_variance"][1]
    )
    assert "pc2 is now pc1, pc1 is now pc2" in get_warnings(new)["renumbered"]


@pytest.mark.parametrize(
    ("method", "params", "attribute", "change"),
    [
        ("pca", {"whiten": True}, "components_", np.diag([-1.0, 1])),
        ("kernel_pca", {}, "coefficients_", np.diag([1.0, -1])),
        ("kernel_pca", {"n_landmarks": 60}, "coefficients_", np.diag([-1.0, -1])),
        ("tsne", {}, "unique_embedding_", np.array([[0.6, 0.8], [0.8, -0.6]])),
        ("mds", {"algorithm": "smacof"}, "rotation_", np.array([[0.6, 0.8], [-0.8, 0.6]])),
        ("mds", {"algorithm": "classical"}, "rotation_", np.array([[0.6, 0.8], [0.8, -0.6]])),
    ],
)
def test_axes_are_rotated_onto_previous_axes(method, params, attribute, change):
    rows, new_rows = make_clusters([40, 30, 20, 20, 10]), make_clusters([5] * 5, seed=1)
    unaligned = fit(method, rows, None, params)
    old = from_state(unaligned.document, to_state(unaligned))
    fitted_value = getattr(old.estimator, attribute)
    if attribute == "components_":  # Its rows, not its columns, are the components.
        setattr(old.estimator, attribute, change.T @ fitted_value)
    else:
        setattr(old.estimator, attribute, change if fitted_value is None else fitted_value @ change)
    new = fit(method, rows, old, params)
    assert_allclose(
        predict_in_process(new, new_rows)["data"],
        predict_in_process(unaligned, new_rows)["data"] @ change,
        atol=1e-5,
    )
    assert_allclose(
        new.plot_data["embedding"]["points"], predict_in_process(old, rows)["data"], atol=1e-5
    )
    assert_allclose([match.similarity for match in new.document.alignment.matches], 1, atol=1e-5)
    if new.estimator.has_inverse:
        actual, expected = (
            model.pipeline.inverse_transform(predict_in_process(model, new_rows)["data"])
            for model in (new, unaligned)
        )
        assert_allclose(actual, expected, atol=1e-4)


def test_precomputed_mds_is_aligned_on_common_objects():
    cities = pd.read_csv(ROOT / "examples" / "eurodist.csv", index_col=0)
    subset = cities.iloc[:0:-1, :0:-1]
    old = fit("mds", cities)
    new = fit("mds", subset, old)
    old_embedding, new_embedding = (
        predict_in_process(old, cities)["data"][:0:-1],
        predict_in_process(new, subset)["data"],
    )
    assert_allclose(orthogonal_procrustes(new_embedding, old_embedding)[0], np.eye(2), atol=1e-6)
    assert_allclose(
        pdist(new_embedding), pdist(predict_in_process(fit("mds", subset), subset)["data"])
    )
