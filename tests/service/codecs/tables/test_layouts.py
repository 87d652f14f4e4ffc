"""Files laid out as statistical offices, survey tools and instruments write them."""

import csv
import io

import numpy as np
import openpyxl
import pytest

from schemas.errors import InvalidInputError
from schemas.limits import Limits
from tests.support.data import ROOT
from tests.support.tables import assert_matrix_equal, read_file, read_training_set

nan = np.nan
YEARS = ["2018", "2019", "2020"]
WAVENUMBERS = ["14706", "5992", "3764", "2743", "2158", "1778", "1513", "1316"]
RATINGS = [f"Rate the {what} {how}" for what in ("shop", "site") for how in ("Price", "Speed")]


def read_case(name):
    return read_file((ROOT / "tests" / "cases" / name).read_bytes(), name)


def encode_workbook(text):
    workbook = openpyxl.Workbook()
    for row in csv.reader(io.StringIO(text)):
        workbook.active.append([float(c) if c.replace(".", "", 1).isdigit() else c for c in row])
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def select_columns(table, names):
    indices = [table.names_or_positions.index(name) for name in names]
    assert not set(table.text_columns) & set(indices)
    return table.numbers[:, indices]


@pytest.mark.parametrize(
    ("name", "names", "n_rows", "variance_ratio"),
    [
        ("eurostat_split.tsv", YEARS, 4, 0.992),
        ("spectra_two_headers.csv", WAVENUMBERS, 6, 0.919),
        ("qualtrics_german.csv", ["Q1", "Q2"], 6, 0.831),
        ("surveymonkey.csv", RATINGS, 5, 0.760),
        ("double_tab.txt", ["x0", "x1", "x2"], 4, 0.816),
        ("comment_commas.csv", ["a", "b", "c"], 4, 0.784),
    ],
)
def test_first_explained_variance_ratio_equals_that_of_the_clean_table(
    name, names, n_rows, variance_ratio
):
    matrix = select_columns(read_case(name), names)
    assert len(matrix) == n_rows
    assert np.linalg.eigvalsh(np.corrcoef(matrix.T))[-1] / len(names) == pytest.approx(
        variance_ratio, abs=5e-4
    )


@pytest.mark.parametrize(
    ("name", "names", "n_rows", "first_rows"),
    [
        ("worldbank.csv", YEARS, 4, [[71.2, 71.5, 70.9]]),
        ("percent.csv", ["churn", "sales"], 6, [[41, 61], [33, 120]]),
        ("eurostat_flags.tsv", YEARS, 5, [[57.8, 58.1, nan], [69.5, 70.2, 71]]),
        (
            "merged_header.xlsx",
            ["Spring pH", "Spring Temp", "Autumn pH", "Autumn Temp"],
            8,
            [[6.5, 6.1, 7.4, 6.4]],
        ),
    ],
)
def test_case_file_has_the_expected_cells(name, names, n_rows, first_rows):
    matrix = select_columns(read_case(name), names)
    assert len(matrix) == n_rows
    assert_matrix_equal(matrix[: len(first_rows)], first_rows)


NUMBERS = [[1.5, 20], [3, 5], [4.25, 9], [2, 7]]


def format_rows(template):
    return "".join(template.format(a=a, b=b, n=n) + "\n" for n, (a, b) in enumerate(NUMBERS, 101))


SHEET_LAYOUTS = {
    "a preamble and years": (
        '"Data Source","Indicators",\n\n"Last Updated Date","2024-06-28",\n\n'
        '"Country Name","Country Code","1960","1961","1962","1963",\n'
        + format_rows('"Land {n}","L{n}","","{a}","{b}","",'),
        ["1961", "1962"],
    ),
    "years with missing values, and footnotes": (
        "Dataset:,Prices,,\nLast updated:,12/03/2024,,\n\nTIME,2010,2015,2020\n"
        + format_rows("Land {n},{a},{b},:")
        + ",,,\nSpecial value,,,\n:,not available,,\n",
        ["2010", "2015"],
    ),
    "questions without spaces, below the names": (
        "StartDate,Progress,Q1,Q2\n開始日,進捗,満足度,価格\n"
        + format_rows("2024-03-01 10:00:00,100,{a},{b}"),
        ["Q1", "Q2"],
    ),
    "questions with no dates": (
        "V1,Q1,Q2,Q3\nResponseID,How big?,How old?,How far?\n" + format_rows("R_{n},{a},{b},1"),
        ["Q1", "Q2"],
    ),
    "groups over worded answers": (
        "Respondent ID,Start Date,Rate us,,Age,Children\n,,Price,Speed,Response,Response\n"
        + format_rows("{n},03/01/2024 10:00:00 AM,Good,Bad,{a},{b}"),
        ["Age", "Children"],
    ),
    "kinds of answer below the questions": (
        "Respondent ID,Happy?,Again?,a,b\n,Response,Response,,\n"
        + format_rows("{n},Yes,No,{a},{b}"),
        ["a", "b"],
    ),
    "one group": ("Site,Spring,\n,a,b\n" + format_rows("s{n},{a},{b}"), ["a", "b"]),
    "form responses": (
        'Timestamp,"Why, if so?",a,b\n'
        + format_rows("2024/03/01 9:00:00 AM GMT+1,5 - Agree,{a},{b}"),
        ["a", "b"],
    ),
    "percentages": ("a,b\n" + format_rows("{a}%,{b} %"), ["a", "b"]),
    "percentages as names": ("25%,75%\n" + format_rows("{a},{b}"), ["25%", "75%"]),
}
COMMENTS = '# Measured at the "summit, 3 400 m\n#\n#  1974 5 to 2024 1\n' * 40
TEXT_LAYOUTS = {
    "long comments": (COMMENTS + "\na,b\n" + format_rows("{a},{b}"), ["a", "b"]),
    "comments and no header": (
        COMMENTS + format_rows("  {a}   {b}") + "# end of 4\n",
        ["x0", "x1"],
    ),
    "names in a comment": (COMMENTS + "#  a  b\n" + format_rows("{a} {b}"), ["a", "b"]),
    "a name that starts as a comment": (
        "# of rooms,b\n" + format_rows("{a},{b}"),
        ["# of rooms", "b"],
    ),
    "labels that start as a comment": (format_rows("#{n},{a},{b}"), ["x1", "x2"]),
    "a block of details": (
        "-BEGIN HEADER-\nDates (month/day/year): 01/01/2020 through 01/04/2020\n"
        "Location: Latitude  10.5   Longitude 20.1\n-END HEADER-\nYEAR,a,b\n"
        + format_rows("2020,{a},{b}"),
        ["a", "b"],
    ),
    "spaces and then a tab": (format_rows('{a}   {b}  70  1\t"ford torino {n}"'), ["x0", "x1"]),
    "a doubled tab": (
        "a\tb\tlast name\n" + format_rows("{a}\t{b}\t1").replace("3\t", "3\t\t"),
        ["a", "b"],
    ),
    "keys with commas, and flags": (
        "freq,age,geo\\TIME_PERIOD\t2019 \t2020 \t2021 \n"
        + format_rows("A,{n},AT\t{a} bp\t{b} \t: c"),
        ["2019", "2020"],
    ),
    "rows quoted whole": ('"a,b"\n' + format_rows('"{a},{b}"'), ["a", "b"]),
    "rows quoted whole, with quotes": ('"k;a;b"\n' + format_rows('"""x;y"";{a};{b}"'), ["a", "b"]),
    "percentages with decimal commas": (
        "a;b\n" + format_rows("{a} %;{b}").replace(".", ","),
        ["a", "b"],
    ),
    "a source": ("k,a,b\n" + format_rows("x,{a},{b}") + "\nSource: a survey\n", ["a", "b"]),
}


@pytest.mark.parametrize("layout", SHEET_LAYOUTS | TEXT_LAYOUTS)
def test_layout_is_detected_without_options(layout):
    text, names = (SHEET_LAYOUTS | TEXT_LAYOUTS)[layout]
    assert_matrix_equal(select_columns(read_file(text), names), NUMBERS)
    if layout in SHEET_LAYOUTS:
        assert_matrix_equal(select_columns(read_file(encode_workbook(text)), names), NUMBERS)


@pytest.mark.parametrize("symbol", [":", ": z", "..", "...", "***"])
def test_missing_symbols_become_nan(symbol):
    assert_matrix_equal(
        select_columns(read_file(f"a,b\n1.5,2\n{symbol},4\n"), "ab"), [[1.5, 2], [nan, 4]]
    )


@pytest.mark.parametrize("cell", ["3%", "3 k", "3 bn"])
def test_suffix_that_scales_a_number_is_not_stripped(cell):
    text = f"a,b\n0.5,1\n0.2,2\n{cell},3\n"
    for data in text, encode_workbook(text):
        assert read_file(data).get_text_mask(0).tolist() == [False, False, True]


@pytest.mark.parametrize("encode", [str, encode_workbook])
@pytest.mark.parametrize(
    "header", ["k,a,b\n,mm,g\n", "k,a,b\n\n,mm,g\n", "Title\nk,a,b\n-,[s],[s]\n"]
)
def test_unit_row_is_rejected_without_header_rows(header, encode):
    data = encode(header + format_rows("x,{a},{b}"))
    with pytest.raises(InvalidInputError, match=r"Row 1, column 'a'.*header_rows=2"):
        read_training_set(data)
    table = read_file(data, header_rows=2)
    assert table.names == ["k", "a", "b"]
    assert_matrix_equal(select_columns(table, "ab"), NUMBERS)


def test_header_rows_option_does_not_consume_a_record():
    table = read_file("Group,Sizes,\nk,a,b\n" + format_rows("x,{a},{b}"), header_rows=2)
    assert_matrix_equal(select_columns(table, "ab"), NUMBERS)


@pytest.mark.parametrize(
    ("text", "option", "remedies"),
    [
        ('"1,2"\n"3,5"\n', "'decimal'.*'delimiter'", [{"decimal": ","}, {"delimiter": "comma"}]),
        (
            "nm,4,5,6,7\neV,9,7,4,3\n" + "s,3,9,1,5\nt,8,2,7,1\n" * 2,
            "'header_rows' to 2",
            [{"header_rows": 2}, {"header_rows": 0}],
        ),
    ],
)
def test_each_suggested_option_parses_the_file(text, option, remedies):
    with pytest.raises(InvalidInputError, match=option):
        read_file(text)
    shapes = [read_file(text, **options).numbers.shape for options in remedies]
    assert shapes == ([(2, 1), (2, 2)] if text[0] == '"' else [(4, 5), (6, 5)])


@pytest.mark.parametrize(
    ("text", "n_rows"),
    [
        ("a,b\nno answer,not asked\n1,2\n3,4\n", 3),
        ("id,name,city\n,Ann,Oslo\n2,Bob,Rome\n3,Cy,Bern\n", 3),
        ("a,,c\nx,y,z\np,q,r\n", 2),
        ("k,a,b\nx,1,2\ny,3,4\nz,,\n", 3),
        ("Ann,1950,2010\nBob,1931,1999\nCy,1902,1985\n", 3),
        ('"x"\n"1,5"\n"2,5"\n', 2),
    ],
)
def test_record_is_not_parsed_as_header_or_footnote(text, n_rows):
    assert read_file(text).n_rows == n_rows


def test_suggested_header_rows_includes_the_detected_rows():
    data = "A,,B,\nx,y,x,y\ncm,kg,cm,kg\n" + "1,2.5,3,4\n2,1.5,7,1\n" * 3
    with pytest.raises(InvalidInputError, match="header_rows=3"):
        read_training_set(data)
    assert read_training_set(data, header_rows=3).matrix.shape == (6, 4)


def test_question_without_sub_items_names_its_column():
    data = "Id,Rate,,Age\n,Price,Speed,Open-Ended Response\n" + "7,1,2,30\n8,4,3,41\n" * 3
    assert read_file(data).names == ["Id", "Price", "Speed", "Age"]


def test_header_only_file_of_years_is_not_scored():
    schema = read_training_set("2018,2019,2020\n1,2,4\n3,1,7\n5,9,2\n").schema
    with pytest.raises(InvalidInputError, match="Set 'header'"):
        schema.encode(read_file("2018,2019,2020\n"), Limits())
    assert schema.encode(read_file("2018,2019,2020\n", header=True), Limits()).matrix.shape == (
        0,
        3,
    )
