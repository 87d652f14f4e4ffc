"""Scaling of vectors and categories, the log transform, and the kinds of row weights."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import decomposition, preprocessing
from sklearn.metrics import adjusted_rand_score

from methods.pipeline.export import to_pipeline
from methods.pipeline.fitting import fit_model
from methods.preprocessing.scaling import Scaler
from methods.registry import METHODS
from schemas.limits import Limits
from schemas.requests import FitOptions
from tests.support.api import assert_error, assert_status, get_warning_codes
from tests.support.data import EXAMPLES, get_shared_path
from tests.support.in_process import fit_in_process, predict_in_process
from tests.support.tables import read_file, read_training_set

rng = np.random.default_rng(0)
TOPICS = rng.integers(0, 4, 400)
EMBEDDINGS = rng.normal(size=(4, 32))[TOPICS] + rng.normal(size=(400, 32))
EMBEDDINGS[:, :2] *= 1e-9  # Trained encoders have near-constant dimensions.
EMBEDDINGS = preprocessing.normalize(EMBEDDINGS)
AMOUNTS = pd.DataFrame(rng.lognormal([3, 5], 1.5, (200, 2)), columns=["a", "b"])


def make_parquet_upload(**columns):
    pd.DataFrame(columns).to_parquet(file := io.BytesIO())
    return {"file": ("table.parquet", file.getvalue())}


def test_vector_feature_dominates_one_scalar_feature(api):
    files = make_parquet_upload(embedding=list(EMBEDDINGS), n_tokens=rng.integers(5, 500, 400))
    query = "/fit?method=kmeans&n_clusters=4&features=embedding,n_tokens&return_output=true"
    model = assert_status(api.post(query, files=files), 201)
    assert adjusted_rand_score(TOPICS, model["output"]["labels"]) > 0.95
    assert (model["n_features"], len(model["encoded_features"])) == (2, 33)
    assert model["column_roles"]["embedding"]["role"] == "vector"


def test_list_column_and_unnamed_matrix_are_interchangeable(api):
    list_model = assert_status(
        api.post("/fit?method=pca", files=make_parquet_upload(v=list(EMBEDDINGS))), 201
    )
    expected = decomposition.PCA(2).fit_transform(EMBEDDINGS)[:3]
    records = [{"v": row} for row in EMBEDDINGS[:3].tolist()]
    for model in (list_model, api.fit("pca", EMBEDDINGS)):
        for rows in (records, EMBEDDINGS[:3]):
            assert_allclose(api.transform(model, rows), expected, atol=1e-9)
    assert "lists of 2" in assert_error(api.try_apply("/predict", list_model, [{"v": [1, 2]}]))
    assert api.predict(list_model, [{"v": None}])["outlier_score"] == [None]


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"factor_analysis", "cfa"}))
def test_noise_in_near_constant_dimensions_does_not_change_predictions(method):
    has_n_clusters = "n_clusters" in METHODS[method].Params.model_fields
    model = fit_in_process(method, EMBEDDINGS[:150], {"n_clusters": 2} if has_n_clusters else {})
    noise = np.random.default_rng(1).normal(0, 1e-4, (250, 32))
    clean, noisy = (predict_in_process(model, EMBEDDINGS[150:] + shift) for shift in (0, noise))
    for member in clean.keys() & {"labels", "is_outlier"}:
        assert np.mean(clean[member] != noisy[member]) < 0.01


def test_unit_scale_gives_cosine_geometry():
    rows = EMBEDDINGS * rng.uniform(1, 9, (400, 1))
    model = fit_in_process("pca", rows, preprocess={"scale": "unit"})
    expected = decomposition.PCA(2).fit_transform(EMBEDDINGS)
    assert_allclose(predict_in_process(model, rows)["data"], expected, atol=1e-9)
    assert_allclose(to_pipeline(model).transform(rows), expected, atol=1e-9)


def test_one_hot_columns_have_unit_total_variance():
    training = read_training_set(
        (EXAMPLES / "penguins.csv").read_text(), features=["island", "body_mass_g"]
    )
    scaled = training.drop_unusable_rows("drop").fit_preprocessing("drop", "standard").data.sample.X
    assert_allclose([scaled[:, :3].var(axis=0).sum(), scaled[:, 3].var()], 1)


def test_rare_category_does_not_form_a_cluster(api):
    options = {"n_clusters": 5, "features": "*", "exclude": "fnlwgt"}
    model = api.fit_file(get_shared_path("data/adult.csv"), "kmeans", **options)
    races = [name.startswith("race=") for name in model["encoded_features"]]
    centers = np.array(model["summary"]["centers"])[:, races]
    assert (centers[:, -1] > 0.7).all()  # 86% of the table is white.


def test_profiles_report_category_proportions_and_supplementary_means(api):
    file = EXAMPLES / "penguins.csv"
    options = {"features": "body_mass_g,island", "describe": "species,bill_length_mm"}
    model = api.fit_file(file, "kmeans", n_clusters=2, return_output=True, **options)
    penguins = pd.read_csv(file).assign(label=model["output"]["labels"]).dropna(subset="label")
    cluster_rows, profile = penguins[penguins.label == 1], model["summary"]["profiles"][1]
    texts = {trait["feature"]: trait["text"] for trait in profile["distinctive"]}
    proportions = [(subset.island == "Biscoe").mean() for subset in (cluster_rows, penguins)]
    assert texts["island=Biscoe"] == "{:.0%} against {:.0%}".format(*proportions)
    means = {trait["feature"]: trait["mean"] for trait in profile["described"]}
    assert means["species=Gentoo"] == pytest.approx((cluster_rows.species == "Gentoo").mean())
    assert means["bill_length_mm"] == pytest.approx(cluster_rows.bill_length_mm.mean())
    report = api.get(f"/models/{model['id']}/report").text
    assert all(f">{proportion:.1%}<" in report for proportion in proportions)
    assert "species=Gentoo" in report


@pytest.mark.parametrize("log", [True, ["b"]])
def test_log_transform_applies_to_inference_inverse_and_export(api, log):
    logged = AMOUNTS.assign(**np.log1p(AMOUNTS[["a", "b"] if log is True else log]))
    model = api.fit("pca", AMOUNTS, preprocess={"log": log})
    scores = api.transform(model, AMOUNTS)
    expected = decomposition.PCA(2).fit_transform(preprocessing.scale(logged))
    assert_allclose(np.abs(scores), np.abs(expected), atol=1e-9)
    assert_allclose(api.inverse_transform(model, scores), AMOUNTS)
    assert "Row 2, column 'b' is -1" in assert_error(
        api.try_apply("/predict", model, [[1, 1], [1, -1]])
    )
    exported = to_pipeline(fit_in_process("pca", AMOUNTS, preprocess={"log": log}))
    assert_allclose(pickle.loads(pickle.dumps(exported)).transform(AMOUNTS), scores, atol=1e-9)


@pytest.mark.parametrize("code", ["-9999999", "-31337.25"])
def test_log_domain_error_suggests_the_exact_missing_value_code(api, code):
    model, rows = api.fit("pca", AMOUNTS, preprocess={"log": True}), [[1, float(code)]]
    detail = assert_error(api.try_apply("/transform", model, rows))
    assert f"list '{code}' in 'missing_values'" in detail
    response = api.try_apply("/transform", model, rows, missing_values=[code])
    assert assert_status(response)["data"] == [None]


def test_centers_and_log_likelihood_are_in_original_units(api):
    model = api.fit("gaussian_mixture", AMOUNTS, {"n_clusters": 1}, preprocess={"log": True})
    logged, summary = np.log1p(AMOUNTS), model["summary"]
    assert_allclose(summary["centers"], [np.expm1(logged.mean())])
    normal = stats.multivariate_normal(logged.mean(), logged.cov(ddof=0))
    expected = normal.logpdf(logged).sum() - logged.sum(axis=None)
    assert summary["log_likelihood"] == pytest.approx(expected, abs=0.5)


def test_diagnosis_warns_of_skew_unless_log_is_set(api):
    files = {"file": ("amounts.csv", AMOUNTS.to_csv(index=False))}
    assert "log=true" in assert_status(api.post("/diagnose", files=files))["advice"][0]
    assert "skewed_features" not in get_warning_codes(
        assert_status(api.post("/diagnose?log=true", files=files))
    )


@pytest.mark.parametrize(
    ("weights", "requested", "kind"),
    [
        (rng.integers(1, 30, 200), "auto", "counts"),
        (rng.integers(2, 6, 200), "auto", "counts"),
        (rng.integers(900, 30_000, 200), "auto", "relative"),
        (rng.uniform(1, 3, 200), "auto", "relative"),
        (rng.integers(900, 30_000, 200), "counts", "counts"),
        (rng.integers(1, 4, 200), "relative", "relative"),
    ],
)
def test_weight_kind_is_inferred_unless_specified(weights, requested, kind):
    text = AMOUNTS.assign(w=weights).to_csv(index=False)
    training = read_training_set(text, weights="w", weight_kind=requested).drop_unusable_rows(
        "drop"
    )
    assert training.resolved_weights.kind == kind
    assert training.weights.sum() == pytest.approx(weights.sum() if kind == "counts" else 200)


def test_large_weights_of_a_frequency_table_are_counts():
    text = "a,b,n\n0,0,310\n0,1,95\n1,0,120\n1,1,475\n"
    model = fit_model(read_file(text), FitOptions(method="pca", weights="n"), Limits())
    assert model.document.weight_kind == "counts"


def test_unknown_scaler_kind_raises_value_error():
    with pytest.raises(ValueError, match="standard"):
        Scaler("zscore").fit(np.eye(3))
