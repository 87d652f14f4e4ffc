"""The method `neighbors`, against a brute-force search."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from latentia_client import Client
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

from methods.neighbors.manhattan import ManhattanRadius
from methods.pipeline import scan
from methods.pipeline.fitting import fit_model
from methods.preprocessing.table import Table
from schemas.errors import LimitExceededError
from schemas.limits import Limits
from schemas.requests import FitOptions
from service.codecs.tables.formats import CSV, NPY, PARQUET, XLSX
from service.datasets.source import FileSource
from tests.support.api import assert_error, assert_status, get_warning_codes

UNSCALED = {"preprocess": {"scale": "none"}}
POSITIONS = [0.0, 1.5, None, 4.0, 8.5]
QUERIES = [{"x": 8.0}, {"x": None}, {"x": 0.5}]


def fit_line(api, labels=None):
    rows = [{"x": x} for x in POSITIONS]
    if labels:
        rows = [row | {"id": label} for row, label in zip(rows, labels, strict=True)]
    return api.fit(
        "neighbors", rows, {"n_neighbors": 2}, preprocess={"scale": "none", "missing": "drop"}
    )


def predict_as(api, model, media_type, **members):
    body = {"model_id": model["id"], "data": QUERIES, **members}
    return api.post("/predict", json=body, headers={"Accept": media_type})


@pytest.mark.parametrize(("n_features", "offset"), [(2, 0), (2, 1e12), (40, 0), (40, 1e12)])
def test_neighbors_are_exact_and_ties_go_to_the_earlier_row(api, n_features, offset):
    rng = np.random.default_rng(0)
    X, queries = np.split(rng.integers(0, 4, (560, n_features)) / 4 + offset, [500])
    model = api.fit("neighbors", X, {"n_neighbors": 7}, **UNSCALED)
    distances = cdist(queries, X)
    expected = distances.argsort(axis=1, kind="stable")[:, :7]
    prediction = api.predict(model, queries)
    assert_array_equal(prediction["neighbors"], expected)
    assert_allclose(prediction["distances"], np.sort(distances)[:, :7], rtol=1e-14)
    assert api.predict(model, queries[9:10])["distances"] == prediction["distances"][9:10]
    held_out = np.sort(cdist(X, X))[:, 1:8]
    assert_allclose(model["summary"]["median_distances"], np.median(held_out, axis=0))
    assert model["summary"]["duplicate_share"] == np.mean(held_out[:, 0] == 0)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (None, [[4, 3], [0, 1]]),
        ([2**24 + 1, 11, 12, 13, 14], [[14, 13], [2**24 + 1, 11]]),
        (list("abcde"), [["e", "d"], ["a", "b"]]),
    ],
)
def test_every_format_has_labels_or_indices_that_count_dropped_rows(api, labels, expected):
    model = fit_line(api, labels)
    prediction = api.predict(model, QUERIES)
    assert prediction["neighbors"] == [expected[0], None, expected[1]]
    assert prediction["distances"] == [[0.5, 4], None, [0.5, 1]]
    for media_type, read in {
        CSV: pd.read_csv,
        PARQUET: pd.read_parquet,
        XLSX: partial(pd.read_excel, engine="openpyxl"),
    }.items():
        frame = read(io.BytesIO(predict_as(api, model, media_type).content))
        assert frame.filter(like="neighbors_rank").dropna().to_numpy().tolist() == expected
        assert frame["distances_rank2"].dropna().tolist() == [4, 1]
    lists = pd.read_parquet(io.BytesIO(predict_as(api, model, PARQUET, as_vector=True).content))
    assert [list(row) for row in lists["neighbors"].dropna()] == expected
    response = predict_as(api, model, NPY, dtype="float32")
    is_text = isinstance(expected[0][0], str)
    if is_text:
        assert "labels" in assert_error(response, 406)
    else:
        assert np.load(io.BytesIO(response.content))[::2, :2].tolist() == expected

    tensor = {"name": "x", "datatype": "FP64", "shape": [2, 1], "data": [8.0, 0.5]}
    path = f"/v2/models/{model['id']}"
    output = assert_status(api.post(f"{path}/infer", json={"inputs": [tensor]}))["outputs"][0]
    description = {"name": "neighbors", "datatype": "BYTES" if is_text else "INT64"}
    assert output == description | {"shape": [2, 2], "data": [*expected[0], *expected[1]]}
    assert assert_status(api.get(path))["outputs"][0] == description | {"shape": [-1, 2]}


@pytest.mark.parametrize("offset", [0, 1e9])
def test_sparse_rows_are_searched_exactly(server, offset):
    counts = np.random.default_rng(0).poisson(0.03, (330, 200)).astype(float)
    counts[:, 0] += offset
    counts[-1, 7] = 50
    X, queries = np.split(counts, [300])
    distances = cdist(queries, X)
    with Client(server.url) as client:
        model = client.fit(csr_array(X), "neighbors")
        prediction = client.predict(model, csr_array(queries), explain=True)
    assert model.document["preprocess"]["reduce"] is None
    assert_array_equal(prediction.neighbors, distances.argsort(axis=1, kind="stable")[:, :5])
    assert_allclose(prediction.distances, np.sort(distances)[:, :5], rtol=1e-14)
    assert prediction.outlier_reasons[-1][0]["feature"] == "x7"
    assert server.api.get(f"/models/{model.id}/report").status_code == 200


def test_indices_count_the_empty_rows_of_a_file(api, tmp_path):
    (path := tmp_path / "rows.csv").write_text("x,y\n0.5,1.5\n,\n\n2.5,3.5\n7.5,4.5\n")
    model = api.fit_file(path, "neighbors", n_neighbors="1")
    files, fields = {"file": (path.name, path.read_bytes())}, {"model_id": model["id"]}
    prediction = assert_status(api.post("/predict", files=files, data=fields))
    assert prediction["neighbors"] == [[0], None, None, [3], [4]]


def test_the_client_returns_neighbors_that_index_the_training_table(server):
    X = np.random.default_rng(0).normal(size=(30, 3))
    with Client(server.url) as client:
        model = client.fit(X, "neighbors")
        prediction = client.predict(model, X)
        assert_array_equal(X[prediction.neighbors[:, 0]], X)
        assert prediction.distances.shape == (30, 5)
        frame = pd.DataFrame(X, [f"row{index}" for index in range(30)], list("abc"))
        prediction = client.predict(client.fit(frame, "neighbors"), frame)
        assert prediction.neighbors["rank1"].tolist() == frame.index.tolist()


def test_a_source_is_read_in_full_or_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "MAX_FIT_SAMPLE_ROWS", 1_000)
    X = np.random.default_rng(0).normal(size=(3_000, 2))
    for part, rows in enumerate(np.split(X, 3)):
        pd.DataFrame(rows, columns=["a", "b"]).to_parquet(tmp_path / f"{part}.parquet")
    source, options = FileSource.open(str(tmp_path)), FitOptions(method="neighbors")
    model = fit_model(source, options, Limits())
    assert (model.document.n_samples, model.document.sampled) == (3_000, {})
    neighbors = model.predict(Table(X, ["a", "b"]), Limits()).fields["neighbors"]
    assert_array_equal(neighbors[:, 0], np.arange(3_000))
    for limit in ("max_neighbor_rows", "max_cells"):
        with pytest.raises(LimitExceededError, match=rf"limit of 2,999 \({limit}\)"):
            fit_model(source, options, Limits(**{limit: 2_999}))


def test_a_group_of_outliers_ranks_above_the_inliers(api):
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(980, 8)), rng.normal(2.2, 0.05, (20, 8))])
    scores = api.fit("neighbors", X, return_output=True)["output"]["outlier_score"]
    assert roc_auc_score(np.arange(1_000) >= 980, scores) > 0.99


def test_the_manhattan_radius_divides_each_column_by_its_range():
    X = np.random.default_rng(0).uniform(size=(400, 6))
    X[:2] = [[0], [1]]
    expected = np.sort(cdist(X, X, "cityblock"))[:, 12]  # 3% of 400, after the row itself.
    almost_constant = np.resize([0.3, 0.1 + 0.2], 400)
    rows, indices = np.column_stack([X * np.arange(1, 7), almost_constant]), np.arange(400)
    radii = ManhattanRadius(rows, indices).compute_statistic(rows, indices)
    assert_allclose(radii, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("scale", "unit", "row"),
    [("standard", 1, [1, 1, -1.5, 1, 1, 1]), ("none", 1e-3, [2, 2, -2.5e-3, 2, 2, 2])],
)
def test_explain_names_the_features_that_disagree(api, scale, unit, row):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000, 1)) + 0.2 * rng.normal(size=(1_000, 6))
    X[:, 2] *= unit
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = api.fit("neighbors", frame, preprocess={"scale": scale})
    [reasons] = api.predict(model, [row], explain=True)["outlier_reasons"]
    assert [reason["feature"] for reason in reasons] == ["c"]


def test_the_outlier_rate_of_vectors_is_calibrated(api):
    X = np.random.default_rng(0).normal(size=(3_000, 16))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    model = api.fit("neighbors", X[:1_000])
    flags = api.predict(model, X[1_000:], outlier_rate=0.1)["is_outlier"]
    assert np.mean(flags) == pytest.approx(0.1, abs=0.035)  # Three standard errors.


def test_n_neighbors_is_lowered_to_the_row_count(api):
    model = api.fit("neighbors", [[0.5], [1.5], [4.5]])
    assert (model["params"]["n_neighbors"], get_warning_codes(model)) == (
        3,
        ["n_neighbors_lowered"],
    )


def test_neighbors_is_not_a_reduction(api):
    response = api.try_fit("kmeans", np.eye(4), preprocess={"reduce": {"method": "neighbors"}})
    assert "takes a reduction, not neighbors" in assert_error(response)
