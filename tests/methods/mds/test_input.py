"""MDS input: distance matrices, triangles and categorical metrics."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist

from methods.mds.distances import build_distance_function
from methods.mds.encoding import fit_encoding, rescale_encoding
from tests.reference.differences.mds import load_eurodist
from tests.support.api import assert_error, assert_status, get_warning_codes
from tests.support.data import EXAMPLES

LOWER_TRIANGLE = np.tri(21, k=-1, dtype=bool)
DIAGONAL = np.eye(21, dtype=bool)


def post_csv(api, frame, **fields):
    return api.post(
        "/fit", files={"file": ("d.csv", frame.to_csv())}, data={"method": "mds", **fields}
    )


@pytest.fixture(scope="module")
def cities(api):
    return api.fit_file(EXAMPLES / "eurodist.csv", "mds", return_output="true")


def test_labelled_distance_matrix_is_detected(cities):
    summary, D = cities["summary"], load_eurodist()
    assert (cities["params"]["metric"], cities["preprocess"]["scale"]) == ("precomputed", "none")
    assert summary["stress"] <= 0.0725
    assert summary["labels"] == cities["output"]["index"] == list(D.index)
    assert set(cities["output"]["is_outlier"]) == {None}
    errors = np.square(cdist(*[cities["output"]["data"]] * 2) - D.to_numpy()).sum(axis=1)
    assert_allclose(summary["stress_per_point"], errors / errors.sum())


@pytest.mark.parametrize("fill_value", [np.nan, 0])
@pytest.mark.parametrize(
    "mask",
    [LOWER_TRIANGLE, LOWER_TRIANGLE.T, LOWER_TRIANGLE | DIAGONAL],
    ids=["lower", "upper", "diagonal"],
)
def test_triangle_gives_same_embedding_as_full_matrix(api, cities, mask, fill_value):
    model = assert_status(
        post_csv(api, load_eurodist().where(mask, fill_value), return_output="true"), 201
    )
    assert_allclose(model["output"]["data"], cities["output"]["data"])


@pytest.mark.parametrize(
    ("cells", "value", "fragments"),
    [
        ([(1, 2)], 99, ["not symmetric", "Row 2, column 'Brussels' is 99", "1318"]),
        ([(1, 2), (2, 1)], -5, ["Row 2, column 'Brussels'", "negative"]),
        ([(1, 2), (2, 1)], np.nan, ["Row 2, column 'Brussels'", "no distance"]),
    ],
)
def test_invalid_cell_is_named_in_error(api, cells, value, fragments):
    D = load_eurodist().astype(float)
    for cell in cells:
        D.iloc[cell] = value
    for response in (post_csv(api, D), api.try_fit("mds", D)):
        assert all(fragment in assert_error(response) for fragment in fragments), response.text


def test_invalid_distance_matrices_are_rejected(api):
    D, precomputed = load_eurodist(), {"metric": "precomputed"}
    assert "square" in assert_error(api.try_fit("mds", D[:5], precomputed))
    assert "similarit" in assert_error(api.try_fit("mds", D + 1, precomputed))
    assert "same order" in assert_error(post_csv(api, D[::-1]))
    assert "not symmetric" in assert_error(api.try_fit("mds", D * (1 + LOWER_TRIANGLE)))


def test_transform_rejects_negative_distance(api, cities):
    assert "negative" in assert_error(api.try_apply("/transform", cities, -load_eurodist()[:1]))


def test_square_feature_table_is_not_read_as_distances(api):
    rng = np.random.default_rng(0)
    sparse = (rng.random((21, 21)) < 0.2) & ~DIAGONAL
    for table in (sparse, rng.normal(size=(21, 21))):
        assert api.fit("mds", table)["params"]["metric"] == "euclidean"
    similarities = np.corrcoef(rng.normal(size=(6, 30)))
    assert "square_table_read_as_features" in get_warning_codes(api.fit("mds", similarities))


def test_distinct_objects_at_zero_distance_get_distinct_coordinates(api):
    D = load_eurodist()
    D.iloc[0, 1] = D.iloc[1, 0] = 0
    embedding = api.transform(api.fit("mds", D), D)
    assert np.linalg.norm(embedding[0] - embedding[1]) > 1000


@pytest.mark.parametrize(
    "metric", ["euclidean", "manhattan", "cosine", "correlation", "hamming", "jaccard"]
)
def test_distances_equal_scipy(metric):
    X = np.random.default_rng(0).choice([0, 0.1, 0.3, 7], size=(30, 12))
    encoding = rescale_encoding(X, fit_encoding(X, list("abcdefghijkl"), metric))
    scipy_input = X != 0 if metric == "jaccard" else X
    expected = cdist(
        scipy_input, scipy_input[:20], "cityblock" if metric == "manhattan" else metric
    )
    assert_allclose(build_distance_function(X[:20], metric, encoding)(X), expected, atol=1e-12)


def test_hamming_with_mean_imputation_recovers_ideal_points(api):
    rng = np.random.default_rng(0)
    ideal_points = rng.normal(size=80)
    votes = np.where(
        ideal_points[:, None] + rng.normal(0, 0.4, (80, 200)) > rng.normal(size=200), 1, 6
    )
    votes[rng.random(votes.shape) < rng.uniform(0, 0.25, (80, 1))] = 9
    params, missing_codes = {"metric": "hamming"}, {"missing_values": [9]}
    assert "missing=mean" in assert_error(
        api.try_fit("mds", votes, params, preprocess=missing_codes)
    )
    model = api.fit("mds", votes, params, preprocess=missing_codes | {"missing": "mean"})
    assert (model["n_dropped"], model["preprocess"]["scale"]) == (0, "none")
    assert abs(np.corrcoef(api.transform(model, votes)[:, 0], ideal_points)[0, 1]) > 0.97


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_categorical_metric_warns_of_continuous_column(api, metric):
    rng = np.random.default_rng(0)
    table = np.column_stack([rng.integers(0, 2, (50, 4)), rng.normal(size=50)])
    warnings = api.fit("mds", table, {"metric": metric})["warnings"]
    assert any(w["code"] == "unsuited_metric" and "'x4'" in w["message"] for w in warnings)


def compute_embedded_distances(api, frame, **fields):
    """Return the fitted distances of three objects, which a 2-D embedding reproduces exactly."""
    fields |= {"features": ",".join(frame), "algorithm": "classical", "return_output": "true"}
    model = assert_status(post_csv(api, frame, **fields), 201)
    assert get_warning_codes(model) == []
    return pdist(model["output"]["data"])


def test_hamming_counts_one_hot_feature_once(api):
    votes = pd.DataFrame(
        {
            "first": ["yes", "no", "abstain"],
            "second": ["yes", "yes", "no"],
            "unanimous": ["yes", "yes", "yes"],
            "coded": [1, 6, 1],
        }
    )
    expected = pdist(votes.apply(lambda column: column.factorize()[0]), "hamming")
    assert_allclose(compute_embedded_distances(api, votes, metric="hamming"), expected)


def test_jaccard_counts_imputed_value_as_fractional_presence(api):
    votes = pd.DataFrame({"a": [1, 0, None], "b": [1, 1, 0], "c": [0, 1, 1]})
    actual = compute_embedded_distances(api, votes, metric="jaccard", missing="mean")
    assert_allclose(actual, [1 - 1 / 3, 1 - 0.5 / (2 + 1.25 - 0.5), 1 - 1 / (2 + 1.25 - 1)])


def test_two_objects_are_embedded_in_one_dimension(api):
    model = api.fit("mds", [[0, 5], [5, 0]], return_output=True)
    assert_allclose(pdist(model["output"]["data"]), [5])
