"""Every method is a scikit-learn estimator, and a stored model contains a `Pipeline`."""

import inspect
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, mixture
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from methods.cfa import CFA
from methods.gaussian_mixture import GaussianMixture
from methods.kmeans import KMeans
from methods.pca import PCA
from methods.pipeline.state import from_state
from methods.preprocessing.missing import Imputer
from methods.preprocessing.scaling import Scaler
from methods.registry import METHODS
from methods.tsne import optimizer
from methods.umap import optimizer as umap_optimizer
from model_store.format import decode_model
from schemas.limits import Limits
from tests.support.data import ROOT
from tests.support.tables import read_file

BLOBS = pd.DataFrame(make_blobs(150, 4, random_state=0)[0], columns=list("abcd"))

# The checks fit each estimator about a hundred times, and do not test the quality of the fit.
FAST_PARAMS = {"max_clusters": 2, "draws": 20, "chains": 2}
UNCORRELATED_REASON = "the check's two features are uncorrelated, so there is no factor"
EXPECTED_FAILURES = {
    "Scaler": dict.fromkeys(
        ["check_estimator_sparse_array", "check_estimator_sparse_matrix"],
        "the check sets with_mean on any class that is named Scaler",
    ),
    "FactorAnalysis": {
        "check_sample_weights_pandas_series": UNCORRELATED_REASON,
        "check_sample_weights_not_an_array": UNCORRELATED_REASON,
        "check_sample_weight_equivalence_on_dense_data": "the check has n_features > n_samples",
        "check_fit2d_1feature": "the error message differs from the expected pattern",
    },
    "OneFactor": {"check_fit2d_1feature": "the error message differs from the expected pattern"},
    "BayesianMixture": {
        "check_transformer_n_iter": "max_iter bounds only the EM start, so there is no n_iter_",
    },
}


class OneFactor(CFA):
    """A CFA that builds a one-factor model from its input, since the checks vary n_features."""

    def prepare_input(self, fit_input):
        model = "f =~ " + " + ".join(f"1*`{name}`" for name in fit_input.features)
        return replace(super().prepare_input(fit_input), resolved_params={"model": model})


def make_fast_estimator(method):
    if method is CFA:
        return OneFactor("f =~ any")
    return method(
        **{name: FAST_PARAMS[name] for name in FAST_PARAMS.keys() & method.Params.model_fields}
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [Scaler(), Imputer(), *map(make_fast_estimator, METHODS.values())],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES.get(type(estimator).__name__, {}),
    xfail_strict=True,
)
def test_scikit_learn_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setattr(optimizer, "_EARLY_EXAGGERATION_STEPS", 25)
    monkeypatch.setattr(optimizer, "_MAIN_STEPS", 25)
    monkeypatch.setattr(umap_optimizer, "_EPOCHS", 20)
    check(estimator)


@pytest.mark.parametrize("method", METHODS.values())
def test_the_arguments_are_the_fields_of_params(method):
    assert list(inspect.signature(method).parameters) == list(method.Params.model_fields)
    assert (
        "sample_weight" in inspect.signature(method.fit).parameters
    ) == method.capabilities.supports_sample_weight
    with pytest.raises(TypeError, match="n_klusters"):
        method(n_klusters=3)


def test_auto_parameters_are_resolved_again_on_each_fit():
    kmeans = KMeans().fit(BLOBS)
    assert (kmeans.n_clusters, kmeans.params.n_clusters) == ("auto", 3)
    assert kmeans.summary_.sizes == [50, 50, 50]
    assert kmeans.fit(BLOBS[kmeans.labels_ < 2]).params.n_clusters == 2


def test_invalid_parameters_or_input_raise_a_descriptive_value_error():
    with pytest.raises(ValueError, match="'n_clusters' should be greater than or equal to 1"):
        KMeans(0).fit(BLOBS)
    with pytest.raises(ValueError, match="allow at most 4"):
        PCA(5).fit(BLOBS)
    with pytest.raises(ValueError, match="3 columns, but transform gives 2"):
        PCA().fit(BLOBS).inverse_transform([[1, 2, 3]])


def test_a_fit_warning_is_emitted_as_a_user_warning():
    with pytest.warns(UserWarning, match="do not vary and add nothing: 'e'"):
        PCA().fit(BLOBS.assign(e=1))


def test_a_grid_search_over_a_pipeline_finds_the_cluster_count():
    pipeline = make_pipeline(Scaler(), PCA(), GaussianMixture(covariance_type="spherical"))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_clusters": np.arange(1, 4)}, cv=3)
    assert search.fit(BLOBS).best_params_ == {"gaussianmixture__n_clusters": 3}


def test_scores_match_scikit_learn():
    for estimator, reference in (
        (KMeans(3), cluster.KMeans(3, n_init=5, random_state=0)),
        (GaussianMixture(3), mixture.GaussianMixture(3, n_init=5, random_state=0)),
    ):
        assert estimator.fit(BLOBS).score(BLOBS) == pytest.approx(
            reference.fit(BLOBS).score(BLOBS), 1e-4
        )


@pytest.mark.parametrize(
    "file",
    sorted((ROOT / "tests" / "frozen").glob("format_*/*.joblib")),
    ids=lambda file: f"{file.parent.name}/{file.stem}",
)
def test_a_stored_pipeline_reproduces_the_recorded_predictions(file):
    frozen = json.loads(file.with_suffix(".json").read_text())
    model = from_state(*decode_model(frozen["document"]["id"], file.read_bytes()))
    prediction, names = frozen["prediction"], model.schema.output_names
    # The Pipeline takes numeric input, so encode the columns first.
    encoders = model.schema.encoders
    codes = {
        name: encoder.missing_codes for name, encoder in encoders.items() if encoder.missing_codes
    }
    rows = pd.DataFrame(frozen["rows"]).replace(codes, np.nan)
    for name, encoder in encoders.items():
        if encoder.kind == "ordinal":
            rows[name] = rows[name].map(encoder.scale)
        elif encoder.kind == "vector":
            rows[encoder.get_output_names(name)] = rows.pop(name).tolist()
        elif encoder.kind == "text":
            table = read_file(rows[[name]].to_csv(index=False))
            vectors = model.schema.select_features([name]).encode(table, Limits()).matrix
            rows[encoder.get_output_names(name)] = vectors
        elif encoder.kind == "sparse":
            rows.columns = names
    rows = pd.get_dummies(rows, prefix_sep="=").reindex(columns=names, fill_value=0)
    is_scored = [score is not None for score in prediction["outlier_score"]]

    def get_expected(member):
        return [entry for entry in prediction[member] if entry is not None]

    if "labels" in prediction:
        assert_array_equal(model.pipeline.predict(rows[is_scored]), get_expected("labels"))
    else:
        expected = get_expected("data" if "data" in prediction else "distances")
        assert_allclose(model.pipeline.transform(rows[is_scored]), expected, 1e-5, 1e-7)
    with pytest.raises(ValueError, match="same order"):
        model.pipeline.transform(rows[is_scored][names[::-1]])
