"""Row alignment of results with their input, and the `keep` option."""

import io
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from schemas.errors import LimitExceededError
from service.codecs.result_sheets import MAX_SHEET_ROWS, Sheet, write_workbook
from service.codecs.tables.formats import CSV, NPY, PARQUET, XLSX
from tests.support.api import assert_error, assert_status

CLEAN_CSV = "id,a,b\np,1,2\nq,3,1\nr,7,9\n"
BLANK_ROW_CSV = CLEAN_CSV.replace("q", "\nq")


@pytest.fixture(scope="module")
def post(api):
    model = assert_status(api.post("/fit?method=pca", files={"file": ("a.csv", CLEAN_CSV)}), 201)

    def post_transform(data, accept="*/*", name="a.csv", **options):
        query = {"model_id": model["id"], **options}
        files = {"file": (name, data)}
        return api.post("/transform", params=query, files=files, headers={"accept": accept})

    return post_transform


def build_workbook(text):
    book = openpyxl.Workbook()
    for line in text.splitlines():
        book.active.append([int(cell) if cell.isdigit() else cell for cell in line.split(",")])
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "expected_ids"),
    [
        (BLANK_ROW_CSV + "\n,,\n", "p qr"),
        ("Title\r\n\r\n" + BLANK_ROW_CSV.replace("\n", "\r\n"), "p qr"),
        (CLEAN_CSV.replace("p", ",,\np").replace("r", "  \n\nr"), " pq  r"),
        (BLANK_ROW_CSV.replace("p", '"p\n\n"'), "p qr"),
        (CLEAN_CSV.replace("\n", "\r\r\n"), "pqr"),
        (CLEAN_CSV + "Total,11,12\n", "pqr "),
        (build_workbook(BLANK_ROW_CSV), "p qr"),
    ],
    ids=range(7),
)
def test_skipped_file_row_is_null_in_result(post, data, expected_ids):
    scores = dict(zip("pqr", assert_status(post(CLEAN_CSV))["data"], strict=True))
    result = assert_status(post(data, keep="id"))
    assert result["data"] == [scores.get(line) for line in expected_ids]
    assert result["index"] == [line.strip() or None for line in expected_ids]
    assert [(cell or " ")[0] for cell in result["kept"]["id"]] == list(expected_ids)


def test_blank_row_is_in_fit_output_but_not_training_data(api):
    clean, with_blank_row = (
        assert_status(
            api.post("/fit?method=pca&return_output=true", files={"file": ("a.csv", text)}), 201
        )
        for text in (CLEAN_CSV, BLANK_ROW_CSV)
    )
    assert with_blank_row["output"]["data"].pop(1) is None
    assert with_blank_row["output"]["data"] == clean["output"]["data"]
    assert (with_blank_row["n_dropped"], with_blank_row["warnings"]) == (0, clean["warnings"])


def test_keep_returns_original_cells(post):
    text = "zip,code,day,pc1,a,b\n007,250.10,01/02/2024,=1+1,1.5,2\n\n12,3.5,NA,<r>x</r>,3,1\n"
    kept = {
        "zip": ["007", None, "12"],
        "code": ["250.10", None, "3.5"],
        "day": ["01/02/2024", None, "NA"],
        "pc1": ["=1+1", None, "<r>x</r>"],
        "a": [1.5, None, 3],
        "b": [2, None, 1],
    }
    assert assert_status(post(text, keep="*"))["kept"] == kept
    sheet = openpyxl.load_workbook(io.BytesIO(post(text, XLSX, keep="*").content)).active
    names, *rows = sheet.values
    assert names == ("zip", "code", "day", "input_pc1", "a", "b", "pc1", "pc2")
    assert list(map(list, zip(*rows, strict=True)))[:6] == list(kept.values())
    assert sheet["D2"].data_type == "s"
    frame = pd.read_csv(io.BytesIO(post(text, CSV, keep="zip,pc1").content), dtype=str)
    assert (len(frame), frame.zip[0], frame.input_pc1[0]) == (3, "007", "'=1+1")
    assert np.load(io.BytesIO(post(text, NPY, keep="b").content))[::2, 0].tolist() == [2, 1]
    assert "'zip'" in assert_error(post(text, NPY, keep="zip"), 406)
    assert "'keep' names 'zap'" in assert_error(post(text, keep="zap"), 422)


def test_keep_preserves_types_of_typed_formats(post):
    frame = pa.table(
        {
            "day": [date(2024, 1, 31)],
            "n": [2**60 + 1],
            "o": [{"k": ["x"]}],
            "a": [1],
            "b": [2.0],
        }
    )
    parquet.write_table(frame, file := io.BytesIO())
    data = file.getvalue()
    returned = parquet.read_table(io.BytesIO(post(data, PARQUET, keep="*").content))
    assert returned.select(frame.column_names).to_pylist() == frame.to_pylist()
    kept = assert_status(post(data, keep="day,n,o"))["kept"]
    assert kept == {"day": ["2024-01-31"], "n": [str(2**60 + 1)], "o": [{"k": ["x"]}]}
    sheet = openpyxl.load_workbook(io.BytesIO(post(data, XLSX, keep="day,n").content)).active
    assert (sheet["A2"].value.date(), sheet["B2"].value) == (date(2024, 1, 31), str(2**60 + 1))
    assert "2024-01-31" in post(data, CSV, keep="*").text
    records = '[{"a": 1, "b": 2, "o": {"k": true}}]'
    assert assert_status(post(records, name="a.json", keep="o"))["kept"] == {"o": [{"k": True}]}


def test_workbook_rejects_rows_beyond_sheet_limit():
    with pytest.raises(LimitExceededError, match="1,048,575"):
        write_workbook([Sheet("Results", ["labels"], [[0] * MAX_SHEET_ROWS])])
