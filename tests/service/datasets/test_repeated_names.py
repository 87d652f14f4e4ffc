"""Columns with one name are numbered in every format, and a request must say which it means."""

import io
import re

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from methods.pipeline.fitting import fit_model
from methods.preprocessing.feature_schema import FeatureSchema
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.requests import FitOptions
from service.datasets.source import FileSource
from tests.support.api import assert_status
from tests.support.data import ROOT
from tests.support.tables import assert_matrix_equal, read_file, read_json, select_features

X = np.random.default_rng(0).normal(size=(30, 3)).round(3)
NAMES = ["a", "b", "a"]
CSV = pd.DataFrame(X, columns=NAMES).to_csv(index=False)
FRAME = pa.table(list(X.T), names=NAMES)


def read_upload(file_format):
    buffer = io.BytesIO()
    if file_format == "json":
        return read_json({"data": {"columns": NAMES, "data": X.tolist()}})
    if file_format == "csv":
        buffer.write(CSV.encode())
    elif file_format == "xlsx":
        workbook = openpyxl.Workbook()
        for row in [NAMES, *X.tolist()]:
            workbook.active.append(row)
        workbook.save(buffer)
    else:
        {"parquet": parquet.write_table, "arrow": feather.write_feather}[file_format](FRAME, buffer)
    return read_file(buffer.getvalue(), f"table.{file_format}")


@pytest.fixture(params=["csv", "xlsx", "json", "parquet", "arrow", "csv source", "parquet source"])
def rows(request, tmp_path):
    if request.param == "csv source":
        (tmp_path / "0.csv").write_text(CSV)
    elif request.param == "parquet source":
        parquet.write_table(FRAME, tmp_path / "0.parquet")
    else:
        return read_upload(request.param)
    return FileSource.open(str(tmp_path))


def fit_pca(rows, **options):
    return fit_model(rows, FitOptions(method="pca", **options), Limits())


def test_repeated_names_are_numbered(rows):
    table = rows.read_table() if isinstance(rows, FileSource) else rows
    assert table.names == ["a", "b", "a.1"]
    assert_matrix_equal(table.numbers, X)
    assert_matrix_equal(fit_pca(rows).schema.encode(table, Limits()).matrix, X)


@pytest.mark.parametrize("header", ["a,a,a", "a,a,a.1,a", "a.1,a,a,a.1", "a,b,b,a"])
def test_numbering_matches_pandas(header):
    text = f"{header}\n{','.join('1' * len(header.split(',')))}\n"
    assert read_file(text).names == list(pd.read_csv(io.StringIO(text)).columns)


def test_names_that_differ_only_in_whitespace_are_repeated():
    assert read_file("a,b, a\n1,2,3\n").names == ["a", "b", "a.1"]


def test_ambiguous_name_is_rejected_with_names_that_work(rows):
    with pytest.raises(InvalidInputError, match="'features' names 'a', and several") as error:
        fit_pca(rows, features=["a", "b"])
    first, second = re.findall(r"'([^']+)' for the", str(error.value))
    assert fit_pca(rows, features=[first, "b"]).document.features == ["a", "b"]
    assert fit_pca(rows, features=[second, "b"]).document.features == ["a.1", "b"]
    assert fit_pca(rows, exclude=[first]).document.features == ["b", "a.1"]
    assert fit_pca(rows, features=["a", "a.1"]).document.features == ["a", "a.1"]
    assert fit_pca(rows, features=["a*"]).document.features == ["a", "a.1"]


@pytest.mark.parametrize("option", [{"exclude": ["A"]}, {"weights": "a"}, {"describe": ["a"]}])
def test_ambiguous_name_is_rejected_in_any_member(option):
    with pytest.raises(InvalidInputError, match="several columns have that name"):
        select_features(read_file(CSV), **option)


def test_new_rows_may_repeat_a_feature_only_as_the_training_table_did():
    table = read_file(CSV)
    stored = select_features(table, features=["a.0", "b"]).schema.to_state()
    assert_matrix_equal(FeatureSchema.from_state(stored).encode(table, Limits()).matrix, X[:, :2])
    with pytest.raises(InvalidInputError, match="Several columns are named 'a'"):
        FeatureSchema.from_numeric_features(["a", "b"]).encode(table, Limits())


def test_recommended_fit_names_a_repeated_column_unambiguously(api):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 3)) + 10 * (np.arange(300) % 2)[:, None]
    rows[:, 0] = np.exp(rng.normal(5, 1.5, 300))
    body = {"data": rows.tolist(), "columns": NAMES}
    fit = assert_status(api.post("/diagnose", json=body))["recommended"]["clustering"]
    assert fit["preprocess"]["log"] == ["a.0"]
    assert assert_status(api.post("/fit", json=body | fit), 201)["features"] == ["a", "b", "a.1"]


def test_unused_repeated_name_does_not_reject_the_file():
    table = read_file((ROOT / "tests" / "cases" / "repeated_name.csv").read_bytes())
    features = ["length", "width", "mass"]
    assert table.names == [*features, "Comment", "Comment.1"]
    assert fit_pca(table, features=features).document.features == features
