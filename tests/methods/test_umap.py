import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_digits, make_blobs
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph

from methods.alignment.previous import PreviousModel
from methods.framework.fit_input import FitInput
from methods.numerics import compiled
from methods.umap import UMAP, estimator, optimizer
from methods.umap.forces import approximate_power
from methods.umap.graph import _compute_memberships, build_fuzzy_graph
from schemas.errors import LimitExceededError
from schemas.limits import Limits
from tests.support.api import assert_error, get_warning_codes

SMALL_TABLE = np.random.default_rng(0).normal(size=(31, 4))
DIGITS, DIGIT_LABELS = load_digits(return_X_y=True)
UNSCALED = {"scale": "none"}


@pytest.mark.parametrize("n_components", [2, 10])
def test_digits_embedding_is_trustworthy_and_classifies_new_rows(api, n_components):
    X_train, X_test, y_train, y_test = train_test_split(DIGITS, DIGIT_LABELS, random_state=0)
    model = api.fit("umap", X_train, {"n_components": n_components}, preprocess=UNSCALED)
    embedding, test_embedding = api.transform(model, X_train), api.transform(model, X_test)
    assert trustworthiness(X_train, embedding) >= 0.98
    assert KNeighborsClassifier().fit(embedding, y_train).score(test_embedding, y_test) >= 0.97
    recall = kneighbors_graph(X_train, 14).multiply(kneighbors_graph(embedding, 14)).sum() / 14
    assert model["summary"]["neighbor_recall"] == pytest.approx(recall / len(X_train), abs=0.02)
    assert_array_equal(api.transform(model, X_test[7:8]), test_embedding[7:8])


def test_clusters_of_a_reduction_match_the_classes_on_new_rows(api):
    X, classes = make_blobs(700, 30, centers=12, cluster_std=3, random_state=0)
    reduce = {"method": "umap", "params": {"n_components": 5, "min_dist": 0}}
    model = api.fit("kmeans", X[:500], {"n_clusters": 12}, preprocess={"reduce": reduce})
    assert adjusted_rand_score(classes[500:], api.predict(model, X[500:])["labels"]) == 1


@pytest.mark.parametrize("k", [2, 14, 499])
def test_memberships_start_at_one_and_sum_to_log2_of_n_neighbors(k):
    memberships = _compute_memberships(np.sort(np.random.default_rng(0).lognormal(size=(20, k))))
    assert_array_equal(memberships[:, 0], 1)
    assert_allclose(memberships.sum(axis=1), np.log2(k + 1), rtol=1e-3)


def test_graph_is_the_fuzzy_union_of_directed_memberships():
    distances, directed = cdist(SMALL_TABLE, SMALL_TABLE), np.zeros((31, 31))
    nearest = distances.argsort(axis=1)[:, 1:6]
    np.put_along_axis(directed, nearest, _compute_memberships(np.sort(distances)[:, 1:6]), axis=1)
    graph, neighbor_indices = build_fuzzy_graph(SMALL_TABLE, 6, lambda *_: None)
    assert_allclose(graph.toarray(), 1 - (1 - directed) * (1 - directed.T), atol=1e-4)
    assert_array_equal(neighbor_indices, nearest)


def test_similarity_curve_equals_umap_learn():
    # umap.umap_.find_ab_params(1, 0.1)
    assert_allclose(optimizer.fit_similarity_curve(0.1), (1.576943, 0.895061), rtol=1e-4)


@pytest.mark.parametrize("exponent", [0.79, 1.93])
def test_approximate_power_is_within_two_percent(exponent):
    bases = np.geomspace(1e-9, 1e6, 500, dtype=np.float32)
    actual = [approximate_power(base, np.float32(exponent)) for base in bases]
    assert_allclose(actual, bases**exponent, rtol=0.02)


def test_neighbors_are_sampled_in_proportion_to_their_weights():
    random = np.random.default_rng(0)
    weights = random.random((40, 40)) ** 4 * (random.random((40, 40)) < 0.4)
    samples = optimizer._sample_neighbors(csr_array(weights), random).reshape(-1, 40)
    counts = np.array([np.bincount(column, minlength=40) for column in samples.T])
    assert abs(counts - len(samples) * weights / weights.sum(axis=1, keepdims=True)).max() < 1


def test_weighted_negative_samples_are_uniform():
    offsets, weights = optimizer.sample_negative_offsets(200, 50_000, np.random.default_rng(0))
    assert_allclose(np.bincount(offsets.ravel() % 200, weights.ravel()) / 50_000, 1 / 200, rtol=0.1)


def test_embedding_depends_on_the_seed_and_not_on_threading_or_row_order(monkeypatch):
    X = np.random.default_rng(0).normal(size=(4200, 6))
    monkeypatch.setattr(optimizer, "_EPOCHS", 30)
    threaded = UMAP().fit(X).embedding_
    monkeypatch.setattr(compiled._threads, "map", map)
    assert_array_equal(UMAP().fit(X[::-1]).embedding_[::-1], threaded)
    assert not np.allclose(UMAP(random_state=1).fit(X).embedding_, threaded)


def test_larger_min_dist_separates_nearest_points():
    embeddings = (UMAP(min_dist=min_dist).fit(DIGITS[:300]).embedding_ for min_dist in (0, 0.5, 1))
    gaps = [np.median(np.sort(cdist(Y, Y))[:, 1]) for Y in embeddings]
    assert gaps[0] < gaps[1] / 2 < gaps[2] / 2


def test_refit_with_more_rows_keeps_the_previous_positions(api):
    previous = api.fit("umap", DIGITS[:900], preprocess=UNSCALED)
    model = api.fit("umap", DIGITS[:1200], preprocess=UNSCALED, previous=previous["id"])
    before, after = (api.transform(version, DIGITS[:900]) for version in (previous, model))
    assert np.linalg.norm(after - before) < 0.2 * np.linalg.norm(before)
    assert trustworthiness(DIGITS[:1200], api.transform(model, DIGITS[:1200])) >= 0.98


def test_refit_of_the_same_rows_applies_new_parameters(api):
    previous = api.fit("umap", SMALL_TABLE)
    spread, solid = (
        api.transform(api.fit("umap", SMALL_TABLE, params, previous=previous["id"]), SMALL_TABLE)
        for params in ({"min_dist": 1}, {"n_components": 3})
    )
    assert spread.std() > 1.2 * api.transform(previous, SMALL_TABLE).std()
    assert np.linalg.matrix_rank(solid) == 3


def test_n_neighbors_is_capped_for_small_table(api):
    model = api.fit("umap", SMALL_TABLE[:9])
    assert (model["params"]["n_neighbors"], get_warning_codes(model)) == (9, [])
    model = api.fit("umap", SMALL_TABLE, {"n_neighbors": 50})
    assert model["params"]["n_neighbors"] == 31
    assert get_warning_codes(model) == ["n_neighbors_lowered"]
    assert "4 distinct rows" in assert_error(api.try_fit("umap", np.tile(SMALL_TABLE[:3], (5, 1))))


@pytest.mark.parametrize("limit", ["max_neighbor_rows", "max_fit_operations", "max_cells"])
def test_fit_above_limit_is_rejected(limit):
    fit_input = FitInput.from_array(SMALL_TABLE, limits=Limits(**{limit: 30}))
    with pytest.raises(LimitExceededError, match=limit):
        UMAP().run_fit(fit_input)


def test_far_rows_do_not_compress_the_initial_embedding():
    X = np.vstack([DIGITS[:300], np.full((1, 64), 1e9)])
    initial = optimizer.initialize_with_pca(X, 2, seed=0)
    assert abs(initial).max() < 10 * initial[:300].std()


def test_refit_starts_from_the_previous_reduction(api):
    def refit(row_count, previous_id):
        preprocess = UNSCALED | {"reduce": {"method": "umap"}}
        model = api.fit("pca", DIGITS[:row_count], preprocess=preprocess, previous=previous_id)
        # PCA only centres and rotates the reduction's coordinates, so it keeps their distances.
        return model["id"], pdist(api.transform(model, DIGITS[:600]))

    first_id, first = refit(600, "none")
    (warm_id, warm), (_, cold) = refit(700, first_id), refit(700, "none")
    assert 0 < np.linalg.norm(warm - first) < np.linalg.norm(cold - first)
    assert_allclose(refit(700, warm_id)[1], warm, atol=1e-8)


@pytest.mark.parametrize(("outlier_score", "is_warm"), [(0.5, True), (9, False)])
def test_warm_start_extends_a_sample_unless_the_rows_are_outliers(
    monkeypatch, outlier_score, is_warm
):
    monkeypatch.setattr(estimator, "WARM_START_ROWS", 100)
    X, classes = make_blobs(400, 8, centers=6, random_state=0)
    positions = 30 * np.column_stack([np.cos(classes), np.sin(classes)])

    def predict_rows(rows):
        return {"data": positions[rows], "outlier_score": np.full(len(rows), outlier_score)}

    model, previous = UMAP(), PreviousModel(2, np.ones(400), predict_rows, predict_rows, {})
    model.run_fit(FitInput.from_array(X, previous=previous))
    assert (np.linalg.norm(model.embedding_ - positions, axis=1).max() < 10) == is_warm
