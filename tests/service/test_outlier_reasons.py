"""`explain` and `outlier_rate` over HTTP."""

import io
import json
import shutil
from functools import partial

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from service.codecs.tables.formats import ARROW_STREAM, CSV, NPY, PARQUET, XLSX
from tests.support.api import assert_error, assert_status
from tests.support.data import ROOT, load_penguins

PENGUINS = load_penguins()[0].set_axis(["bill", "depth", "flipper", "=mass"], axis=1)
ROWS = b"bill,depth,flipper,=mass\n47.5,15,217,5100\n47.5,,217,5100\n47.5,15,217,51000\n"


@pytest.fixture(scope="module")
def request_reasons(api):
    query = {"model_id": api.fit("kmeans", PENGUINS, {"n_clusters": 3})["id"], "explain": "true"}
    return lambda accept, rows=ROWS: api.post(
        "/predict", params=query, content=rows, headers={"Content-Type": CSV, "Accept": accept}
    )


@pytest.mark.parametrize("rows", [ROWS, ROWS[:42]], ids=["some flagged", "none flagged"])
def test_parquet_and_arrow_reasons_match_json(request_reasons, rows):
    expected = assert_status(request_reasons("application/json", rows))["outlier_reasons"]
    for table in (
        parquet.read_table(io.BytesIO(request_reasons(PARQUET, rows).content)),
        pa.ipc.open_stream(request_reasons(ARROW_STREAM, rows).content).read_all(),
    ):
        assert table["outlier_reasons"].to_pylist() == expected
        assert pa.types.is_list(table["outlier_reasons"].type)


@pytest.mark.parametrize(
    ("accept", "read_frame", "expected_prefix"),
    [(CSV, pd.read_csv, "'=mass ("), (XLSX, partial(pd.read_excel, engine="calamine"), "=mass (")],
)
def test_csv_and_xlsx_contain_reasons_as_text(request_reasons, accept, read_frame, expected_prefix):
    reasons = read_frame(io.BytesIO(request_reasons(accept).content))["outlier_reasons"]
    assert list(reasons.isna()) == [True, True, False]
    assert reasons[2].startswith(expected_prefix)


def test_npy_output_with_reasons_returns_406(request_reasons):
    assert "'explain'" in assert_error(request_reasons(NPY), 406)


@pytest.mark.parametrize("rate", [0, 0.0009, 0.21, 5])
def test_an_out_of_range_outlier_rate_is_rejected(api, rate):
    response = api.try_apply("/predict", {"id": "any"}, PENGUINS[:1], outlier_rate=rate)
    assert "outlier_rate" in assert_error(response)


def test_a_format_1_model_requires_a_refit_for_outlier_options(server):
    file = ROOT / "tests" / "frozen" / "format_1" / "kmeans.joblib"
    frozen = json.loads(file.with_suffix(".json").read_text())
    api, model, rows = server.api, frozen["document"], frozen["rows"]
    (server.store / "models").mkdir(exist_ok=True)
    shutil.copy(file, server.store / "models" / f"{model['id']}.joblib")
    assert api.predict(model, rows, outlier_rate=0.01) == api.predict(model, rows)
    for option in ({"explain": True}, {"outlier_rate": 0.05}):
        assert "refit" in assert_error(api.try_apply("/predict", model, rows, **option))
