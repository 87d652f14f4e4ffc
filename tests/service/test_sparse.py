"""Sparse matrices over HTTP: their formats, their validation, and each endpoint."""

import io

import numpy as np
import pytest
from latentia_client import Client
from scipy import sparse
from scipy.io import mmwrite
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from service.codecs.tables.formats import NPZ
from tests.support.api import assert_error, assert_status, get_warning_codes
from tests.support.sparse import encode_npz, make_counts, to_csr_members

COUNTS, TOPICS = make_counts(200, 600)
SQUARE = np.array([[2.0, 0, 1, 0], [0, 0, 0, 0], [1, 0, 0, 5], [0, 0, 5, 3]])
CSR = {"shape": [2, 3], "indptr": [0, 1, 2], "indices": [0, 2], "data": [1, 2]}
MTX_HEADER = b"%%MatrixMarket matrix coordinate real general\n"


def encode_mtx(matrix, **options):
    mmwrite(buffer := io.BytesIO(), matrix, **options)
    return buffer.getvalue()


def encode_arrays(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def post_file(api, path, body, **fields):
    return api.post(path, files={"file": ("matrix", body)}, data=fields)


def read_back(api, response):
    """Return the rows of the dataset that `response` created."""
    members = assert_status(api.get(f"/datasets/{assert_status(response, 201)['id']}/data"))["data"]
    arrays = np.array(members["data"], float), members["indices"], members["indptr"]
    return sparse.csr_array(arrays, tuple(members["shape"])).toarray()


@pytest.fixture(scope="module")
def model(api):
    return api.fit("kmeans", to_csr_members(COUNTS), {"n_clusters": 4})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        *(
            pytest.param(encode_npz(sparse.coo_array(SQUARE).asformat(name), True), SQUARE, id=name)
            for name in ("csr", "csc", "coo", "bsr", "dia")
        ),
        pytest.param(
            encode_npz(sparse.coo_matrix((np.int8([100, 100]), ([0, 0], [1, 1])))),
            [[0, 200]],
            id="duplicates beyond int8",
        ),
        pytest.param(encode_mtx(sparse.coo_array(SQUARE), symmetry="symmetric"), SQUARE, id="sym"),
        pytest.param(
            encode_mtx(sparse.coo_array(SQUARE), field="pattern"), SQUARE > 0, id="pattern"
        ),
        pytest.param(MTX_HEADER + b"2 2 2\n1 2 3\n1 2 4 ", [[0, 7], [0, 0]], id="unterminated"),
    ],
)
def test_file_is_read_as_its_matrix(api, body, expected):
    np.testing.assert_array_equal(read_back(api, post_file(api, "/datasets", body)), expected)


def test_json_may_have_unsorted_duplicate_and_missing_values(api):
    data = {
        "shape": [3, 3],
        "indptr": [0, 3, 3, 4],
        "indices": [2, 0, 2, 1],
        "data": [1, 2, 3, None],
    }
    rows = read_back(api, api.post("/datasets", json={"data": data}))
    np.testing.assert_array_equal(rows, [[2, 0, 4], [0, 0, 0], [0, np.nan, 0]])


@pytest.mark.parametrize(
    ("change", "status", "expected"),
    [
        ({"indices": [0, 3]}, 422, "indices[1] is out of range"),
        ({"indices": [-1, 0]}, 422, "indices[0] is out of range"),
        ({"indices": [0, 10**30]}, 422, "indices[1] is out of range"),
        ({"indices": [0, 1.5]}, 422, "list of integers"),
        ({"indptr": [0, 2, 1]}, 422, "never decrease"),
        ({"indptr": [0, 2]}, 422, "require 3 integers"),
        ({"data": [1]}, 422, "'indices' has 2 values"),
        ({"data": [1, 1e200]}, 422, "Row 2, column 'x2'"),
        ({"shape": [2]}, 422, "two integers"),
        ({"shape": [-2, 3]}, 422, "two integers"),
        ({"shape": [2, 10**9]}, 413, "max_cells"),
        ({"shape": [10**12, 3]}, 413, "max_cells"),
    ],
)
def test_invalid_matrix_is_rejected(api, change, status, expected):
    assert expected in assert_error(api.try_fit("pca", CSR | change), status)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        pytest.param(encode_arrays(**CSR | {"indices": [0, 7]}, format="csr"), 422, id="index"),
        pytest.param(encode_arrays(**CSR, format="csc"), 422, id="layout"),
        pytest.param(encode_arrays(X=SQUARE), 422, id="dense"),
        pytest.param(encode_npz(COUNTS)[:-50], 400, id="truncated"),
        pytest.param(MTX_HEADER + b"2 2 1\n3 1 1\n", 422, id="mtx index"),
        pytest.param(MTX_HEADER + b"2 2 2\n1 1 1\n", 422, id="mtx count"),
        pytest.param(MTX_HEADER + b"2 2 99999999999\n", 413, id="mtx limit"),
        pytest.param(MTX_HEADER + b"200000000 2 1\n1 1 1\n", 413, id="empty rows"),
    ],
)
def test_invalid_file_is_rejected(api, body, status):
    assert_error(post_file(api, "/fit", body, method="pca"), status)


def test_client_sends_scipy_matrices(server):
    client, expected = Client(server.url), PCA(3, svd_solver="full").fit_transform(COUNTS.toarray())
    pca = client.fit(client.upload(sparse.lil_matrix(COUNTS)), "pca", n_components=3)
    np.testing.assert_allclose(client.transform(pca, COUNTS), expected, atol=1e-6)
    np.testing.assert_allclose(client.predict(pca, COUNTS[0]).data, expected[:1], atol=1e-6)


def test_sparse_and_dense_rows_are_interchangeable(api, model):
    dense = COUNTS[:5].toarray()
    dense_model = api.fit("pca", COUNTS[:20].toarray())
    for fitted in (model, dense_model):
        assert api.predict(fitted, to_csr_members(COUNTS[:5])) == api.predict(fitted, dense)
        assert "takes 600" in assert_error(api.try_apply("/predict", fitted, CSR))


def test_named_columns_are_matched_by_name(api):
    names, rows = list("abcd"), sparse.csr_array(SQUARE)
    pca = api.fit("pca", to_csr_members(rows), columns=names)
    assert pca["encoded_features"] == names
    reversed_rows = to_csr_members(sparse.csr_array(SQUARE[:, ::-1]))
    expected = api.predict(pca, to_csr_members(rows))
    assert api.predict(pca, reversed_rows, columns=names[::-1]) == expected


def test_report_shows_the_distinctive_columns(api, model):
    report = api.get(f"/models/{model['id']}/report")
    assert report.status_code == 200
    assert model["summary"]["profiles"][0]["distinctive"][0]["feature"] in report.text


def test_diagnosis_recommends_a_fit_that_finds_the_topics(api):
    body = encode_npz(COUNTS)
    diagnosis = assert_status(api.post("/diagnose", content=body, headers={"Content-Type": NPZ}))
    assert "sparse_reduced" in get_warning_codes(diagnosis)
    assert not any("correlate" in sentence for sentence in diagnosis["advice"])
    fit = diagnosis["recommended"]["segmentation"] | {"data": to_csr_members(COUNTS)}
    output = assert_status(api.post("/fit", json=fit | {"return_output": True}), 201)["output"]
    assert adjusted_rand_score(TOPICS, output["labels"]) > 0.8


def test_drift_detects_only_a_change_of_topics(api, model):
    new_rows, topics = make_counts(600, 600, seed=1)
    for rows, expected in ((new_rows, False), (new_rows[topics == 0], True)):
        drift = assert_status(api.try_apply("/drift", model, to_csr_members(rows)))
        assert (drift["drifted"], list(drift["features"])) == (expected, ["data"])


def test_tree_is_cut_again_as_a_fit_cuts_it(api):
    data = to_csr_members(COUNTS)
    expected, source = (api.fit("hierarchical", data, {"n_clusters": k}) for k in (4, 2))
    response = api.post(f"/models/{source['id']}/versions", json={"n_clusters": 4})
    recut = assert_status(response, 201)
    for field in ("centers", "rules_accuracy"):
        np.testing.assert_allclose(
            *(np.sort(model["summary"][field], axis=None) for model in (recut, expected))
        )
    scores = (api.predict(model, data)["outlier_score"] for model in (recut, expected))
    np.testing.assert_allclose(*scores)


def test_empty_batch_has_no_reasons(api, model):
    assert api.predict(model, [], explain=True)["outlier_reasons"] == []


def test_unsupported_uses_are_rejected(api, model):
    assert "cannot be exported" in assert_error(api.get(f"/models/{model['id']}/export"))
    assert "'metric'" in assert_error(api.try_fit("mds", CSR, {"metric": "hamming"}))
    assert "takes no sparse matrix" in assert_error(api.try_fit("factor_analysis", CSR))


def test_matrix_may_be_wider_than_max_columns(server):
    client, width = Client(server.url), 2**17
    wide = sparse.hstack([sparse.csr_array((len(TOPICS), width - 600)), COUNTS]).tocsr()
    pca = client.fit(client.upload(wide), "pca", n_components=2)
    expected = PCA(2, svd_solver="full").fit_transform(COUNTS.toarray())
    np.testing.assert_allclose(client.transform(pca, wide), expected, atol=1e-6)


def test_pca_before_another_reduction_is_reported(api, model):
    preprocess = {"reduce": {"method": "kernel_pca", "params": {"n_components": 3}}}
    chained = api.fit("kmeans", to_csr_members(COUNTS), {"n_clusters": 4}, preprocess=preprocess)
    assert "sparse_reduced" in get_warning_codes(chained)
    assert "sparse_reduced" not in get_warning_codes(model)
