"""An error in a later block names the file's row, and repeats the caller's text unchanged."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from methods.pipeline.fitting import fit_model
from methods.preprocessing import sampling
from methods.preprocessing.cells import extract_numeric_matrix
from methods.preprocessing.source import sum_over_chunks
from methods.preprocessing.table import Table
from schemas.errors import CellError, InvalidInputError
from schemas.limits import Limits
from schemas.requests import FitOptions
from service.datasets import parquet
from service.datasets.source import FileSource

ROW_COUNT, INVALID_ROW = 3000, 2500
POSITION_LIKE_TEXTS = ["row 7", "it's Row 1,000", "{row} {0} }"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Blocks have 1,000 rows and chunks have 200, so both offsets apply to INVALID_ROW."""
    monkeypatch.setattr(parquet, "BLOCK_BYTES", 1000 * 24)
    monkeypatch.setattr(sampling, "MAX_SAMPLE_CELLS", 2000)
    monkeypatch.setattr(sampling, "CHUNK_CELLS", 1)
    monkeypatch.setattr(sampling, "MIN_CHUNK_ROWS", 200)


def capture_fit_error(path, column, valid_cells, invalid_cell):
    cells = [*valid_cells[:INVALID_ROW], invalid_cell, *valid_cells[INVALID_ROW + 1 :]]
    pq.write_table(pa.table({"a": generate_numbers(1), column: cells}), path, row_group_size=1000)
    options = FitOptions(method="pca", features=["a", column])
    with pytest.raises(CellError) as caught:
        fit_model(FileSource.open(str(path.parent)), options, Limits())
    return caught.value


def generate_numbers(seed=0):
    return np.random.default_rng(seed).normal(size=ROW_COUNT).tolist()


@pytest.mark.parametrize("column", POSITION_LIKE_TEXTS)
def test_a_column_name_is_not_renumbered(tmp_path, column):
    error = capture_fit_error(tmp_path / "x.parquet", column, generate_numbers(), np.inf)
    assert (error.file, error.row, error.column) == ("x.parquet", INVALID_ROW, column)
    option = f'["{column}"]' if "," in column or column.startswith("{") else column
    assert str(error) == (
        f"In 'x.parquet': Row 2,501, column {column!r} is infinite or beyond 1e+100. Correct it, "
        f"or send null for a missing value. Or else leave the column out with exclude={option}."
    )


@pytest.mark.parametrize("text", POSITION_LIKE_TEXTS)
def test_a_cell_and_a_file_name_are_not_renumbered(tmp_path, text):
    file_name = f"{text}.csv"
    lines = [f"{number:.3f};1.5" for number in generate_numbers()]
    lines[INVALID_ROW] = f"0.5;{text}"
    (tmp_path / file_name).write_text("\n".join(["a;b", *lines]))
    with pytest.raises(CellError) as caught:
        fit_model(FileSource.open(str(tmp_path)), FitOptions(method="pca"), Limits())
    code = f'["{text}"]' if "," in text else repr(text)  # A flat list would split at the comma.
    assert str(caught.value) == (
        f"In {file_name!r}: Row 2,501, column 'b': {text!r} is not a number. Correct it. "
        f"Or else list {code} in 'missing_values', or leave the column out with exclude=b."
    )


def test_one_error_lists_the_words_of_all_files_and_skips_a_text_column(tmp_path):
    for file_name, word, ticket_count in [("1.csv", "lost", 1), ("2.csv", "spilt", 30)]:
        rows = [[f"{number:.3f}", "1.5", "700"] for number in generate_numbers()[:50]]
        rows[20][1] = word
        for row in rows[5 : 5 + ticket_count]:
            row[2] = "PC 17"
        (tmp_path / file_name).write_text("\n".join(["a,b,ticket", *map(",".join, rows)]))
    with pytest.raises(CellError) as caught:
        fit_model(FileSource.open(str(tmp_path)), FitOptions(method="pca"), Limits())
    assert str(caught.value) == (
        "In '1.csv': Row 21, column 'b': 'lost' is not a number, nor is 'spilt' (column 'b'). "
        'Correct it. Or else list ["lost", "spilt"] in \'missing_values\', '
        "or leave the column out with exclude=b."
    )


def test_an_error_found_in_decoding_has_the_file_row(tmp_path):
    vectors = [[number, 1.0] for number in generate_numbers()]
    error = capture_fit_error(tmp_path / "x.parquet", "row 7", vectors, [1.0])
    assert str(error).startswith(
        "In 'x.parquet': Column 'row 7', row 2,501: the list has 1 values, but the first has 2."
    )


def test_an_error_without_a_row_is_not_renumbered():
    def reject_second_chunk(chunk):
        if chunk.numbers[0, 0] > 0:
            raise InvalidInputError("Column 'row 7' is constant.")

    with pytest.raises(InvalidInputError, match=r"^Column 'row 7' is constant\.$"):
        sum_over_chunks(reject_second_chunk, 10, Table(np.arange(20.0)[:, None]))


def test_pickling_keeps_the_type_the_attributes_and_the_message():
    with pytest.raises(CellError) as caught:
        extract_numeric_matrix(Table(np.array([[1.0], [np.inf]]), ["row 7"]), [0])
    error = caught.value.add_remedies("drop it")
    error.file, error.scopes = "x.csv", ("group 'a'",)
    restored = pickle.loads(pickle.dumps(error))
    assert (type(restored), vars(restored)) == (type(error), vars(error))
    assert str(restored).startswith("In 'x.csv': In group 'a': Row 2, column 'row 7' is infinite")
    assert str(restored).endswith(" Or else drop it.")
