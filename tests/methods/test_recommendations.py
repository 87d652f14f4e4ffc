"""The fits that `/diagnose` recommends recover the true clusters."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from methods.diagnostics import clustering, diagnose
from schemas.diagnosis import DiagnoseOptions
from schemas.limits import Limits
from tests.support.api import assert_status
from tests.support.data import EXAMPLES, MEASUREMENTS
from tests.support.in_process import fit_in_process, make_table, predict_in_process

RNG = np.random.default_rng(0)
GRID_CENTERS = 9 * np.transpose(np.divmod(np.arange(15), 4))
TWO_CLUSTER_LABELS = np.repeat([0, 1], 200)
ELONGATED_CLUSTER = RNG.normal(size=(400, 2)) * [10, 0.4]
CROSS = np.where(TWO_CLUSTER_LABELS[:, None], ELONGATED_CLUSTER, ELONGATED_CLUSTER[:, ::-1]) @ [
    [1, 0.4],
    [0.3, 1],
]
AMOUNTS = np.exp(RNG.normal(np.where(np.arange(400)[:, None] < 350, [4, 4], [9, 9]), 0.7))


def run_diagnosis(X, **options):
    return diagnose(make_table(X), DiagnoseOptions(**options), Limits())


def fit_predict_recommended(recommended, X):
    body = recommended.model_dump()
    return predict_in_process(fit_in_process(body.pop("method"), X, **body), X)["labels"]


@pytest.mark.parametrize(
    ("X", "y", "method", "min_ari"),
    [
        (*make_blobs(450, centers=GRID_CENTERS, random_state=0), "kmeans", 0.99),
        (*make_circles(400, noise=0.05, factor=0.4, random_state=0), "hdbscan", 0.99),
        (*make_blobs(300, 60, centers=5, cluster_std=8, random_state=0), "kmeans", 0.99),
        (CROSS, TWO_CLUSTER_LABELS, "gaussian_mixture", 0.75),
        (AMOUNTS, np.arange(400) < 350, "kmeans", 0.99),
    ],
    ids=["15 blobs", "rings", "wide", "cross", "amounts"],
)
def test_recommended_fit_recovers_clusters(X, y, method, min_ari):
    diagnosis = run_diagnosis(X)
    recommended = diagnosis.recommended.clustering
    assert (recommended.method, diagnosis.n_groups) == (method, len(set(y)))
    assert f"fit {method} with" in diagnosis.advice[-1]
    assert bool(recommended.preprocess.get("log")) == (X is AMOUNTS)
    assert adjusted_rand_score(y, fit_predict_recommended(recommended, X)) > min_ari


def make_integer_rings():
    rng = np.random.default_rng(1)
    angles, radii = rng.uniform(0, 7, 800), rng.normal(np.repeat([6, 15], 400), 0.5)
    return (radii * [np.cos(angles), np.sin(angles)]).T.round()


def make_touching_squares():
    rows = np.random.default_rng(1).random((400, 2)) + TWO_CLUSTER_LABELS[:, None]
    return rows @ [[1, -1], [1, 1]]


def make_lattice_slabs():
    x, y = 0.12 + 2 * np.linspace(0, 1, 25).repeat(20) ** 1.6, np.tile(np.linspace(0, 2, 20), 25)
    slabs = np.vstack([np.c_[side * x, y + 0.4 * side] for side in (1, -1)])
    return slabs + np.random.default_rng(1).uniform(-0.02, 0.02, slabs.shape)


@pytest.mark.parametrize(
    "make_dataset", [make_integer_rings, make_touching_squares, make_lattice_slabs]
)
def test_two_clusters_are_recovered_despite_duplicates_or_narrow_separation(make_dataset):
    X = make_dataset()
    labels = fit_predict_recommended(run_diagnosis(X).recommended.clustering, X)
    assert adjusted_rand_score(np.arange(len(X)) < len(X) / 2, labels) > 0.95


def test_three_overlapping_collinear_clusters_are_recovered():
    X, y = make_blobs(900, centers=[[0, 0], [3.8, 0], [7.6, 0]], random_state=0)
    assert (
        adjusted_rand_score(y, fit_predict_recommended(run_diagnosis(X).recommended.clustering, X))
        > 0.8
    )


def test_thin_curves_are_not_split_at_random_spacings():
    X, y = (array[:500] for array in make_circles(9000, noise=0.02, factor=0.5, random_state=0))
    assert (
        adjusted_rand_score(y, fit_predict_recommended(run_diagnosis(X).recommended.clustering, X))
        == 1
    )


def test_weighted_rings_get_unweighted_hdbscan():
    X, y = make_circles(300, noise=0.05, factor=0.4, random_state=0)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(w=[0.5, 1, 2] * 100)
    diagnosis = run_diagnosis(table, weights="w")
    assert "takes no weights" in diagnosis.advice[-1]
    assert (
        adjusted_rand_score(y, fit_predict_recommended(diagnosis.recommended.clustering, table))
        == 1
    )


def test_shallow_density_dip_separates_penguin_species():
    table = pd.read_csv(EXAMPLES / "penguins.csv").dropna(subset=MEASUREMENTS)
    X = table[MEASUREMENTS]
    labels = fit_predict_recommended(run_diagnosis(X).recommended.clustering, X)
    assert adjusted_rand_score(table["species"], labels) > 0.9


@pytest.mark.parametrize(
    "X",
    [
        RNG.normal(size=(400, 2)),
        RNG.random((400, 2)),
        RNG.exponential(size=(300, 4)),
        RNG.normal(size=(150, 60)),
        RNG.normal(size=(600, 3)).round(),
        RNG.normal(size=(100, 2)).repeat(5, axis=0),
        np.random.default_rng(1).integers(0, 12, (500, 2)),
        np.random.default_rng(1).normal(size=(300, 2)) @ [[1, 1], [0.15, 0]],
        np.random.default_rng(1).random((1000, 1)),
    ],
    ids=[
        "normal",
        "uniform",
        "skewed",
        "wide",
        "rounded",
        "repeated",
        "grid",
        "band",
        "one feature",
    ],
)
def test_no_clustering_is_recommended_for_noise(X):
    diagnosis = run_diagnosis(X)
    assert (diagnosis.recommended.clustering, diagnosis.n_groups) == (None, 0)
    assert "no clearly separate groups" in diagnosis.advice[-1]


def test_sample_parameters_are_scaled_to_full_table(monkeypatch):
    monkeypatch.setattr(clustering, "get_sample_size", lambda X: 400)
    X, y = make_moons(2400, noise=0.07, random_state=0)
    diagnosis = run_diagnosis(X)
    assert diagnosis.sampled["recommended.clustering"] == 400
    assert (
        adjusted_rand_score(y, fit_predict_recommended(diagnosis.recommended.clustering, X)) > 0.98
    )


def test_recommendations_are_valid_fit_bodies_with_request_options(api):
    X, _ = make_blobs(150, centers=[[0] * 4, [9] * 4, [18] * 4], random_state=0)
    table = pd.DataFrame(X, columns=list("abcd")).assign(w=[1, 2, 3] * 50, empty=np.nan)
    table = table.assign(mixed=["22-23", *RNG.integers(20, 60, 149)], other=RNG.random(150))
    table.loc[0, "a"] = np.nan
    data = table.astype(object).where(table.notna(), None).to_dict("records")
    options = {"weights": "w", "exclude": ["other"], "preprocess": {"missing": "median"}}
    diagnosis = assert_status(api.post("/diagnose", json={"data": data, **options}))
    assert [body["method"] for body in diagnosis["recommended"].values()] == [
        "kmeans",
        "kmeans",
        "pca",
    ]
    for body in diagnosis["recommended"].values():
        model = assert_status(api.post("/fit", json={"data": data, **body}), 201)
        assert (model["features"], model["weights"], model["n_dropped"]) == (list("abcd"), "w", 0)


def test_rating_scales_get_factor_analysis_and_uncorrelated_features_no_reduction():
    factors = RNG.normal(size=(300, 2)).repeat(4, axis=1)
    responses = (3 + 0.8 * factors + RNG.normal(0, 0.7, factors.shape)).round().clip(1, 5)
    reduction = run_diagnosis(responses).recommended.reduction
    assert (reduction.method, reduction.params) == ("factor_analysis", {"n_components": 2})
    assert run_diagnosis(np.linalg.qr(RNG.normal(size=(100, 4)))[0]).recommended.reduction is None
