"""Input cells keep their values through `keep` and dataset downloads, in each output format."""

import csv
import io
from datetime import datetime

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from service.codecs.tables.formats import ARROW_STREAM, CSV, NPY, PARQUET, XLSX
from service.messages import JSON
from tests.support.api import assert_status
from tests.support.datasets import download_rows, register_source, score_dataset

TIMESTAMPS = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2024, 2, 29, 1, 2, 3, 456000)]
FEATURES = {"a": [1, 3, 7], "b": [2, 1, 9]}


@pytest.fixture(scope="module")
def model(lake_server):
    files = {"file": ("a.csv", "a,b\n1,2\n3,1\n7,9\n")}
    return assert_status(lake_server.api.post("/fit?method=pca", files=files), 201)


@pytest.fixture(params=["upload", "source", "source of two files"])
def get_responses(request, lake_api, model, directory):
    """Return the responses of `/transform` with `keep=x` and of the dataset's download."""

    def send_requests(file_name, data, media_type):
        headers, query = {"accept": media_type}, {"model_id": model["id"], "keep": "x"}
        if request.param == "upload":
            files = {"file": (file_name, data)}
            dataset = assert_status(lake_api.post("/datasets", files=files), 201)
            kept = lake_api.post("/transform", params=query, files=files, headers=headers)
        else:
            for index in range(1 if request.param == "source" else 2):
                (directory / f"{index}-{file_name}").write_bytes(data)
            dataset = register_source(lake_api, directory)
            query["dataset"] = dataset["id"]
            kept = lake_api.post("/transform", params=query, headers=headers)
        return kept, lake_api.get(f"/datasets/{dataset['id']}/data", headers=headers)

    return send_requests


def read_first_column(response, row_count=3):
    assert response.status_code == 200, response.text
    media_type, file = (
        response.headers["content-type"].partition(";")[0],
        io.BytesIO(response.content),
    )
    if media_type == JSON:
        body = response.json()
        cells = body["kept"]["x"] if "kept" in body else [row[0] for row in body["data"]]
    elif media_type == CSV:
        cells = [row[0] for row in csv.reader(io.StringIO(response.text))][1:]
    elif media_type == XLSX:
        cells = [row[0] for row in openpyxl.load_workbook(file).active.values][1:]
    elif media_type == NPY:
        cells = np.load(file)[:, 0].tolist()
    else:
        table = (
            parquet.read_table(file)
            if media_type == PARQUET
            else pa.ipc.open_stream(file).read_all()
        )
        cells = table["x"].to_pylist()
    return cells[:row_count]


def encode_int96(table, **options):
    parquet.write_table(
        table, file := io.BytesIO(), use_deprecated_int96_timestamps=True, **options
    )
    return file.getvalue()


def encode_csv(cells, delimiter):
    rows = [["x", "a", "b"], *([cell, index, index % 2] for index, cell in enumerate(cells))]
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(rows)
    return file.getvalue().encode()


@pytest.mark.parametrize("media_type", [JSON, CSV, XLSX, PARQUET, ARROW_STREAM])
def test_int96_timestamps_do_not_overflow(get_responses, media_type):
    data = encode_int96(pa.table({"x": TIMESTAMPS, **FEATURES}), store_schema=False)
    for response in get_responses("a.parquet", data, media_type):
        cells = read_first_column(response)
        assert [datetime.fromisoformat(str(cell)) for cell in cells] == TIMESTAMPS


def test_int96_timestamps_do_not_overflow_in_a_scoring_job(lake_api, model, directory):
    table = pa.table({"x": TIMESTAMPS, "nested": [[value] for value in TIMESTAMPS], **FEATURES})
    (directory / "a.parquet").write_bytes(encode_int96(pa.concat_tables([table] * 2000)))
    result_id = score_dataset(
        lake_api, model, register_source(lake_api, directory), keep=["x", "nested"]
    )
    rows = download_rows(lake_api, result_id)
    assert rows["x"].tolist() == TIMESTAMPS * 2000
    assert rows["nested"][0].tolist() == TIMESTAMPS[:1]


def test_csv_output_escapes_formulas_and_not_numbers(get_responses):
    numbers = ["-1.5e-05", "-1,5E+3", "-.5", "+2.50", "-1 234,5", "-12%", "-inf", "-7"]
    formulas = ["=1+1", "-1+1", "-1e5+A1", "-e1", "+A1", "@SUM(A1)", "-1\n=A1", " -2*3", "-inf(1)"]
    expected = numbers + [f"'{formula}" for formula in formulas]
    for response in get_responses("a.csv", encode_csv(numbers + formulas, ";"), CSV):
        assert read_first_column(response, len(expected)) == expected


@pytest.mark.parametrize("media_type", [JSON, XLSX, PARQUET, ARROW_STREAM, NPY])
def test_decimal_commas_are_returned_as_numbers(get_responses, media_type):
    data = encode_csv(["127,0", "-3,0", "64,0"], ";")
    for response in get_responses("a.csv", data, media_type):
        assert read_first_column(response) == [127, -3, 64]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x;a;b\n1,5;1;2\n2,25;3;4\n", [1.5, 2.25]),
        ("x;a;b\n250,10;1;2\n2,25;3;4\n", ["250,10", "2,25"]),
        ("x;a;b\n1.234;1,5;2\n5.678;3,5;4\n", ["1.234", "5.678"]),
        ("x;a;b\n1.234;1;2\n5.678;3;4\n", ["1.234", "5.678"]),
        ('x,a,b\n"1,234",1.5,2\n"5,678",3.5,4\n', ["1,234", "5,678"]),
    ],
)
def test_a_thousands_separator_is_never_returned_as_a_decimal_mark(lake_api, model, text, expected):
    query, files = {"model_id": model["id"], "keep": "x"}, {"file": ("a.csv", text)}
    assert read_first_column(lake_api.post("/transform", params=query, files=files)) == expected
