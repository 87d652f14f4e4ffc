"""Large tables of float32, many clusters, and results as float32 or as a list column."""

import io
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.preprocessing import RobustScaler, StandardScaler

from methods.numerics.arrays import MIN_FLOAT32_CELLS
from methods.pipeline.fitting import fit_model
from methods.preprocessing.table import Table
from schemas.errors import LimitExceededError
from schemas.limits import Limits
from schemas.requests import FitOptions
from schemas.tables import TableOptions
from service.codecs.content import Content, Upload
from service.codecs.tables import read_table
from service.codecs.tables.formats import ARROW_STREAM, NPY, PARQUET
from tests.support.api import assert_error, assert_status

ROWS, TRUE_LABELS = make_blobs(9_000, 128, centers=200, cluster_std=3, random_state=0)
ROWS = ROWS.astype(np.float32)
assert ROWS.size > MIN_FLOAT32_CELLS


def fit_table(table, method, params, **members):
    table = table if isinstance(table, Table) else Table(table)
    return fit_model(table, FitOptions(method=method, params=params, **members), Limits())


def encode_npy(X):
    np.save(file := io.BytesIO(), X)
    return file.getvalue()


def encode_parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO(), compression=None, use_dictionary=False)
    return file.getvalue()


def to_list_array(X):
    return pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), X.shape[1])


def decode_table(data, media_type):
    return read_table(Content([Upload(bytearray(data), media_type)]), TableOptions(), Limits())


@pytest.mark.parametrize(
    ("method", "params"), [("pca", {"n_components": 4}), ("kmeans", {"n_clusters": 200})]
)
def test_fit_makes_no_float64_copy(method, params):
    X = np.tile(ROWS, (12, 1))
    body, members = bytearray(encode_npy(X)), {"preprocess": {"scale": "none"}}
    fit_table(ROWS, method, params)  # Loads the kernels.
    tracemalloc.start()
    table = read_table(Content([Upload(body, NPY)]), TableOptions(), Limits())
    fit_table(table, method, params, **members)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < X.nbytes


def test_binary_formats_preserve_float32_and_give_the_same_model():
    columns = {f"e{index}": column for index, column in enumerate(ROWS.T)}
    matrix, vector = (
        decode_table(encode_npy(ROWS), NPY),
        decode_table(encode_parquet(text=to_list_array(ROWS)), PARQUET),
    )
    wide = decode_table(encode_parquet(id=[f"r{n}" for n in range(len(ROWS))], **columns), PARQUET)
    assert (
        matrix.numbers.dtype == vector.vector_columns[0].dtype == wide.numbers.dtype == np.float32
    )
    expected = PCA(3).fit(ROWS.astype(float)).explained_variance_
    for table in (matrix, vector, wide):
        model = fit_table(table, "pca", {"n_components": 3}, preprocess={"scale": "none"})
        assert_allclose(model.document.summary["explained_variance"], expected, rtol=1e-6)


ILL_CONDITIONED = {
    "far from zero": ROWS + np.float32(1e5),
    "tiny": ROWS * np.float32(1e-25),
    "huge": ROWS * np.float32(1e25),
    "one dominant direction": ROWS + 1e4 * ROWS[:, :1],
}


@pytest.mark.parametrize("kind", ILL_CONDITIONED)
@pytest.mark.parametrize("scale", ["none", "standard"])
def test_pca_is_accurate_on_ill_conditioned_float32(kind, scale):
    X = ILL_CONDITIONED[kind].astype(float)
    X = StandardScaler(with_std=scale == "standard").fit_transform(X / abs(X).max()) * (
        1 if scale == "standard" else abs(X).max()
    )
    model = fit_table(
        ILL_CONDITIONED[kind], "pca", {"n_components": 5}, preprocess={"scale": scale}
    )
    expected = PCA(5).fit(X).explained_variance_
    assert_allclose(model.document.summary["explained_variance"], expected, rtol=1e-5)


@pytest.mark.parametrize("kind", ["far from zero", "tiny", "huge"])
def test_kmeans_is_accurate_on_ill_conditioned_float32(kind):
    X = ILL_CONDITIONED[kind]
    model = fit_table(X, "kmeans", {"n_clusters": 200}, preprocess={"scale": "none"})
    means = np.array([X[TRUE_LABELS == group].mean(axis=0, dtype=float) for group in range(200)])
    expected_inertia = np.square(X - means[TRUE_LABELS]).sum()
    assert model.document.summary["inertia"] == pytest.approx(expected_inertia, rel=1e-9)
    distances = cdist(means, model.document.summary["centers"]).min(axis=1)
    assert distances.max() < 1e-5 * np.sqrt(expected_inertia / len(X))


@pytest.mark.parametrize(
    ("n_clusters", "extreme_value"), [(1, 1e9), (1, 1e20), (4, 1e20), (4, 1e37)]
)
def test_extreme_value_does_not_affect_other_centers(n_clusters, extreme_value):
    X, true_labels = make_blobs(9_000, 128, centers=n_clusters, random_state=0)
    X = X.astype(np.float32)
    X[7, 3], true_labels[7] = extreme_value, n_clusters
    model = fit_table(X, "kmeans", {"n_clusters": n_clusters + 1}, preprocess={"scale": "none"})
    means = [X[true_labels == group].mean(axis=0, dtype=float) for group in range(n_clusters + 1)]
    assert_allclose(sorted(model.document.summary["centers"]), sorted(map(list, means)), rtol=1e-6)


def test_scaling_beyond_float32_range_does_not_overflow():
    X = ROWS / 1000
    X[7, 3] = np.finfo(np.float32).max
    expected = RobustScaler().fit_transform(X.astype(float))[:, 3].var(ddof=1)
    model = fit_table(X, "pca", {"n_components": 1}, preprocess={"scale": "robust"})
    assert_allclose(model.document.summary["explained_variance"], [expected])


def test_input_is_upcast_for_a_method_without_float32_support():
    params = {"n_components": 2}
    float32_result, float64_result = (
        fit_table(X, "factor_analysis", params) for X in (ROWS, ROWS.astype(float))
    )
    assert float32_result.document.summary == float64_result.document.summary


@pytest.fixture(scope="module")
def codebook(api):
    query = {"method": "kmeans", "n_clusters": 1500, "scale": "none"}
    response = api.post(
        "/fit", params=query, content=encode_npy(ROWS), headers={"content-type": NPY}
    )
    return assert_status(response, 201), len(response.content)


def test_codebook_summary_omits_profiles_and_silhouette(api, codebook):
    model, n_bytes = codebook
    assert n_bytes < 12 * np.size(model["summary"]["centers"])
    assert model["summary"]["profiles"] is model["summary"]["silhouette"] is None
    assert api.get(f"/models/{model['id']}/report").status_code == 200


def test_codebook_has_profiles_if_requested():
    summary = fit_table(ROWS, "kmeans", {"n_clusters": 200, "profiles": True}).document.summary
    means = [profile["mean"] for profile in summary["profiles"]]
    assert_allclose(means, summary["centers"], atol=1e-4)


def test_codebook_labels_are_exact_and_independent_of_the_batch(api, codebook):
    model, _ = codebook
    query, headers = {"model_id": model["id"]}, {"content-type": NPY}
    batch = assert_status(
        api.post("/predict", params=query, content=encode_npy(ROWS), headers=headers)
    )
    assert_array_equal(np.bincount(batch["labels"]), model["summary"]["sizes"])
    expected = cdist(ROWS[:300], model["summary"]["centers"]).argmin(axis=1)
    assert_array_equal(batch["labels"][:300], expected)
    single_row = api.predict(model, ROWS[-1:])
    assert single_row["labels"] == batch["labels"][-1:]
    assert single_row["outlier_score"] == pytest.approx(batch["outlier_score"][-1:], rel=1e-12)


def test_max_cells_counts_distances_for_transform_but_not_predict():
    model, limits = (
        fit_table(ROWS[:600, :2], "kmeans", {"n_clusters": 150}),
        Limits(max_cells=10_000),
    )
    assert len(model.predict(Table(ROWS[:600, :2]), limits).fields["labels"]) == 600
    with pytest.raises(LimitExceededError, match="90,000 result cells"):
        model.transform(Table(ROWS[:600, :2]), limits)


def test_refit_with_too_many_clusters_is_not_aligned(monkeypatch):
    monkeypatch.setattr("methods.pipeline.refit.MAX_CLUSTERS", 4)
    table, options = Table(ROWS[:50, :2]), FitOptions(method="kmeans", params={"n_clusters": 5})
    previous = fit_table(table, "kmeans", {"n_clusters": 3})
    document = fit_model(table, options, Limits(), previous=previous).document
    assert document.aligned_to is None
    assert "too many to match" in document.warnings[0].message


def test_fit_above_the_work_limit_is_rejected():
    with pytest.raises(LimitExceededError, match="Lower n_clusters or n_init"):
        fit_table(np.tile(ROWS, (10, 1)), "kmeans", {"n_clusters": 65_536, "n_init": 1000})


@pytest.fixture(scope="module")
def reduction(api):
    return api.fit("pca", ROWS[:50, :4], {"n_components": 3})


NEW_ROWS = [[1, 2, 3, 4], [None, 1, 1, 1], [4, 3, 2, 1]]


def post_rows(api, path, model, accept, **members):
    body = {"model_id": model["id"], "data": NEW_ROWS, **members}
    return api.post(path, json=body, headers={"accept": accept})


def test_results_can_be_float32(api, reduction):
    float64_result = np.load(io.BytesIO(post_rows(api, "/predict", reduction, NPY).content))
    float32_result = np.load(
        io.BytesIO(post_rows(api, "/predict", reduction, NPY, dtype="float32").content)
    )
    assert_array_equal(float32_result, float64_result.astype(np.float32), strict=True)
    response = assert_status(post_rows(api, "/predict", reduction, "*/*", dtype="float32"))
    assert response["data"][0] == [float(str(value)) for value in float32_result[0, :3]]
    assert response["outlier_score"] == [
        float(str(float32_result[0, 3])),
        None,
        float(str(float32_result[2, 3])),
    ]
    overflow_response = api.try_apply("/transform", reduction, [[1e60, 0, 0, 0]], dtype="float32")
    assert "too large for float32" in assert_error(overflow_response)


@pytest.mark.parametrize("media_type", [PARQUET, ARROW_STREAM])
def test_vector_result_is_one_column_accepted_by_inverse_transform(api, reduction, media_type):
    file = post_rows(
        api, "/transform", reduction, media_type, as_vector=True, dtype="float32"
    ).content
    table = (
        pq.read_table(io.BytesIO(file))
        if media_type == PARQUET
        else pa.ipc.open_stream(file).read_all()
    )
    assert table.schema.names == ["data"]
    assert (table["data"].type.list_size, table["data"].type.value_type) == (3, pa.float32())
    first, missing, last = table["data"].to_pylist()
    assert missing is None
    assert_allclose([first, last], api.transform(reduction, NEW_ROWS[::2]), rtol=1e-6)
    query, headers = {"model_id": reduction["id"]}, {"content-type": media_type}
    reconstructed = assert_status(
        api.post("/inverse-transform", params=query, content=file, headers=headers)
    )["data"]
    assert_allclose(reconstructed[::2], api.inverse_transform(reduction, [first, last]))
