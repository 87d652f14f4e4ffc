"""The three MDS algorithms, and out-of-sample embedding."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression, minimize
from scipy.spatial.distance import cdist, pdist
from sklearn import manifold
from sklearn.datasets import load_digits, load_wine
from sklearn.preprocessing import scale

from methods.framework.fit_input import FitInput
from methods.mds import MDS
from schemas.errors import LimitExceededError
from schemas.limits import Limits
from tests.reference.differences.mds import (
    compute_classical_differences,
    compute_excess_stress,
    load_eurodist,
)
from tests.support.api import assert_error, get_warning_codes
from tests.support.data import load_reference

WINE = scale(load_wine().data)


def fit_mds(X, **params):
    model = MDS(**params).fit_array(X)
    return model, model.summary_


def compute_metric_stress(X, embedding):
    return np.linalg.norm(pdist(embedding) - pdist(X)) / np.linalg.norm(pdist(X))


def compute_kruskal_stress(X, embedding):
    distances = pdist(embedding)
    distances = distances[np.lexsort((distances, pdist(X)))]
    return np.linalg.norm(distances - isotonic_regression(distances).x) / np.linalg.norm(distances)


STRESS_FUNCTIONS = {"smacof": compute_metric_stress, "nonmetric": compute_kruskal_stress}


def test_classical_equals_cmdscale_for_every_distance(api):
    differences = compute_classical_differences(api)
    assert max(differences.values()) < 1e-8, differences


def test_classical_counts_negative_eigenvalues(api):
    summary = api.fit("mds", load_eurodist(), {"algorithm": "classical"})["summary"]
    expected = load_reference("cmdscale_eurodist")
    assert summary["n_negative_eigenvalues"] == expected["n_negative"]
    assert summary["stress"] == pytest.approx(expected["stress1"])


def test_nonmetric_stress_is_no_higher_than_in_r(api):
    excess = compute_excess_stress(api)
    assert max(excess.values()) < 1e-5, excess


@pytest.mark.parametrize("algorithm", STRESS_FUNCTIONS)
@pytest.mark.parametrize("X", [WINE, np.round(WINE[:, :5])], ids=["wine", "ties"])
def test_stress_matches_definition_and_is_no_higher_than_scikit_learn(X, algorithm):
    model, summary = fit_mds(X, algorithm=algorithm)
    sklearn_embedding = manifold.MDS(
        init="classical_mds", metric_mds=algorithm == "smacof"
    ).fit_transform(X)
    assert summary.stress == pytest.approx(STRESS_FUNCTIONS[algorithm](X, model.transform(X)))
    assert summary.stress <= STRESS_FUNCTIONS[algorithm](X, sklearn_embedding)


def test_nonmetric_recovers_embedding_from_monotone_transformed_distances(api):
    true_embedding = np.random.default_rng(0).uniform(size=(90, 2))
    D = np.expm1(3 * cdist(true_embedding, true_embedding))
    model = api.fit("mds", D[:80, :80], {"algorithm": "nonmetric"})
    assert model["summary"]["stress"] < 1e-3
    assert np.corrcoef(pdist(api.transform(model, D[:, :80])), pdist(true_embedding))[0, 1] > 0.999


@pytest.mark.parametrize("algorithm", STRESS_FUNCTIONS)
def test_out_of_sample_stress_is_within_two_percent_of_joint_fit(algorithm):
    X = np.random.default_rng(0).permutation(WINE)
    embedding = fit_mds(X[:160], algorithm=algorithm)[0].transform(X)
    assert (
        STRESS_FUNCTIONS[algorithm](X, embedding)
        <= 1.02 * fit_mds(X, algorithm=algorithm)[1].stress
    )


def test_out_of_sample_point_minimizes_its_stress():
    model, _ = fit_mds(WINE[::2])
    new_rows = WINE[1::20]
    for disparities, coordinates in zip(
        cdist(new_rows, WINE[::2]), model.transform(new_rows), strict=True
    ):

        def compute_stress(point, disparities=disparities):
            return np.square(cdist([point], model.embedding_) - disparities).sum()

        starts = [(5, 5), (5, -5), (-5, 5), (-5, -5)]
        assert (
            compute_stress(coordinates)
            <= min(minimize(compute_stress, start).fun for start in starts) + 1e-8
        )


@pytest.mark.parametrize("algorithm", ["classical", "smacof"])
def test_planar_data_and_new_rows_are_embedded_exactly(api, algorithm):
    true_embedding = np.random.default_rng(0).normal(size=(40, 2))
    D = cdist(true_embedding, true_embedding)
    model = api.fit("mds", D[:30, :30], {"algorithm": algorithm})
    assert_allclose(pdist(api.transform(model, D[:, :30])), pdist(true_embedding), atol=1e-6)


@pytest.mark.parametrize("algorithm", ["classical", "smacof", "nonmetric"])
@pytest.mark.parametrize("metric", ["manhattan", "cosine", "correlation", "jaccard"])
def test_transform_of_training_rows_equals_embedding(metric, algorithm):
    X = np.round(WINE[:70, :6]).clip(0)
    X[:3] = 0
    model, _ = fit_mds(X, metric=metric, algorithm=algorithm)
    assert_allclose(model.transform(X), model.embedding_, atol=1e-9)


@pytest.mark.parametrize("algorithm", STRESS_FUNCTIONS)
def test_landmark_stress_is_within_two_percent_of_exact_fit(algorithm):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 6)) * [3, 2, 1, 1, 1, 1]
    model, summary = fit_mds(X, algorithm=algorithm)
    assert (summary.n_landmarks, summary.stress_per_point) == (1000, None)
    assert not hasattr(model, "embedding_")
    exact_stress = fit_mds(X[:700], algorithm=algorithm)[1].stress
    assert STRESS_FUNCTIONS[algorithm](X[:700], model.transform(X[:700])) <= 1.02 * exact_stress
    assert summary.stress == pytest.approx(exact_stress, rel=0.1)


def test_exact_fit_above_row_limit_is_rejected():
    fit_input = FitInput.from_array(WINE, limits=Limits(max_pairwise_rows=100))
    with pytest.raises(LimitExceededError, match="n_landmarks"):
        MDS(metric="euclidean").run_fit(fit_input)


def test_shepard_data_is_bounded_sample_of_pairs():
    X = load_digits().data[:100]
    model = MDS(metric="euclidean", algorithm="nonmetric")
    shepard = model.run_fit(FitInput.from_array(X)).plot_data["shepard"]
    sampled_pairs = np.column_stack([shepard["dissimilarity"], shepard["distance"]])
    assert len(sampled_pairs) == 2000
    assert (
        cdist(sampled_pairs, np.column_stack([pdist(X), pdist(model.embedding_)])).min(1).max()
        < 1e-9
    )
    assert (np.diff(shepard["monotone"]) >= -1e-9).all()
    assert shepard["monotone"].mean() == pytest.approx(shepard["distance"].mean(), rel=0.02)


def test_degenerate_solution_gives_warning(api):
    X = np.random.default_rng(0).normal(size=(30, 8)) + np.repeat(10 * np.eye(8)[:3], 10, axis=0)
    model = api.fit("mds", X, {"algorithm": "nonmetric"}, preprocess={"scale": "none"})
    assert "degenerate_solution" in get_warning_codes(model)


def test_n_components_above_rank_gives_error_or_warning(api):
    assert "at most 2" in assert_error(api.try_fit("mds", WINE[:3], {"n_components": 3}))
    assert "unused_dimensions" in get_warning_codes(api.fit("mds", WINE[:20, :1]))
