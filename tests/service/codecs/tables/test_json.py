import json
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from schemas.errors import DecodeError, InvalidInputError, LatentiaError, LimitExceededError
from schemas.limits import Limits
from service.codecs.json_body import parse_members_fast, parse_members_general
from service.codecs.tables.json_data import read_data
from tests.support.data import ROOT
from tests.support.tables import assert_matrix_equal, read_file, read_json, select_features

nan = np.nan
NUMBERS = st.one_of(
    st.integers(-9, 9).map(str),
    st.floats(-1e15, 1e15).map(repr),
    st.integers(0, 10**25).map("1.{}e-3".format),
    st.just("null"),
)
TEXTS = st.sampled_from(["", "NA", "null", "1", "12:30", '"a":"b"', '},{"b":', "é\\", None]).map(
    json.dumps
)
INVALID_CELLS = st.sampled_from(
    [
        *("true", "false", "null", '"1.5"', '"["', '"ab"', "{}", '{"a":1,"b":2}', "[]", "[1]"),
        *(
            "[1,2]",
            "NaN",
            "9e99",
            "-null",
            "Infinity",
            "1e999",
            "01",
            "1.",
            "",
            "[" * 300 + "1" + "]" * 300,
        ),
        *(str(2**53 + 1), str(-(2**63) - 1), str(2**64), "9" * 400),
    ]
)
OTHER_MEMBERS = st.sampled_from(
    [
        *("", '"columns":["a [g]","b"],', r'"name":"\u005b",', '"data":[[7]],'),
        *('"params":{"a":[[1.5],null]},', '"x":' + "[" * 300 + "]" * 300 + ","),
    ]
)


@st.composite
def generate_row_bodies(draw):
    width = draw(st.integers(1, 3))
    rows = draw(st.lists(st.lists(NUMBERS, min_size=width, max_size=width), min_size=1, max_size=4))
    mutation = draw(st.sampled_from(["none", "cell", "moved", "row"]))
    row = draw(st.sampled_from(rows))
    if mutation == "cell":
        row[-1] = draw(INVALID_CELLS)
    if mutation == "moved":
        rows[-1].append(row.pop())
    texts = [f"[{','.join(row)}]" for row in rows] + (
        [draw(INVALID_CELLS)] if mutation == "row" else []
    )
    return f'{{{draw(OTHER_MEMBERS)}"data":[{",".join(texts)}]}}'.encode()


@settings(max_examples=300)
@given(generate_row_bodies())
@example(b'{"data":[[1,2],[3],[4,5,6]]}')
@example(b'{"data":[[1,2],[3,[4]]]}')
@example(rb'{"name":"\u005b","data":[[1,2],[3,[4]]]}')
def test_fast_path_matches_general_parser_for_rows(body):
    """Any other body falls back to the general parser, so both accept the same bodies."""
    if (fast := parse_members_fast(body)) is not None:
        general = parse_members_general(body)
        table = read_data(general.pop("data"), Limits())
        assert_matrix_equal(fast.pop("data"), table.numbers)
        assert fast == general
        assert not table.text_columns
        assert not any(column.read_labels for column in table.metadata.values())


@settings(max_examples=150)
@given(generate_row_bodies())
def test_only_rectangular_scalar_rows_are_accepted(body):
    try:
        rows = json.loads(body)["data"]
        valid = all(type(row) is list and len(row) == len(rows[0]) for row in rows)
        valid = valid and not any(isinstance(cell, list | dict) for row in rows for cell in row)
    except ValueError:
        valid = False
    try:
        table = read_data(parse_members_general(body)["data"], Limits())
    except LatentiaError:
        assert not valid or b'"x"' in body
    else:
        nested = (
            any(column.parse_error for column in table.metadata.values()) or table.vector_columns
        )
        assert (
            valid or nested or np.isnan(table.numbers[0, -1])
        )  # A triangular matrix has short rows.


@st.composite
def generate_record_bodies(draw):
    names = draw(st.lists(st.sampled_from(["a", "b", "é [g]", "{,}", ""]), min_size=1, max_size=3))
    member_strategies = [
        draw(st.sampled_from([NUMBERS, NUMBERS, TEXTS])).map(f'"{n}":'.__add__) for n in names
    ]
    record = st.tuples(*member_strategies)
    records = [f"{{{','.join(cells)}}}" for cells in draw(st.lists(record, min_size=2, max_size=4))]
    text = f'{{{draw(OTHER_MEMBERS)}"data":[{",".join(records)}]}}'
    for _ in range(draw(st.integers(0, 2))):
        offset, mutation = (
            draw(st.integers(0, len(text))),
            draw(INVALID_CELLS | st.sampled_from(',:{}[]" b')),
        )
        text = text[:offset] + mutation + text[offset + draw(st.integers(0, 2)) :]
    return text.encode()


@settings(max_examples=400)
@given(generate_record_bodies(), st.sampled_from([1, 2**18]))
@example(b'[{"a":1,"b":2},{"b":3,"a":4}]', 2**18)
@example(b'[{"a":1,"b":2},{"a":3,5,"b":4}]', 2**18)
@example(b'[{"a":1,"b":2},{"a":[3],"b":4}]', 2**18)
@example(b'[{"a":1,"b":2},{"a":3},"b":{"a":5,"b":6}]', 2**18)
@example(b'{"params":{"data":[{"a":1},{"a":2}]},"data":null}', 2**18)
def test_fast_path_matches_general_parser_for_records(body, chunk_bytes):
    with patch("service.codecs.json_numbers.CHUNK_BYTES", chunk_bytes):
        fast = parse_members_fast(body)
    if fast is not None:
        general = parse_members_general(body)
        table, expected = (read_data(members.pop("data"), Limits()) for members in (fast, general))
        assert_matrix_equal(table.numbers, expected.numbers)
        assert (fast, table.names) == (general, expected.names)
        assert [table.get_text_mask(i).tolist() for i in range(table.n_columns)] == [
            expected.get_text_mask(i).tolist() for i in range(expected.n_columns)
        ]
        for index in range(len(table.names or ())):  # A mutation may have produced rows.
            assert table.get_labels(index) == expected.get_labels(index)
            assert repr(table.read_original_cells(index)) == repr(
                expected.read_original_cells(index)
            )


@pytest.mark.parametrize("style", [{}, {"indent": 1}, {"separators": (",", ":")}])
@pytest.mark.parametrize("orient", ["records", "split"])
def test_fast_path_parses_multiple_chunks(style, orient):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9000, 3)), None, ["é [g]", "b", "c"])
    data = frame.to_dict(orient)
    members = (data if orient == "split" else {"data": data}) | {"keep": ["b"]}
    result = parse_members_fast(json.dumps(members, **style).encode())
    assert_matrix_equal(read_data(result["data"], Limits()).numbers, frame.to_numpy())
    assert result["keep"] == ["b"]


def test_fast_path_parses_records_with_text_and_null():
    records = [{"id": f"r{n}", "a": n or None, "at": "12:30:00", "b": n / 2} for n in range(3)]
    table = read_data(parse_members_fast(json.dumps(records).encode())["data"], Limits())
    assert_matrix_equal(table.numbers[:, [1, 3]], [[nan, 0], [1, 0.5], [2, 1]])
    assert (table.get_labels(0), table.get_labels(2)) == (["r0", "r1", "r2"], ["12:30:00"] * 3)


def test_fast_path_parses_indented_rows():
    rows = np.random.default_rng(0).normal(size=(50, 2))
    body = json.dumps({"columns": ["é [g]", "b"], "data": rows.tolist()}, indent=1).encode()
    assert_matrix_equal(parse_members_fast(memoryview(body))["data"], rows)


@pytest.mark.parametrize("rows_before", [2, 1000])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("[1, true]", "column 'x1': 'true' is not a number"),
        ('[1, "1.5"]', "column 'x1': '1.5' is not a number.*without quotes"),
        ("[1, Infinity]", "column 'x1' is infinite"),
        (f"[1, {'9' * 400}]", "column 'x1' is infinite"),
        ("[1]", "has 1 values, but row 1 has 2"),
        ("3", "is not a list"),
    ],
)
def test_error_names_invalid_row(rows_before, row, message):
    body = f'{{"data": [{"[1.5, 2], " * rows_before}{row}]}}'.encode()
    with pytest.raises(InvalidInputError, match=f"Row {rows_before + 1:,},? {message}"):
        select_features(read_json(body))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, "'data' is required"),
        ({"data": []}, "no rows"),
        ({"data": [[], []]}, "no numeric column"),
        ({"data": [{}, {}]}, "no numeric column"),
        ({"data": {"a": [1, 2]}}, "orient"),
        ({"data": [[1], [1, 2], [1, 2, 3]]}, "Row 2 has 2 values"),
        ({"data": [[1, 2]], "columns": ["a"]}, "'columns' has 1 names"),
        ({"data": [[1, 2]], "columns": []}, "'columns' has 0 names"),
        ({"data": [{"a": 1, "b": 2}], "columns": ["a"]}, "use 'features'"),
        ({"data": [[1, 2]], "index": [1, 2]}, "2 labels for 1 rows"),
        ({"data": [[1, 2]], "skip_rows": 1}, "'skip_rows' does not apply"),
        ({"data": [{"a": n, "b": f"{n}.5"} for n in range(9)]}, "'b' holds numbers as text"),
    ],
)
def test_invalid_members_are_rejected(members, message):
    with pytest.raises(InvalidInputError, match=message):
        select_features(read_json(members))


def test_repeated_names_in_columns_are_numbered():
    assert read_json({"data": [[1, 2]], "columns": ["a", "a "]}).names == ["a", "a.1"]


def test_list_in_numeric_column_is_rejected():
    with pytest.raises(InvalidInputError, match="'b', row 2 holds a list"):
        select_features(read_json([{"a": 1, "b": 2}, {"a": 2, "b": [2]}, {"a": 3, "b": 1}]))


def test_nan_null_and_na_token_are_missing_values():
    table = read_json(b'\xef\xbb\xbf{"data": [[NaN, null, "NA", 1], [1, 2, 3, 4]]}')
    assert_matrix_equal(select_features(table).matrix, [[nan, nan, nan, 1], [1, 2, 3, 4]])


def test_records_are_matched_by_key():
    result = select_features(read_json([{"a": 1, "b": 2}, {"b": 4, "a": 3}, {"a": 5, "c": 6}]))
    assert_matrix_equal(result.matrix, [[1, 2, nan], [3, 4, nan], [5, nan, 6]])


@pytest.mark.parametrize("n_rows", [2, 1000])
def test_large_ids_stay_exact(n_rows):
    ids = [2**63 - 1 - row for row in range(n_rows)]
    table = read_json({"columns": ["id", "a"], "data": [[label, 1.5] for label in ids]})
    assert select_features(table).row_labels == ids


def test_lower_triangular_rows_are_padded():
    assert_matrix_equal(
        read_json([[0], [1, 0], [2, 3, 0]]).numbers, [[0, nan, nan], [1, 0, nan], [2, 3, 0]]
    )


@pytest.mark.parametrize("names", [["a", "b"], [0, 1]])
def test_pandas_split_is_read_from_body_member_and_file(names):
    text = pd.DataFrame([[1.5, 2], [3, nan]], ["p", "q"], names).to_json(orient="split")
    nested = f'{{"data": {text}}}'.encode()
    for table in read_json(text.encode()), read_json(nested), read_file(text, "a.json"):
        assert_matrix_equal(table.numbers, [[1.5, 2], [3, nan]])
        assert (table.names, table.index) == (list(map(str, names)), ["p", "q"])


def test_json_lines_are_read_and_errors_name_the_line():
    assert_matrix_equal(
        read_file('{"a": 1, "b": 2}\r\n\n{"b": 4, "a": 3}\n', "a.jsonl").numbers, [[1, 2], [3, 4]]
    )
    with pytest.raises(DecodeError, match="Line 2 is not valid JSON"):
        read_file('{"a": 1}\n{"a": \n', "a.jsonl")


def test_disjoint_records_exceed_max_cells_before_expansion():
    with pytest.raises(LimitExceededError, match="10,000 cells"):
        read_json([{str(n): n} for n in range(100)], Limits(max_cells=1000))


def test_json_loads_no_table_library():
    script = (
        "import sys, service.codecs.json_body, service.codecs.tables;"
        "assert not {'pyarrow', 'polars', 'python_calamine', 'pyreadstat'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.parametrize("chunk_bytes", [1, 2**18])
def test_fast_path_parses_records_in_any_key_order_with_many_text_columns(chunk_bytes):
    record = {"n": 7, "a": "p", "b": "q", "c": "}", "é": "s", "flag": True, "x": 1.0}
    body = json.dumps([record, dict(reversed(record.items())) | {"n": 8, "a": None}]).encode()
    with patch("service.codecs.json_numbers.CHUNK_BYTES", chunk_bytes):
        table = read_data(parse_members_fast(body)["data"], Limits())
    assert table.names == list(record)
    assert_matrix_equal(table.numbers[:, [0, 6]], [[7, 1], [8, 1]])
    assert (table.get_labels(1), table.get_labels(5)) == (["p", None], ["true", "true"])
    assert repr([table.read_original_cells(index) for index in (0, 6)]) == "[[7, 8], [1.0, 1.0]]"
