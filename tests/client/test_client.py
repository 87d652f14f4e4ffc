"""Test latentia-client against a running service."""

import asyncio
import subprocess
import sys
from decimal import Decimal

import httpx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from latentia_client import AsyncClient, Client, LatentiaError, LatentiaWarning
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from tests.support.data import (
    EXAMPLES,
    MEASUREMENTS,
    ROOT,
    align_signs,
    count_misassigned,
    load_penguins,
)
from tests.support.server import wait_until

PENGUINS, SPECIES = load_penguins()
EXPECTED_SCORES = PCA(2).fit_transform(scale(PENGUINS))
DECIMALS = PENGUINS.map(lambda value: Decimal(str(value))).reset_index(drop=True)


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as client:
        yield client


def test_dtype_option_returns_float32(client):
    model = client.fit(PENGUINS, "pca")
    assert client.transform(model, PENGUINS.to_numpy(), dtype="float32").dtype == np.float32
    assert set(client.predict(model, PENGUINS, dtype="float32").data.dtypes) == {
        np.dtype("float32")
    }
    assert set(client.transform(model, pl.from_pandas(PENGUINS), dtype="float32").dtypes) == {
        pl.Float32
    }


def test_predict_returns_labels_with_the_frame_index(client):
    frame = PENGUINS.set_axis([f"bird {index}" for index in range(342)]).assign(species=SPECIES)
    model = client.fit(frame, "kmeans", n_clusters=3)
    labels = client.predict(model, frame).labels
    assert (model.features, list(labels.index)) == (MEASUREMENTS, list(frame.index))
    assert count_misassigned(labels, SPECIES) < 40


@pytest.mark.parametrize(
    "table",
    [
        PENGUINS.to_numpy().tolist(),
        PENGUINS.to_dict("records"),
        PENGUINS.to_numpy(),
        PENGUINS,
        PENGUINS.assign(note=pd.Series(["a", 1.5j] * 171, dtype=object)),
        pd.DataFrame(PENGUINS.to_numpy()),
        pl.from_pandas(PENGUINS),
    ],
    ids=["rows", "records", "numpy", "pandas", "pandas objects", "pandas unnamed", "polars"],
)
def test_output_has_the_input_container_type(client, table):
    model = client.fit(table, "pca")
    scores = client.transform(model, table)
    for result in (scores, client.predict(model, table).data):
        assert type(result) is type(table)
        assert_allclose(align_signs(result, EXPECTED_SCORES), EXPECTED_SCORES, atol=1e-9)
    assert np.shape(client.inverse_transform(model, scores)) == (342, 4)


@pytest.mark.parametrize("table_type", [pa.Table, pa.RecordBatch])
def test_pyarrow_input_is_fitted_by_row_and_returns_pyarrow(client, table_type):
    table = table_type.from_pandas(PENGUINS, preserve_index=False)
    model = client.fit(table, "pca")
    scores = client.transform(model, table)
    assert model.features == MEASUREMENTS
    assert_allclose(align_signs(scores.to_pandas(), EXPECTED_SCORES), EXPECTED_SCORES, atol=1e-9)
    assert client.inverse_transform(model, scores).column_names == MEASUREMENTS
    assert client.predict(model, table).is_outlier.type == pa.bool_()


@pytest.mark.parametrize(
    "table",
    [
        DECIMALS,
        DECIMALS.to_dict("records"),
        DECIMALS.to_numpy().tolist(),
        DECIMALS.to_numpy(),
        DECIMALS.astype(pd.ArrowDtype(pa.decimal128(9, 2))),
        pa.table(DECIMALS),
        pa.table(DECIMALS.astype(pd.ArrowDtype(pa.decimal256(50, 2)))),
        pl.from_pandas(DECIMALS),
    ],
    ids=["pandas", "records", "rows", "numpy", "ArrowDtype", "decimal128", "decimal256", "polars"],
)
def test_decimals_are_fitted_as_numbers(client, table):
    scores = client.transform(client.fit(table, "pca"), PENGUINS.to_numpy())
    assert_allclose(align_signs(scores, EXPECTED_SCORES), EXPECTED_SCORES, atol=1e-9)


@pytest.mark.filterwarnings("ignore::latentia_client.LatentiaWarning")
def test_decimal_nan_is_missing_and_a_decimal_id_keeps_its_digits(client):
    model = client.fit(PENGUINS, "pca")
    row = [Decimal("NaN"), 1, 2, 3]
    assert client.transform(model, [row]) == [None]
    assert np.isnan(client.transform(model, np.array([row]))).all()
    record = DECIMALS.iloc[0].to_dict() | {"id": Decimal(2**60 + 1)}
    assert client.predict(model, [record], keep=["id"]).kept == {"id": [str(2**60 + 1)]}


def test_file_fit_emits_warnings_and_model_can_be_listed_renamed_and_deleted(client):
    with pytest.warns(LatentiaWarning, match="2 of 344") as captured:
        model = client.fit(EXAMPLES / "penguins.csv", "pca", features=MEASUREMENTS, name="a b?")
    assert captured[0].filename == __file__
    assert client.model("a b?") == model
    assert model.id in [entry["id"] for entry in client.models()]
    assert model.id in [job["model_id"] for job in client.jobs()]
    client.move_name("c#d", model)
    assert client.names()["c#d"] == model.id
    client.delete_name("c#d")
    assert [(entry["id"], entry["live"]) for entry in client.models("c#d")] == [(model.id, False)]
    client.delete(model)
    with pytest.raises(LatentiaError, match="no model"):
        client.model(model.id)


@pytest.mark.filterwarnings("ignore::latentia_client.LatentiaWarning")
def test_row_with_missing_value_keeps_its_index(client):
    model = client.fit(PENGUINS, "gaussian_mixture", n_clusters=3)
    frame = PENGUINS[5:8].copy()
    frame.iloc[1, 0] = np.nan
    for table in (frame, frame.to_numpy(), frame.to_numpy().tolist(), pl.from_pandas(frame)):
        prediction = client.predict(model, table)
        for member in (prediction.labels, prediction.is_outlier, prediction.outlier_score):
            assert pd.isna(list(member)).tolist() == [False, True, False]
        assert len(prediction.probabilities) == len(client.transform(model, table)) == 3


def test_error_has_status_and_detail(client):
    with pytest.raises(LatentiaError, match="Did you mean 'n_clusters'") as captured:
        client.fit(PENGUINS, "kmeans", n_cluster=3)
    assert captured.value.status == 422
    with pytest.raises(LatentiaError, match="at most 4"):
        client.fit(PENGUINS, "pca", n_components=9)


def test_fit_retry_after_lost_response_is_idempotent(server):
    job_locations = []

    def drop_first_response(response):
        if response.request.method == "POST":
            job_locations.append(response.headers["location"])
            if len(job_locations) == 1:
                raise httpx.ReadError("lost")

    with Client(server.url) as client:
        client._http.event_hooks = {"response": [drop_first_response]}
        client.fit(PENGUINS, "pca", name="once")
        assert job_locations == job_locations[:1] * 2
        assert [entry["name"] for entry in client.models()].count("once") == 1


@pytest.mark.parametrize("failure", ["lost_response", 502, 503, 504])
def test_upload_is_not_retried_if_it_may_have_been_processed(server, failure):
    def fail_upload_response(response):
        if response.request.method == "POST":
            if failure == "lost_response":
                raise httpx.ReadError("lost")
            response.status_code = failure

    with Client(server.url, retries=1) as client:
        dataset_count = len(client.datasets())
        client._http.event_hooks = {"response": [fail_upload_response]}
        with pytest.raises(httpx.ReadError if failure == "lost_response" else LatentiaError):
            client.upload(PENGUINS)
        assert len(client.datasets()) == dataset_count + 1


def test_upload_is_retried_after_connect_error(server):
    errors = [httpx.ConnectError("refused")]

    def fail_first_request(request):
        if errors:
            raise errors.pop()

    with Client(server.url) as client:
        dataset_count = len(client.datasets())
        client._http.event_hooks = {"request": [fail_first_request]}
        client.upload(PENGUINS)
        assert not errors
        assert len(client.datasets()) == dataset_count + 1


def test_progress_option_prints_progress_bar(client, capsys):
    client.fit(PENGUINS, "pca", progress=True)
    assert "%" in capsys.readouterr().err


def test_async_client_transforms_and_cancels_job_on_task_cancellation(server):
    async def fit_and_cancel():
        async with AsyncClient(server.url) as client:
            scores = await client.transform(await client.fit(PENGUINS, "pca"), PENGUINS)
            assert_allclose(align_signs(scores, EXPECTED_SCORES), EXPECTED_SCORES, atol=1e-9)
            request_paths = asyncio.Queue()
            client._http.event_hooks = {
                "request": [lambda request: request_paths.put(request.url.path)]
            }
            rows = np.random.default_rng(0).normal(size=(20_000, 10))
            fit_task = asyncio.ensure_future(client.fit(rows, "tsne"))
            while not (path := await request_paths.get()).startswith("/jobs/"):
                pass
            fit_task.cancel()
            await asyncio.wait([fit_task])
            return path

    job = asyncio.run(fit_and_cancel())
    wait_until(lambda: server.api.get(job).json()["status"] == "cancelled", timeout=10)


def test_diagnose_export_and_quantize_image_return_expected_formats(client):
    model = client.fit(PENGUINS, "pca")
    assert len(client.diagnose(PENGUINS)["eigenvalues"]) == 4
    assert client.export(model).startswith(b"\x80")
    assert b"`customers`" in client.export(model, "sql", dialect="spark", table="customers")
    assert client.quantize_image(next(EXAMPLES.glob("*.[jp][pn]g")), n_colors=4)[1:4] == b"PNG"


def test_import_does_not_load_array_libraries():
    code = "import sys, latentia_client; print({'numpy', 'pandas', 'polars'} & set(sys.modules))"
    loaded_modules = subprocess.check_output(
        [sys.executable, "-c", code], cwd=ROOT / "client", text=True
    )
    assert loaded_modules.strip() == "set()"


@pytest.mark.filterwarnings("ignore::latentia_client.LatentiaWarning")
def test_masked_cells_and_pandas_na_are_missing(client):
    model = client.fit(PENGUINS, "pca")
    masked = np.ma.masked_array(PENGUINS[:2].to_numpy(), [[1, 0, 0, 0], [0] * 4])
    assert np.isnan(client.transform(model, masked)[:, 0]).tolist() == [True, False]
    assert client.transform(model, [[pd.NA, 1, 2, 3]]) == [None]


@pytest.mark.parametrize(
    "table", [{"a": [1, 2]}, PENGUINS.iloc[0], pl.Series([1, 2]), pa.array([1, 2]), b"1,2"]
)
def test_non_table_input_raises_type_error_with_type_name(client, table):
    with pytest.raises(TypeError, match=f"A {type(table).__name__} is not a table"):
        client.fit(table, "pca")


def test_return_output_adds_output_to_model_document(client):
    model = client.fit(PENGUINS, "pca", return_output=True, name="with output")
    assert_allclose(
        align_signs(model.document["output"]["data"], EXPECTED_SCORES), EXPECTED_SCORES, atol=1e-9
    )
    assert [entry["name"] for entry in client.models()].count("with output") == 1


@pytest.mark.parametrize(
    "index",
    [pd.Index([f"T{number}" for number in range(1_200)]), pd.RangeIndex(5_000, 6_200, name="key")],
    ids=["strings", "named integers"],
)
@pytest.mark.parametrize("columns", [["a", "b"], None])
def test_neighbors_are_labels_of_the_index(client, index, columns):
    frame = pd.DataFrame(np.random.default_rng(0).random((1_200, 2)), index, columns)
    model = client.fit(frame, "neighbors", n_neighbors=1)
    assert client.predict(model, frame[-3:]).neighbors.iloc[:, 0].tolist() == index[-3:].tolist()
