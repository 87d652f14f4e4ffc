"""Vectors that are written as text or as Spark's struct, in uploads, sources and new rows."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from methods.pipeline.fitting import fit_model
from methods.preprocessing import sampling
from methods.preprocessing.encoders import OneHotEncoder
from methods.preprocessing.feature_schema import FeatureSchema
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.requests import FitOptions
from service.datasets import delimited
from service.datasets.source import FileSource
from tests.support.data import ROOT
from tests.support.tables import (
    assert_matrix_equal,
    read_file,
    read_json,
    read_training_set,
    select_features,
)

X = np.random.default_rng(0).normal(size=(40, 24)).round(4)
FORMATTERS = {
    "pandas": lambda row: str(row.tolist()),
    "pgvector": lambda row: str(row.tolist()).replace(" ", ""),
    "PostgreSQL": lambda row: "{" + ",".join(map(str, row)) + "}",
    "NumPy": str,
    "NumPy scalars": lambda row: str(list(row)),
}
SPARK_CELLS = [
    {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]},
    {"type": 0, "size": 3, "indices": [0, 2], "values": [4.0, 5.0]},
    None,
    {"type": 0, "size": 3, "indices": [], "values": []},
    {"type": 1, "size": None, "indices": None, "values": [6.0, 7.0, 8.0]},
]
SPARK_MATRIX = [[1, 2, 3], [4, 0, 5], [np.nan] * 3, [0, 0, 0], [6, 7, 8]]


def write_csv(cells):
    sizes = np.sin(np.arange(len(cells)))
    return pd.DataFrame({"size": sizes, "v": cells}).to_csv(index=False)


def write_parquet(cells):
    parquet.write_table(pa.table({"v": cells}), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("style", FORMATTERS)
def test_text_is_parsed_as_vectors(style):
    cells = list(map(FORMATTERS[style], X))
    tables = [
        read_file(write_csv(cells)),
        read_file(pd.DataFrame({"v": cells}).to_csv(index=False)),
        read_file(write_parquet(cells), "table.parquet"),
        read_json({"data": [{"v": cell} for cell in cells]}),
    ]
    for table in tables:
        training = select_features(table, features=["v"])
        assert_matrix_equal(training.matrix, X)
    assert select_features(tables[0]).schema.vector_features == ["v"]
    new_row = read_json({"data": [{"v": cells[3]}]})
    assert_matrix_equal(training.schema.encode(new_row, Limits()).matrix, X[3:4])


@pytest.mark.parametrize("style", ["pandas", "pgvector", "PostgreSQL", "NumPy"])
@pytest.mark.parametrize("columns", [["v"], ["doc", "v"]])
@pytest.mark.parametrize(
    "layout", [{"index": True}, {"header": False}, {"sep": "\t"}, {"sep": ";"}, {}], ids=str
)
def test_vectors_do_not_mislead_layout_detection(style, columns, layout):
    frame = pd.DataFrame({"doc": [f"note {i}" for i in range(len(X))]})
    frame["v"] = list(map(FORMATTERS[style], X[:, :6]))
    table = read_file(frame[columns].to_csv(**{"index": False} | layout))
    assert_matrix_equal(table.vector_columns[table.n_columns - 1], X[:, :6])
    assert table.n_columns == len(columns) + ("index" in layout)


def test_empty_lists_and_nulls_are_missing():
    table = read_file(write_csv(["[]", "[1, null]", None, "{NULL,2}", "[nan 3e-1]"]))
    nan = np.nan
    expected = [[nan, nan], [1, nan], [nan, nan], [nan, 2], [nan, 0.3]]
    assert_matrix_equal(table.vector_columns[1], expected)
    schema = select_features(table, features=["v"]).schema
    assert np.isnan(schema.encode(read_json({"data": [{"v": "[]"}]}), Limits()).matrix).all()


@pytest.mark.parametrize(
    "cells",
    [["[0,10]", "(10,20]"], ["[0-10]", "[10-20]"], ["[1]", "[2]"], ["{3F25-04E0}", "{11AB-22CD}"]],
)
def test_other_bracketed_text_is_categorical(cells):
    training = read_training_set(write_csv(cells * 10), features=["v"])
    assert training.schema.categories == {"v": sorted(cells)}


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (str(np.arange(2000.0)), "row 3: the list is truncated"),
        ("[0.1, 0.2, 0...", "row 3: the list is truncated"),
        ("[1, 2]", "row 3: the list has 2 values, but the first has 3"),
        ("timeout", "row 3: 'timeout' is not a list of numbers"),
    ],
)
def test_invalid_list_is_rejected_only_if_requested(cell, message):
    text = write_csv(["[1, 2, 3]", "[4, 5, 6]", cell, "[7, 8, 9]"])
    assert read_training_set(text).schema.features == ["size"]
    with pytest.raises(InvalidInputError, match=f"Column 'v', {message}.*exclude=v"):
        read_training_set(text, features=["size", "v"])
    assert read_training_set(text, features=["size", "v"], exclude=["v"]).matrix.shape == (4, 1)


@pytest.mark.parametrize("cells", [["[1, 2]", "[3, 4]"], ["[1, 2]", "[3]"]])
def test_lists_can_still_be_one_hot_encoded(cells):
    table = read_file(write_csv(cells * 2))
    stored = FeatureSchema({"v": OneHotEncoder(cells, fitted_on_typed_table=False)})
    requested = select_features(table, features=["v"], preprocess={"categorical": ["v"]}).schema
    for schema in (stored, requested):
        assert_matrix_equal(schema.encode(table, Limits()).matrix, [[1, 0], [0, 1]] * 2)


def test_source_is_fitted_on_the_vectors_of_all_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARS", 20_000)
    monkeypatch.setattr(sampling, "MAX_SAMPLE_CELLS", 3000)
    rows = np.random.default_rng(1).normal(size=(1500, 12)).round(4)
    (tmp_path / "0.csv").write_text(write_csv(list(map(str, rows))))
    options = FitOptions(method="pca", features=["v"])
    model = fit_model(FileSource.open(str(tmp_path)), options, Limits())
    assert model.document.n_samples == len(rows)
    np.testing.assert_allclose(model.estimator.mean_, rows.mean(axis=0), atol=1e-12)


def test_spark_vectors_are_decoded(tmp_path):
    (tmp_path / "0.parquet").write_bytes(data := write_parquet(SPARK_CELLS))
    records = [
        {"v": cell and {key: value for key, value in cell.items() if value is not None}}
        for cell in SPARK_CELLS
    ]
    for table in (
        read_file(data, "table.parquet"),
        FileSource.open(str(tmp_path)).read_table(),
        read_json({"data": records}),
    ):
        assert_matrix_equal(table.vector_columns[0], SPARK_MATRIX)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"indices": [0, 3]}, "'indices' that do not match"),
        ({"indices": [-1, 0]}, "'indices' that do not match"),
        ({"indices": [0]}, "'indices' that do not match"),
        ({"size": 2**30}, "exceeds 'max_columns' or 'max_cells'"),
    ],
)
def test_invalid_sparse_vector_is_rejected_only_if_requested(fields, message):
    table = read_json({"data": [{"a": a, "v": SPARK_CELLS[1] | fields} for a in (0.5, 1.5)]})
    assert select_features(table).schema.features == ["a"]
    with pytest.raises(InvalidInputError, match=message):
        select_features(table, features=["v"])


@pytest.mark.parametrize("name", ["embedding_as_text.csv", "spark_vector.parquet"])
def test_case_has_three_equal_clusters(api, name):
    model = api.fit_file(ROOT / "tests" / "cases" / name, "kmeans", n_clusters=3)
    assert model["summary"]["sizes"] == [10, 10, 10]
