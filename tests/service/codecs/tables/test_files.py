import gzip
import io
import tracemalloc
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import cache

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet

from schemas.errors import (
    DecodeError,
    InvalidInputError,
    LatentiaError,
    LimitExceededError,
    UnsupportedFormatError,
)
from schemas.limits import Limits
from tests.support.tables import assert_matrix_equal, read_file, read_training_set

nan = np.nan
FRAME = pd.DataFrame(
    {
        "id": ["007", "008", "009"],
        "a": [1.5, nan, 0.1],
        "kind": pd.Categorical(["fox", None, "owl"]),
        "b": [1, 2, 7],
        "day": pd.to_datetime(["2024-01-31"] * 3),
    }
)


def write_to_bytes(write):
    write(file := io.BytesIO())
    return file.getvalue()


def encode_arrow_stream(frame, **options):
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, frame.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(frame)
    return sink.getvalue()


def build_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return write_to_bytes(book.save)


@cache
def build_sample_file(name):
    if name == "a.npy":
        return write_to_bytes(lambda file: np.save(file, FRAME[["a", "b"]].to_numpy()))
    if name == "a.arrows":
        return encode_arrow_stream(pa.Table.from_pandas(FRAME))
    return write_to_bytes(
        {
            "a.xlsx": lambda file: FRAME.to_excel(file, index=False),
            "a.parquet": FRAME.to_parquet,
            "a.feather": FRAME.to_feather,
            "a.dta": lambda file: FRAME.astype({"kind": object}).to_stata(file, write_index=False),
        }[name]
    )


NAMED_COLUMN_FILES = ["a.xlsx", "a.parquet", "a.feather", "a.arrows", "a.dta"]


@pytest.mark.parametrize("name", NAMED_COLUMN_FILES)
def test_formats_agree(name):
    training_set = read_training_set(build_sample_file(name), name)
    assert_matrix_equal(training_set.matrix, FRAME[["a", "b"]])
    assert (training_set.row_labels, training_set.ignored_columns) == (
        ["007", "008", "009"],
        ["kind", "day"],
    )
    assert_matrix_equal(
        read_training_set(build_sample_file(name), name, features=["kind"]).matrix,
        [[1, 0], [nan, nan], [0, 1]],
    )


@pytest.mark.parametrize("name", [*NAMED_COLUMN_FILES, "a.npy"])
def test_oversized_or_truncated_file_is_rejected(name):
    with pytest.raises(LimitExceededError, match="max_cells"):
        read_file(build_sample_file(name), name, Limits(max_cells=5))
    with pytest.raises(DecodeError, match="truncated"):
        read_file(build_sample_file(name)[:-20], name)


@pytest.mark.parametrize("name", [*NAMED_COLUMN_FILES, "a.npy"])
@settings(max_examples=40)
@given(position=st.floats(0, 1, exclude_max=True), byte=st.integers(0, 255))
def test_corrupt_file_raises_only_latentia_errors(name, position, byte):
    data = bytearray(build_sample_file(name))
    data[int(position * len(data))] = byte
    with suppress(LatentiaError):
        assert read_training_set(bytes(data), name).matrix.size


def test_parquet_schema_mismatch_raises_decode_error():
    data = write_to_bytes(lambda file: parquet.write_table(pa.table({"a": [1.5, None]}), file))
    optional, required = b"\x25\x02\x18\x01a", b"\x25\x00\x18\x01a"
    assert optional in data
    with pytest.raises(DecodeError):
        read_file(data.replace(optional, required), "a.parquet")


def test_signature_takes_precedence_over_extension():
    assert read_file(build_sample_file("a.parquet"), "a.csv").n_rows == 3
    with pytest.raises(UnsupportedFormatError, match=r"'a\.xml'.*'Parquet'"):
        read_file(b"<a/>", "a.xml")


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "f4", "i2", "u8", "?"])
@pytest.mark.parametrize("order", "CF")
def test_npy_types_and_orders(dtype, order):
    array = np.array([[1, 0, 1], [0, 0, 1]], dtype, order=order)
    assert_matrix_equal(
        read_training_set(write_to_bytes(lambda file: np.save(file, array)), "a.npy").matrix, array
    )


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.array([[{}]]), "pickled"), (np.ones((2, 2), complex), "real"), (np.ones(3), "reshape")],
)
def test_non_tabular_npy_is_rejected(array, message):
    with pytest.raises(InvalidInputError, match=message):
        read_file(write_to_bytes(lambda file: np.save(file, array)), "a.npy")


def test_npy_with_named_fields():
    array = np.array([(2**60 + 1, 1.5)], [("id", "i8"), ("a", "f4")])
    training_set = read_training_set(write_to_bytes(lambda file: np.save(file, array)), "a.npy")
    assert (training_set.row_labels, training_set.matrix.tolist()) == ([2**60 + 1], [[1.5]])


@pytest.mark.parametrize(("name", "copies"), [("a.npy", 0.1), ("a.arrows", 1.1)])
def test_binary_tables_are_not_copied_needlessly(name, copies):
    array = np.random.default_rng(0).normal(size=(20_000, 20))
    frame = pa.table(list(array.T), list(map(str, range(20))))
    data = bytearray(
        encode_arrow_stream(frame)
        if "arrow" in name
        else write_to_bytes(lambda f: np.save(f, array))
    )
    read_training_set(data, name)  # Imports are not counted.
    tracemalloc.start()
    training_set = read_training_set(data, name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_matrix_equal(training_set.matrix, array)
    assert peak < copies * array.nbytes


@pytest.mark.parametrize(
    "write", [encode_arrow_stream, lambda t: write_to_bytes(lambda f: parquet.write_table(t, f))]
)
def test_arrow_types(write):
    frame = pa.table(
        {
            "id": pa.array([2**63 - 1, 5]),
            "price": [Decimal("0.10"), None],
            "grade": pa.array([3, 4]).dictionary_encode(),
            "half": pa.array(np.float16([0.5, 2])),
            "view": pa.array(["a", "NA"], pa.string_view()),
            "flag": [True, False],
            "day": [date(2024, 1, 31), None],
            "list": [[1], [2]],
        }
    )
    training_set = read_training_set(write(frame), "a.arrow")
    assert_matrix_equal(training_set.matrix, [[0.1, 3, 0.5, 1], [nan, 4, 2, 2]])
    assert training_set.row_labels == [2**63 - 1, 5]
    assert training_set.ignored_columns == ["view", "flag", "day"]


def test_string_view_dictionary_is_read():
    categories = pa.DictionaryArray.from_arrays([1, 0], pa.array(["fox", "owl"], pa.string_view()))
    training_set = read_training_set(
        encode_arrow_stream(pa.table({"kind": categories})), "a.arrow", features=["kind"]
    )
    assert_matrix_equal(training_set.matrix, [[0, 1], [1, 0]])


def encode_delta_parquet(frame, encoding="DELTA_BYTE_ARRAY"):
    options = {"use_dictionary": False, "column_encoding": {"id": encoding}}
    return write_to_bytes(lambda file: parquet.write_table(frame, file, **options))


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_text(encoding):
    training_set = read_training_set(
        encode_delta_parquet(pa.table({"id": ["p", "q"], "a": [1, 2]}), encoding), "a.pq"
    )
    assert (training_set.row_labels, training_set.matrix.tolist()) == (["p", "q"], [[1], [2]])


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([5, 9, 2]),
        pd.Index([5, 9, 2], name="plot"),
        pd.MultiIndex.from_arrays([[5, 9, 2], [1, 1, 2]], names=["plot", "visit"]),
    ],
)
def test_a_stored_pandas_index_is_the_row_labels(index):
    training_set = read_training_set(
        write_to_bytes(FRAME[["a", "b"]].set_axis(index).to_parquet), "a.parquet"
    )
    assert (training_set.schema.features, training_set.row_labels) == (["a", "b"], [5, 9, 2])


LONG_TEXT_TABLE = pa.table({"text": ["x" * 2_000_000]})
REPEATED_TEXT_TABLE = pa.table({"id": pa.DictionaryArray.from_arrays([0] * 2000, ["x" * 1000])})
CONSTANT_TABLE = pa.table({"a": np.zeros(200_000)})


@pytest.mark.parametrize(
    ("name", "build_file"),
    [
        ("a.csv.gz", lambda: gzip.compress(b"0\n" * 1_000_000)),
        ("a.csv.gz", lambda: gzip.compress(b"0\n" * 100_000) * 10),
        (
            "a.parquet",
            lambda: write_to_bytes(
                lambda f: parquet.write_table(LONG_TEXT_TABLE, f, compression="zstd")
            ),
        ),
        (
            "a.feather",
            lambda: write_to_bytes(lambda f: feather.write_feather(LONG_TEXT_TABLE, f, "lz4")),
        ),
        ("a.arrows", lambda: encode_arrow_stream(LONG_TEXT_TABLE, compression="zstd")),
        ("a.arrows", lambda: encode_arrow_stream(REPEATED_TEXT_TABLE)),
        (
            "a.parquet",
            lambda: write_to_bytes(lambda f: parquet.write_table(REPEATED_TEXT_TABLE, f)),
        ),
        ("a.parquet", lambda: write_to_bytes(lambda f: parquet.write_table(CONSTANT_TABLE, f))),
        ("a.parquet", lambda: encode_delta_parquet(pa.table({"id": ["x" * 1000] * 2000}))),
        ("a.xlsx", lambda: build_workbook(a=[[f"{n}" + "x" * 30_000] for n in range(70)])),
    ],
)
def test_max_expanded_bytes_limits_compressed_files(name, build_file):
    data = build_file()
    assert len(data) < 100_000
    with pytest.raises(LimitExceededError, match="max_expanded_bytes"):
        read_file(data, name, Limits(max_expanded_bytes=1_000_000))


def test_highly_compressed_gzip_is_read_completely():
    assert read_file(gzip.compress(b"a\n" + b"1234567\n" * 200_000), "a.csv.gz").n_rows == 200_000


def test_sheet_with_distant_cell_exceeds_limit():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["Z1000000"] = 1
    with pytest.raises(LimitExceededError, match="isolated cells"):
        read_file(write_to_bytes(book.save), "a.xlsx")


def test_sheet_with_title_blank_rows_and_totals_is_read():
    rows = [
        [],
        [None, "Weights"],
        [None, "kind", "a", "b"],
        [None, "fox", 1.234, "1,5"],
        [],
        [None, "owl", "#N/A", 2],
        [None, "elk", 0.1 + 0.2, " 3 "],
        [None, "Total", 1.534, 6.5],
    ]
    for options in {}, {"skip_rows": 2}:
        training_set = read_training_set(build_workbook(data=rows), "a.xlsx", **options)
        np.testing.assert_allclose(
            training_set.matrix, [[1.234, 1.5], [nan, 2], [0.3, 3]], rtol=1e-15
        )
        assert [warning.code for warning in training_set.warnings] == ["totals_row_skipped"]


@pytest.mark.parametrize("cell", ["oops", True, date(2024, 1, 31)])
def test_non_numeric_sheet_cell_is_rejected(cell):
    with pytest.raises(InvalidInputError, match="Row 2, column 'a'"):
        read_training_set(build_workbook(data=[["a"], [1], [cell], [3]]), "a.xlsx")


def test_sheet_error_is_missing():
    workbook = build_workbook(data=[["a"], [1], ["#DIV/0!"], [3]])
    np.testing.assert_array_equal(read_training_set(workbook, "a.xlsx").matrix, [[1], [nan], [3]])


def test_numbers_stored_as_text_above_numbers_are_names():
    assert read_file(build_workbook(data=[["7", "3"], [1, 9], [8, 2]]), "a.xlsx").names == [
        "7",
        "3",
    ]


def test_sheet_is_selected_by_default_or_by_name():
    first, second = [["a", "b"], [1, 2], [3, 4]], [["c", "d"], [5, 6], [7, 8]]
    data = build_workbook(Notes=[["Version", 2]], First=first, Second=second)
    table = read_file(data, "a.xlsx")
    assert table.names == ["a", "b"]
    assert "'Second'" in table.warnings[0].message
    assert read_file(data, "a.xlsx", sheet="second").names == ["c", "d"]
    with pytest.raises(InvalidInputError, match="Did you mean 'Second'"):
        read_file(data, "a.xlsx", sheet="Secnd")


def test_spss_codes_are_missing_in_the_file_and_in_new_rows(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"q1": [1, 9, 2], "q2": [98, 1, 9]}),
        tmp_path / "a.sav",
        missing_ranges={"q1": [9], "q2": [{"lo": 97, "hi": 99}]},
        variable_value_labels={"q1": {1: "yes", 2: "no"}},
    )
    training_set = read_training_set((tmp_path / "a.sav").read_bytes(), "a.sav")
    assert_matrix_equal(training_set.matrix, [[1, 0, nan], [nan, nan, 1], [0, 1, 9]])
    assert_matrix_equal(
        training_set.schema.encode(read_file("q1,q2\n9,9\n1,99\n"), Limits()).matrix,
        [[nan, nan, 9], [1, 0, nan]],
    )


def test_stata_extended_missing_values(tmp_path):
    frame = pd.DataFrame({"q": [1.0, "a", 2.0]})
    pyreadstat.write_dta(frame, tmp_path / "a.dta", missing_user_values={"q": ["a"]})
    assert_matrix_equal(
        read_training_set((tmp_path / "a.dta").read_bytes(), "a.dta").matrix, [[1], [nan], [2]]
    )


@pytest.mark.parametrize(
    ("name", "write", "display_format"),
    [("a.dta", pyreadstat.write_dta, "%tm"), ("a.sav", pyreadstat.write_sav, "QYR8")],
)
def test_date_is_ignored_for_any_display_format(tmp_path, name, write, display_format):
    frame = pd.DataFrame({"a": [1.0, 2.0], "when": [768.0, 769.0]})
    write(frame, tmp_path / name, variable_format={"when": display_format})
    assert read_training_set((tmp_path / name).read_bytes(), name).ignored_columns == ["when"]
