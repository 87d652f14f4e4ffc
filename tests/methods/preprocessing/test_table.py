"""Row selection and per-column metadata of `Table`."""

import numpy as np
import pytest

from tests.support.tables import assert_matrix_equal, read_file, read_json


@pytest.mark.parametrize("rows", [slice(1, 3), np.array([1, 2])])
def test_select_rows_selects_metadata(rows):
    records = [
        {"number": 1, "mixed": "x", "text": "a", "vector": [1, 2]},
        {"number": 2, "mixed": 5, "text": "b", "vector": [3, 4]},
        {"number": 3, "mixed": 6, "text": "c", "vector": [5, 6]},
    ]
    table = read_json({"data": records, "index": ["p", "q", "r"]})
    selected = table.select_rows(rows)
    assert_matrix_equal(selected.numbers[:, :2], [[2, 5], [3, 6]])
    assert_matrix_equal(selected.vector_columns[3], [[3, 4], [5, 6]])
    assert (selected.get_labels(2), selected.index) == (["b", "c"], ["q", "r"])
    assert (table.text_columns, selected.text_columns) == ([1, 2], [2])


def test_select_rows_keeps_exact_csv_text():
    table = read_file("code\n250.10\nV10\n007\n").cache_cells()
    assert table.select_rows(np.array([0, 2])).read_text_cells(0) == ["250.10", "007"]


def test_numeric_columns_have_no_metadata():
    assert list(read_file("a,kind,b\n1.5,x,2.5\n2.5,y,3.5\n").metadata) == [1]
