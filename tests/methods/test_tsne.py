import numpy as np
import openTSNE
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.datasets import load_digits, make_blobs
from sklearn.manifold import trustworthiness
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from methods.framework.fit_input import FitInput
from methods.numerics import compiled
from methods.tsne import TSNE
from methods.tsne.affinities import _compute_conditional_probabilities, compute_joint_probabilities
from methods.tsne.optimizer import ForceCalculator
from schemas.errors import LimitExceededError
from schemas.limits import Limits
from tests.support.api import assert_error, get_warning_codes

SMALL_TABLE = np.random.default_rng(0).normal(size=(31, 4))


def test_digits_embedding_is_trustworthy_and_classifies_new_rows(api):
    split = train_test_split(*load_digits(return_X_y=True), test_size=0.2, random_state=0)
    X_train, X_test, y_train, y_test = split
    model = api.fit("tsne", X_train, preprocess={"scale": "none"})
    embedding, test_embedding = api.transform(model, X_train), api.transform(model, X_test)
    assert trustworthiness(X_train, embedding) >= 0.98
    assert KNeighborsClassifier().fit(embedding, y_train).score(test_embedding, y_test) >= 0.95


def compute_reference_affinities(X):
    return openTSNE.affinity.PerplexityBasedNN(X, 30, method="exact").P


def compute_kl_divergence(P, Y):
    P, w = P.tocoo(), 1 / (1 + cdist(Y, Y, "sqeuclidean"))
    return P.data @ np.log(P.data / w[P.row, P.col] * (w.sum() - len(Y)))


@pytest.mark.parametrize("perplexity", [1, 2, 30, 500])
def test_conditional_probabilities_have_requested_perplexity(perplexity):
    distances = np.random.default_rng(0).lognormal(0, 3, size=(20, 3 * perplexity))
    probabilities = _compute_conditional_probabilities(np.sort(distances), perplexity)
    assert_allclose(np.exp(entropy(probabilities, axis=1)), perplexity, rtol=1e-3)


def test_joint_probabilities_equal_opentsne():
    X, _ = make_blobs(300, 8, cluster_std=[0.1, 1, 3], random_state=0)
    actual = compute_joint_probabilities(X, 30, lambda *_: None)
    assert abs(actual - compute_reference_affinities(X)).sum() < 1e-3


@pytest.mark.parametrize("n_components", [1, 2, 3])
@pytest.mark.parametrize("scale", [1e-4, 1, 10])
def test_barnes_hut_forces_approximate_exact_forces(n_components, scale):
    points = make_blobs(900, n_components, centers=8, random_state=0)[0] * scale
    P, Y = compute_joint_probabilities(points, 5, lambda *_: None), np.zeros((3, 900), np.float32)
    Y[:n_components] = points.T
    attractive, repulsive, total = ForceCalculator(P, n_components).compute_forces(Y, theta=0.7)
    w = 1 / (1 + cdist(points, points, "sqeuclidean"))
    assert_allclose(total, w.sum() - 900, rtol=2e-3)
    for actual, strengths in (attractive, P.toarray() * w), (repulsive, w**2):
        expected = strengths.sum(axis=1)[:, None] * points - strengths @ points
        assert np.linalg.norm(actual[:n_components].T - expected) < 0.02 * np.linalg.norm(expected)


def test_kl_divergence_matches_definition_and_is_no_higher_than_opentsne():
    X = load_digits().data[:300] + np.random.default_rng(0).normal(0, 0.01, (300, 64))
    P, model = compute_reference_affinities(X), TSNE()
    model.fit(X)
    assert_allclose(model.kl_divergence_, compute_kl_divergence(P, model.transform(X)), rtol=1e-3)
    assert model.kl_divergence_ < 1.01 * compute_kl_divergence(
        P, openTSNE.TSNE(random_state=0).fit(X)
    )


def test_embedding_is_independent_of_threading(monkeypatch):
    X = np.random.default_rng(0).normal(size=(810, 6))
    threaded = TSNE(perplexity=5).fit(X).embedding_
    monkeypatch.setattr(compiled._threads, "map", map)
    assert_array_equal(TSNE(perplexity=5).fit(X).embedding_, threaded)


def test_transform_with_tied_neighbors_is_independent_of_batch(api):
    X = np.random.default_rng(0).integers(0, 2, size=(90, 12))
    model = api.fit("tsne", X[:60], preprocess={"scale": "none"})
    row_by_row = np.vstack([api.transform(model, row[None]) for row in X[60:]])
    assert_allclose(row_by_row, api.transform(model, X[60:]), atol=1e-6)


def test_perplexity_is_capped_for_small_table(api):
    model = api.fit("tsne", SMALL_TABLE)
    assert (model["params"]["perplexity"], get_warning_codes(model)) == (10, [])
    model = api.fit("tsne", SMALL_TABLE, {"perplexity": 50})
    assert (model["params"]["perplexity"], get_warning_codes(model)) == (10, ["perplexity_lowered"])
    assert "4 distinct rows" in assert_error(api.try_fit("tsne", np.tile(SMALL_TABLE[:3], (5, 1))))


@pytest.mark.parametrize("n_components", [1, 2, 3])
def test_transform_of_training_rows_and_duplicates_equals_embedding(n_components):
    X = np.vstack([SMALL_TABLE, SMALL_TABLE[:5]])
    model = TSNE(n_components=n_components).fit(X)
    embedding = model.transform(X)
    assert_array_equal(embedding, model.embedding_)
    assert_array_equal(np.unique(embedding, axis=0), np.unique(model.unique_embedding_, axis=0))
    assert_array_equal(embedding[31:], embedding[:5])
    assert_array_equal(model.transform(X * (1 + 1e-14)), embedding)


def test_progress_increases_to_one():
    fractions = []
    fit_input = FitInput.from_array(
        SMALL_TABLE, progress=lambda stage, fraction: fractions.append(fraction)
    )
    TSNE().run_fit(fit_input)
    assert fractions == sorted(set(fractions))
    assert (len(fractions) > 10, fractions[-1]) == (True, 1)


@pytest.mark.parametrize("limit", ["max_neighbor_rows", "max_fit_operations"])
def test_fit_above_limit_is_rejected(limit):
    fit_input = FitInput.from_array(SMALL_TABLE, limits=Limits(**{limit: 30}))
    with pytest.raises(LimitExceededError, match=limit):
        TSNE().run_fit(fit_input)
