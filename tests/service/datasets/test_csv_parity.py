"""A CSV file gives the same rows and the same model as an upload and as a streamed source."""

import gzip

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from methods.pipeline.fitting import fit_model
from methods.preprocessing import sampling
from schemas.errors import DecodeError, InvalidInputError
from schemas.limits import Limits
from schemas.requests import FitOptions
from schemas.tables import TableOptions
from service.datasets import delimited
from service.datasets.listing import list_source
from service.datasets.metadata import SourceMetadata, read_metadata
from service.datasets.source import FileSource
from tests.service.codecs.tables.test_csv import DIALECT_VARIANTS
from tests.service.codecs.tables.test_layouts import SHEET_LAYOUTS, TEXT_LAYOUTS
from tests.support.api import assert_status, get_warning_codes
from tests.support.data import ROOT
from tests.support.datasets import register_source
from tests.support.tables import read_file

CASES = {
    path.name: path.read_bytes()
    for path in sorted((ROOT / "tests" / "cases").iterdir())
    if path.suffix in (".csv", ".tsv", ".txt", ".data")
}
CASE_OPTIONS = {
    "response_row.csv": {
        "preprocess": {"levels": ["never", "rarely", "sometimes", "often", "always"]}
    }
}
EXPECTED_ERRORS = {
    "age_bands.csv": "Row 6, column 'age': '22-23'",
    "percent_one_bare.csv": "Row 31, column 'share'",
    "row_number_alone.csv": "no numeric column.*levels",
}
SMALL_FILES = (
    CASES
    | DIALECT_VARIANTS
    | {name: text for name, (text, _) in (SHEET_LAYOUTS | TEXT_LAYOUTS).items()}
)

X = np.random.default_rng(0).normal(5, 1, size=(1500, 3)).cumsum(axis=1).round(2)
HEADER = "city,größe,b,c\n"
BODY = "".join(f"Köln,{a},{b},{c}\n" for a, b, c in X)
CLEAN = HEADER + BODY
SUMS = ",".join(map(str, X.sum(axis=0).round(2))) + "\n"
DIRTY = f"Sizes, by city\n\n{CLEAN}Total,{SUMS}\nSource: a survey\n"
LARGE_FILES = {
    "title, totals and footnote": (DIRTY, {}),
    "second table": (f"{DIRTY}\nBy year\nyear,mean\n" + "2020,1.5\n" * 2000, {}),
    "short first table": (f"x,y\n1,2\n3,4\n\n{CLEAN}", {}),
    "second table and CR": (f"{CLEAN}\nx,y\n1,2\n".replace("\n", "\r"), {}),
    "repeated headers": (CLEAN.replace("11\n", f"11\n{HEADER}"), {}),
    "unlabelled totals": (f"{CLEAN},{SUMS},,,\n", {}),
    "blank rows": (CLEAN.replace("1\n", "1\n,,,\n\n") + ",,,\n" * 2000, {}),
    "semicolons and decimal commas": (DIRTY.replace(",", ";").replace(".", ","), {}),
    "spaces": (CLEAN.replace(",", "  "), {}),
    "trailing delimiters": (CLEAN.replace("\n", ",\n"), {}),
    "ragged trailing delimiters": (CLEAN.replace("1\n", "1,\n"), {}),
    "group header": ("Site,Sizes,,\n,größe,b,c\n" + BODY, {}),
    "units": (HEADER + ",cm,kg,s\n" + BODY, {"header_rows": 2}),
    "no header": ("".join(f"{a},{b},{c},\n" for a, b, c in X) + ",,,\n", {}),
    "line breaks in cells": (CLEAN.replace("Köln", '"K\n\n""ö"",\nln"'), {}),
    "literal quotes and line breaks": (
        CLEAN.replace("1\nKöln", '1\n5" disk').replace("Köln", '"K\nln"'),
        {},
    ),
    "quoted rows": ("".join(f'"{line}"\n' for line in CLEAN.splitlines()), {}),
    "CR": (DIRTY.replace("\n", "\r"), {}),
    "CRLF": (DIRTY.replace("\n", "\r\n"), {}),
    "UTF-8 with a byte-order mark": (CLEAN.encode("utf-8-sig"), {}),
    "UTF-16": (DIRTY.encode("utf-16"), {}),
    "cp1252": (DIRTY.encode("cp1252"), {"encoding": "cp1252"}),
    "gzip": (gzip.compress(DIRTY.encode()), {}),
}


def open_source(directory, *contents, **options):
    """Write one file per item of `contents`. The metadata passes through JSON, as in the store."""
    for index, content in enumerate(contents):
        data = content.encode() if isinstance(content, str) else content
        suffix = ".gz" if data.startswith(b"\x1f\x8b") else ""
        (directory / f"{index}.csv{suffix}").write_bytes(data)
    listing = list_source(str(directory), ["/"])
    options = TableOptions(**options)
    stored = read_metadata(listing, options, Limits()).model_dump_json()
    return FileSource(SourceMetadata.model_validate_json(stored), options, Limits())


def fit_pca(rows, **options):
    return fit_model(rows, FitOptions(method="pca", **options), Limits()).document


def assert_same_model(actual, expected):
    assert (actual.features, actual.n_samples) == (expected.features, expected.n_samples)
    assert_allclose(actual.summary["scree"], expected.summary["scree"], atol=1e-10)
    assert {warning.code for warning in actual.warnings} == {
        warning.code for warning in expected.warnings
    }


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARS", 4000)
    monkeypatch.setattr(sampling, "MAX_SAMPLE_CELLS", 3000)


@pytest.mark.parametrize("name", SMALL_FILES)
def test_small_file_has_the_same_table_and_model(tmp_path, name):
    upload, source = read_file(SMALL_FILES[name]), open_source(tmp_path, SMALL_FILES[name])
    table = source.read_table()
    assert table.names == upload.names_or_positions
    assert_array_equal(table.numbers, upload.numbers)
    if name in EXPECTED_ERRORS:
        for rows in (table, upload):
            with pytest.raises(InvalidInputError, match=EXPECTED_ERRORS[name]):
                fit_pca(rows)
    else:
        options = CASE_OPTIONS.get(name, {})
        assert_same_model(fit_pca(table, **options), fit_pca(upload, **options))


@pytest.mark.parametrize("name", LARGE_FILES)
def test_file_of_many_blocks_has_the_same_model(tmp_path, small_blocks, name):
    content, options = LARGE_FILES[name]
    source = open_source(tmp_path, content, **options)
    blocks = list(source.map(lambda block: block.numbers[:, -3:]))
    assert len(blocks) > 3
    assert_array_equal(np.vstack(blocks), X)
    document = fit_pca(source)
    assert_same_model(document, fit_pca(read_file(content, **options)))
    eigenvalues = np.linalg.eigvalsh(np.corrcoef(X.T))[::-1]
    assert_allclose(document.summary["scree"], eigenvalues / 3, rtol=1e-9)


def test_registered_files_skip_their_titles_and_totals(lake_api, directory):
    for name in ("1.csv", "2.csv"):
        (directory / name).write_text(DIRTY)
    dataset = register_source(lake_api, directory)
    assert (dataset["n_rows"], get_warning_codes(dataset)) == (3000, ["totals_row_skipped"])
    assert dataset["warnings"][0]["message"].startswith("In '1.csv': Row 1,501 ")
    model = assert_status(lake_api.post("/fit?method=pca", json={"dataset": dataset["id"]}), 201)
    assert model["n_samples"] == 3000
    assert "totals_row_skipped" in get_warning_codes(model)


@pytest.mark.parametrize("row_count", range(170, 200, 2))
def test_second_table_near_a_block_boundary_has_the_same_warning(tmp_path, small_blocks, row_count):
    first_table = "".join(CLEAN.splitlines(keepends=True)[: row_count + 1])
    content = f"Sizes\n{first_table}\nSource: a survey\n\nBy year\nx,y\n" + "1,2.5\n" * 2000
    table = open_source(tmp_path, content).read_table()
    assert_array_equal(table.numbers[:, 1:], X[:row_count])
    assert table.warnings[0].message == f"In '0.csv': {read_file(content).warnings[0].message}"


def test_ragged_row_in_a_later_block_reports_its_file_row_and_line(tmp_path, small_blocks):
    with pytest.raises(InvalidInputError, match=r"In '0.csv': Row 1,501 \(line 1,502\) has 2 c"):
        open_source(tmp_path, CLEAN + "Oslo,1\n" + BODY)


def test_unclosed_quote_is_rejected_before_the_end_of_the_file(tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_RECORD_BYTES", 10_000)
    with pytest.raises(DecodeError, match="longer than 10,000 bytes, or opens a quote"):
        open_source(tmp_path, CLEAN + '"' + BODY)


def test_invalid_byte_in_a_later_block_requires_the_encoding_option(tmp_path, small_blocks):
    with pytest.raises(DecodeError, match="Set 'encoding'"):
        open_source(tmp_path, CLEAN.encode() + BODY.encode("cp1252"))


def test_files_with_different_decimal_marks_are_rejected(tmp_path):
    with pytest.raises(InvalidInputError, match=r"'1\.csv' has decimal commas, and '0\.csv'"):
        open_source(tmp_path, "a;b\n1.5;1.234\n", "a;b\n1,5;1.234\n")


def test_column_that_is_empty_in_one_headerless_file_is_retained(tmp_path):
    source = open_source(tmp_path, "1.5,7.5,\n2.5,0.5,\n", "4.5,1.5,3.5\n")
    assert_array_equal(source.read_table().numbers[:, 2], [np.nan, np.nan, 3.5])
