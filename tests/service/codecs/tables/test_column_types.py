"""Vector and nested columns, ordered categories, original cell text and empty tables."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from methods.pipeline.result import Result
from schemas.errors import LimitExceededError
from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.content import Content, Upload
from service.codecs.results import MEDIA_TYPES, write_result
from service.codecs.tables import read_table
from tests.support.tables import assert_matrix_equal, read_file

nan = np.nan
TYPED_FILES = ["a.parquet", "a.arrow", "a.json", "a.jsonl"]
LEVELS = ["low", "mid", "high", "unused"]


def get_levels(table):
    return {index: column.levels for index, column in table.metadata.items() if column.levels}


def encode_table(frame, name, **options):
    file = io.BytesIO()
    if name == "a.parquet":
        parquet.write_table(frame, file, row_group_size=2, **options)
    elif name == "a.arrow":
        feather.write_feather(frame, file, chunksize=2)
    elif name == "a.json":
        return json.dumps(frame.to_pylist())
    else:
        return "\n".join(map(json.dumps, frame.to_pylist()))
    return file.getvalue()


@pytest.mark.parametrize("name", TYPED_FILES)
@pytest.mark.parametrize(
    "list_type", [pa.list_(pa.float32()), pa.large_list(pa.int64()), pa.list_(pa.float64(), 2)]
)
def test_equal_lists_of_numbers_are_a_vector(name, list_type):
    lists = pa.array([None, None, [1, 2], None, [3, None]], list_type)
    table = read_file(encode_table(pa.table({"v": lists, "n": range(5)}), name), name)
    assert_matrix_equal(
        table.vector_columns[0], [[nan, nan], [nan, nan], [1, 2], [nan, nan], [3, nan]]
    )
    assert_matrix_equal(table.numbers, [[nan, n] for n in range(5)])
    assert not table.text_columns
    assert not any(column.parse_error or column.declared_role for column in table.metadata.values())


@pytest.mark.parametrize("name", TYPED_FILES)
def test_max_cells_counts_vector_elements(name):
    data = encode_table(pa.table({"v": [[0.0] * 10] * 4, "w": [[0.0] * 10] * 4}), name)
    assert len(read_file(data, name, Limits(max_cells=80)).vector_columns) == 2
    with pytest.raises(LimitExceededError, match="80 cells"):
        read_file(data, name, Limits(max_cells=79))


@pytest.mark.parametrize("name", TYPED_FILES)
def test_other_nested_columns_are_read_and_marked(name):
    frame = pa.table(
        {"ragged": [[1], [2], [3, 4]], "tags": [["a"]] * 3, "o": [{"a": 1}] * 3, "n": [1, 2, 3]}
    )
    table = read_file(encode_table(frame, name), name)
    assert {
        i: c.declared_role for i, c in table.metadata.items() if c.declared_role
    } == dict.fromkeys(range(3), "nested")
    assert {index for index, column in table.metadata.items() if column.parse_error} == {0, 1, 2}
    assert "row 3: the list has 2 values, but the first has 1" in str(table.metadata[0].parse_error)
    assert_matrix_equal(table.numbers[:, 3], [1, 2, 3])


@pytest.mark.parametrize("name", TYPED_FILES)
@pytest.mark.parametrize("cells", [["NA", "EU", "", None], ["NA"]])
def test_na_token_is_text_in_formats_with_null(name, cells):
    table = read_file(encode_table(pa.table({"region": cells}), name), name)
    assert table.get_text_mask(0).tolist() == list(map(bool, cells))


def test_ordered_categories_preserve_order_and_unused_levels():
    responses = ["high", "low", None, "mid"]
    frame = pa.table(
        pd.DataFrame({"a": pd.Categorical(responses, LEVELS, True), "b": pd.Categorical(responses)})
    )
    files = [encode_table(frame, "a.parquet"), encode_table(frame, "a.arrow")]
    enums = pl.DataFrame(
        {"a": responses, "b": responses}, {"a": pl.Enum(LEVELS), "b": pl.Categorical}
    )
    for write in enums.write_parquet, enums.write_ipc:
        write(file := io.BytesIO())
        files.append(file.getvalue())
    assert [get_levels(read_file(data)) for data in files] == [{0: LEVELS}] * 4


def test_parquet_without_dictionary_pages_has_no_levels():
    frame = pa.table(pd.DataFrame({"a": pd.Categorical(["high", "low"], LEVELS, True)}))
    assert not get_levels(read_file(encode_table(frame, "a.parquet", use_dictionary=False)))


@pytest.mark.parametrize("other_codes", [[], ["V10"], ["NA", ""], ["007", "1.5"]])
def test_cell_text_is_independent_of_other_rows(other_codes):
    text = "age,code\n53, 250.10\n" + "".join(f"53,{code}\n" for code in other_codes)
    table = read_table(Content([Upload(text.encode(), "text/csv")]), TableOptions(), Limits())
    assert table.read_text_cells(1) == ["250.10", *other_codes]


def test_files_without_rows():
    frame = pd.DataFrame({"a": [1.5], "b": ["x"]}).head(0)
    frame.to_excel(sheet := io.BytesIO(), index=False)
    for data in (
        "a,b\n",
        "a;b;\n;;\n",
        sheet.getvalue(),
        *(encode_table(pa.table(frame), name) for name in TYPED_FILES[:2]),
    ):
        table = read_file(data)
        assert (table.names, table.numbers.shape) == (["a", "b"], (0, 2))
    np.save(array := io.BytesIO(), np.empty((0, 2)))
    assert read_file(array.getvalue()).n_rows == read_file("[]", "a.json").n_rows == 0


@pytest.mark.parametrize("media_type", MEDIA_TYPES)
def test_a_result_without_rows(media_type):
    fields = {"data": np.empty((0, 2)), "is_outlier": np.empty(0, bool)}
    body = write_result(Result("id", fields, ["p", "q"], None, None, []), media_type).body
    assert read_file(bytes(body)).numbers.shape == (0, 3)
