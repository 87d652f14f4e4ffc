"""The Open Inference Protocol, tested with Triton's client."""

import numpy as np
import pandas as pd
import pytest
import tritonclient.http as triton
from numpy.testing import assert_allclose

from tests.support.api import assert_status
from tests.support.data import MEASUREMENTS, load_penguins

PENGUINS = load_penguins()[0]
ROWS = PENGUINS.to_numpy()[::40].copy()


@pytest.fixture(scope="module")
def client(server):
    server.api.fit("gaussian_mixture", PENGUINS, {"n_clusters": 3}, name="v2-groups")
    server.api.fit("pca", PENGUINS[:50], name="v2-axes")
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def make_tensor(name, values, binary=True):
    tensor = triton.InferInput(name, values.shape, triton.np_to_triton_dtype(values.dtype))
    tensor.set_data_from_numpy(values, binary_data=binary)
    return tensor


def test_health_and_metadata(client):
    assert (client.is_server_live(), client.is_server_ready()) == (True, True)
    assert (client.is_model_ready("v2-axes"), client.is_model_ready("absent")) == (True, False)
    assert client.get_server_metadata()["name"] == "latentia"
    metadata = client.get_model_metadata("v2-groups")
    assert metadata["inputs"][0]["shape"] == [-1, 4]
    assert metadata["outputs"][:2] == [
        {"name": "labels", "datatype": "INT64", "shape": [-1]},
        {"name": "probabilities", "datatype": "FP64", "shape": [-1, 3]},
    ]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("by_column", [True, False])
def test_infer_matches_predict(api, client, binary, by_column):
    inputs = [make_tensor("x", ROWS, binary)]
    if by_column:
        inputs = [
            make_tensor(*column, binary) for column in zip(MEASUREMENTS, ROWS.T, strict=True)
        ][::-1]
    for name, first_output in (("v2-groups", "labels"), ("v2-axes", "data")):
        result, expected = (
            client.infer(name, inputs, request_id="7"),
            api.predict({"id": name}, ROWS),
        )
        response = result.get_response()
        assert (response["id"], response["outputs"][0]["name"]) == ("7", first_output)
        for output in (output["name"] for output in response["outputs"]):
            assert_allclose(result.as_numpy(output), expected[output])


def test_outputs_can_be_selected(client):
    requested_outputs = [triton.InferRequestedOutput("predict_proba")]
    result = client.infer(
        "v2-groups", [make_tensor("x", ROWS.astype(np.float32))], outputs=requested_outputs
    )
    assert_allclose(result.as_numpy("predict_proba").sum(axis=1), 1)


@pytest.mark.parametrize(
    ("rows", "cause"), [(ROWS[:, :3].copy(), "takes 4"), (ROWS * [1, np.nan, 1, 1], "Row 1")]
)
def test_the_client_raises_with_the_error_message(client, rows, cause):
    with pytest.raises(triton.InferenceServerException, match=rf"^\[422\] [^{{]*{cause}"):
        client.infer("v2-axes", [make_tensor("x", rows)])


@pytest.mark.parametrize("data", [[1, 2, 3], [[1, 2], [3, 4]], [1, 2, 3, True], "1234", None])
def test_data_with_the_wrong_shape_or_type_is_rejected(api, client, data):
    body = {"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP64", "data": data}]}
    assert assert_status(api.post("/v2/models/v2-axes/infer", json=body), 422)["error"]


def test_a_request_may_be_gzipped(api, client):
    result = client.infer("v2-axes", [make_tensor("x", ROWS)], request_compression_algorithm="gzip")
    assert_allclose(result.as_numpy("data"), api.transform({"id": "v2-axes"}, ROWS))


def test_a_vector_is_a_column_for_a_model_of_one_feature(api, client):
    model = api.fit("kmeans", PENGUINS[MEASUREMENTS[:1]], {"n_clusters": 2})
    result = client.infer(model["id"], [make_tensor(MEASUREMENTS[0], ROWS[:, 0].copy())])
    assert result.as_numpy("labels").tolist() == list(api.predict(model, ROWS[:, :1])["labels"])


@pytest.mark.parametrize("name", [MEASUREMENTS[0], MEASUREMENTS[0].upper()])
def test_four_values_of_one_feature_are_not_one_row(client, name):
    with pytest.raises(triton.InferenceServerException, match=f"lacks '{MEASUREMENTS[1]}'"):
        client.infer("v2-axes", [make_tensor(name, ROWS[:4, 0].copy())])
    assert client.infer("v2-axes", [make_tensor(name, ROWS)]).as_numpy("data").shape == (
        len(ROWS),
        2,
    )
    assert client.infer("v2-axes", [make_tensor("row", ROWS[0])]).as_numpy("data").shape == (1, 2)


@pytest.mark.parametrize("binary", [True, False])
def test_inputs_built_from_the_metadata_match_transform(api, client, binary):
    columns = {
        "mass": ROWS[:, 3],
        "isle": np.resize(["Île", "Dream"], len(ROWS)),
        "bill": ROWS[:, :2],
    }
    records = pd.DataFrame({name: values.tolist() for name, values in columns.items()}).to_dict(
        "records"
    )
    model = api.fit("pca", records, features=list(columns))
    metadata = client.get_model_metadata(model["id"])
    assert [tuple(tensor_metadata.values()) for tensor_metadata in metadata["inputs"]] == [
        ("mass", "FP64", [-1, 1]),
        ("isle", "BYTES", [-1, 1]),
        ("bill", "FP64", [-1, 2]),
    ]
    assert all(client.is_model_ready(model["id"], version) for version in metadata["versions"])
    inputs = []
    for tensor_metadata in metadata["inputs"]:
        values = columns[tensor_metadata["name"]].astype(
            triton.triton_to_np_dtype(tensor_metadata["datatype"])
        )
        inputs.append(
            make_tensor(tensor_metadata["name"], values.reshape(tensor_metadata["shape"]), binary)
        )
    result = client.infer(model["id"], inputs)
    assert_allclose(result.as_numpy("data"), api.transform(model, records))


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [("absent", {}, 404), ("a/versions/1", {}, 404), ("a", {"Host": "elsewhere.invalid"}, 403)],
)
def test_errors_are_application_json_with_an_error_member(api, path, headers, status):
    response = api.get(f"/v2/models/{path}", headers=headers)
    assert response.headers["content-type"] == "application/json"
    assert assert_status(response, status)["error"] == response.json()["detail"]


@pytest.mark.parametrize("shape", [[3], [3, 1]])
def test_a_tensor_of_texts_has_one_row_per_text(api, shape):
    texts = ["lost my card", "refund the payment", "my card is blocked"]
    rows = [{"body": text} for text in texts]
    model = api.fit("kmeans", rows, {"n_clusters": 2}, preprocess={"text": ["body"]})
    tensor = {"name": "body", "shape": shape, "datatype": "BYTES", "data": texts}
    response = api.post(f"/v2/models/{model['id']}/infer", json={"inputs": [tensor]})
    assert assert_status(response, 200)["outputs"][0]["data"] == api.predict(model, rows)["labels"]
