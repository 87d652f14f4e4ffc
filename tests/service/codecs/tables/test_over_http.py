import gzip
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.support.api import assert_error, assert_status
from tests.support.data import EXAMPLES, MEASUREMENTS

PENGUINS_CSV = (EXAMPLES / "penguins.csv").read_bytes()
NEW_ROWS = pd.read_csv(io.BytesIO(PENGUINS_CSV))[MEASUREMENTS].head(5)  # The fourth row is empty.
LABELS = ["=1+1", "-x", "007", "a,b", "é"]
READERS = {
    "text/csv": lambda file: pd.read_csv(file, dtype={"index": str}),
    "application/vnd.apache.parquet": pd.read_parquet,
    "application/vnd.apache.arrow.stream": lambda file: pa.ipc.open_stream(file).read_pandas(),
    "application/vnd.apache.arrow.file": pd.read_feather,
}


@pytest.fixture(scope="module")
def model(api):
    features = ",".join(MEASUREMENTS)
    return api.fit_file(EXAMPLES / "penguins.csv", "pca", n_components=2, features=features)


def post_rows(api, model, path, accept):
    rows = json.loads(NEW_ROWS.set_axis(LABELS).to_json(orient="split"))
    return api.post(path, json={"model_id": model["id"], **rows}, headers={"accept": accept})


@pytest.mark.parametrize("media_type", READERS)
def test_file_result_matches_json_result(api, model, media_type):
    expected = assert_status(post_rows(api, model, "/predict", "application/json"))
    response = post_rows(api, model, "/predict", media_type)
    frame = READERS[media_type](io.BytesIO(response.content))
    assert response.headers["content-type"].startswith(media_type)
    assert list(frame) == ["index", "pc1", "pc2", "outlier_score", "is_outlier"]
    escaped = ["'=1+1", "'-x", *LABELS[2:]]
    assert list(frame["index"]) == (escaped if media_type == "text/csv" else LABELS)
    rows = [row or [np.nan] * 2 for row in expected["data"]]
    np.testing.assert_array_equal(frame[["pc1", "pc2"]], rows)
    assert [None if pd.isna(flag) else flag for flag in frame.is_outlier] == expected["is_outlier"]
    assert response.headers["latentia-model-id"] == model["id"]
    assert json.loads(response.headers["latentia-warnings"]) == expected["warnings"] != []


@pytest.mark.parametrize("media_type", [*READERS, "application/x-npy"])
def test_transform_result_is_valid_inverse_transform_input(api, model, media_type):
    scores = assert_status(post_rows(api, model, "/transform", "*/*"))["data"]
    expected = api.inverse_transform(model, [row for row in scores if row])
    response = api.post(
        "/inverse-transform",
        params={"model_id": model["id"]},
        content=post_rows(api, model, "/transform", media_type).content,
        headers={"content-type": media_type},
    )
    rows = assert_status(response)["data"]
    assert rows.pop(3) is None
    np.testing.assert_allclose(rows, expected)


def test_npy_names_its_columns_in_a_header(api, model):
    response = post_rows(api, model, "/predict", "application/x-npy")
    names = json.loads(response.headers["latentia-columns"])
    assert names == ["pc1", "pc2", "outlier_score", "is_outlier"]
    missing_mask = np.isnan(np.load(io.BytesIO(response.content)))
    assert missing_mask.sum(axis=1).tolist() == [0, 0, 0, 4, 0]


@pytest.mark.parametrize(
    ("accept", "expected_type"),
    [
        ("", "application/json"),
        ("text/html,application/xml;q=0.9,image/webp,*/*;q=0.8", "application/json"),
        ("*/*, Text/CSV", "text/csv"),
        ("text/*", "text/csv"),
        ("text/csv;q=0.5, application/x-npy", "application/x-npy"),
        ("application/json;q=0, */*", "text/csv"),
        ("image/png", "application/problem+json"),
    ],
)
def test_accept_header_selects_media_type(api, model, accept, expected_type):
    assert (
        post_rows(api, model, "/transform", accept)
        .headers["content-type"]
        .startswith(expected_type)
    )


def test_gzip_bodies_and_uploads(api, model):
    query = {"method": "pca", "n_components": 2, "features": MEASUREMENTS}
    compressed = gzip.compress(PENGUINS_CSV)
    headers = {"content-type": "text/csv", "content-encoding": "gzip"}
    body = api.post("/fit", params=query, content=compressed, headers=headers)
    file = ("p.CSV.gz", compressed, "application/octet-stream")
    form = api.post("/fit", data=query, files={"file": file})
    assert (
        assert_status(body, 201)["summary"]
        == assert_status(form, 201)["summary"]
        == model["summary"]
    )
    truncated = api.post("/fit", params=query, content=compressed[:-9], headers=headers)
    assert "gzip" in assert_error(truncated, 400)


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({"content-type": "application/x-www-form-urlencoded"}, "--data-binary"),
        ({"content-type": "application/xml"}, "'CSV'"),
        ({"content-type": "text/csv", "content-encoding": "br"}, "gzip"),
    ],
)
def test_unsupported_format_is_rejected(api, headers, message):
    assert message in assert_error(
        api.post("/fit?method=pca", content=PENGUINS_CSV, headers=headers), 415
    )


def test_form_fields_are_parsed_as_options(api):
    text = "Survey\nwho;a, mm;b;kind\np;1,5;refused;x\nq;2,5;1;y\nr;4;9;x\ns;7;3;x\nt;1;2;y\n"
    fields = {
        "method": "pca",
        "skip_rows": "1",
        "header": "true",
        "delimiter": "semicolon",
        "decimal": ",",
        "index": "WHO",
        "features": '["a, mm", "b", "kind"]',
        "missing_values": "9,refused,nan",
    }
    model = assert_status(api.post("/fit", data=fields, files={"file": ("a.txt", text)}), 201)
    assert model["encoded_features"] == ["a, mm", "b", "kind=x", "kind=y"]
    assert (model["n_samples"], model["n_dropped"]) == (3, 2)
    result = api.predict(model, [{"who": "z", "a, mm": 1, "b": "refused", "kind": "x"}])
    assert (result["index"], result["data"]) == (["z"], [None])


@pytest.mark.parametrize(("largest", "id_type"), [(2**53 - 1, int), (2**53, str), (-(2**63), str)])
def test_ids_beyond_safe_integer_range_are_strings(api, largest, id_type):
    ids = [largest, 7, 8]
    rows = [{"id": key, "a": row, "b": row**2} for row, key in enumerate(ids)]
    model = api.fit("mds", rows)
    result = api.predict(model, rows, keep=["id"])
    expected = list(map(id_type, ids))
    assert [result["index"], result["kept"]["id"], model["summary"]["labels"]] == [expected] * 3
