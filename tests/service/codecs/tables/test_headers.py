"""Multi-row headers, repeated headers and stacked tables, in CSV files and workbooks."""

import re

import numpy as np
import pytest

from tests.service.codecs.tables.test_layouts import encode_workbook, select_columns
from tests.support.data import ROOT
from tests.support.tables import assert_matrix_equal, read_file, read_training_set

pytestmark = pytest.mark.parametrize("encode", [str, encode_workbook])
X = np.random.default_rng(0).uniform(1, 9, size=(80, 8)).round(2)
CALM = ["calm_1", "calm_2", "calm_3", "calm_4"]


def read_case_text(name):
    return (ROOT / "tests" / "cases" / name).read_text()


def format_rows(matrix, prefix=""):
    return "".join(
        prefix.format(number) + ",".join(map(str, row)) + "\n"
        for number, row in enumerate(matrix, 101)
    )


def get_warning_codes(table):
    return [warning.code for warning in table.warnings]


@pytest.mark.parametrize("options", [{}, {"header_rows": 3}])
@pytest.mark.parametrize(
    ("name", "last_names"),
    [
        ("qualtrics_line_break.csv", ["consent", *CALM, "age"]),
        ("qualtrics_repeated_tag.csv", ["Q1", *CALM, "Q1.1"]),
    ],
)
def test_qualtrics_export_is_named_by_its_tags(encode, name, last_names, options):
    data = encode(read_case_text(name))
    table = read_file(data, **options)
    assert (table.names[7:], table.n_rows) == (last_names, 30)
    features = set(read_training_set(data, **options).schema.features)
    assert set(CALM) <= features <= set(last_names)


@pytest.mark.parametrize("row_count", [2, 80])
@pytest.mark.parametrize("has_ids", [False, True])
@pytest.mark.parametrize("question", ["How far?", '"How far?\n\nIn km, please"', "How big?"])
@pytest.mark.parametrize(
    ("tags", "names"),
    [
        ("Q1,Q2,Q3", ["Q1", "Q2", "Q3"]),
        ("Q1,Q1,Q3", ["Q1", "Q1.1", "Q3"]),
        ("Q1,Q1,Q1", ["Q1", "Q1.1", "Q1.2"]),
    ],
)
def test_questions_never_name_the_columns(encode, tags, names, question, has_ids, row_count):
    header = f"StartDate,Status,Progress,ResponseId,{tags}\n"
    header += f"Start Date,Response Type,Progress,Response ID,How big?,{question},How old?\n"
    if has_ids:
        header += ",".join(f'"{{""ImportId"":""QID{index}""}}"' for index in range(7)) + "\n"
    rows = format_rows(X[:row_count, :3], "2024-03-01 10:00:00,IP Address,100,R_{},")
    table = read_file(encode(header + rows))
    assert table.names == ["StartDate", "Status", "Progress", "ResponseId", *names]
    assert_matrix_equal(select_columns(table, names), X[:row_count, :3])


@pytest.mark.parametrize(
    ("old", "new"),
    [('\n"{', '\n\n"{'), ('"{""ImportId"":""startDate""}"', "checked")],
    ids=["blank row", "edited cell"],
)
def test_edited_row_of_ids_is_part_of_the_header(encode, old, new):
    table = read_file(encode(read_case_text("qualtrics_line_break.csv").replace(old, new)))
    assert (table.names[8:12], table.n_rows) == (CALM, 30)


def test_repeated_block_of_tags_is_numbered(encode):
    header = "StartDate,Q1_1,Q1_2,Q1_1,Q1_2\nStart Date,Old price,Old size,New price,New size\n"
    table = read_file(encode(header + format_rows(X[:, :4], "2024-03-01,")))
    assert table.names == ["StartDate", "Q1_1", "Q1_2", "Q1_1.1", "Q1_2.1"]


def test_response_row_is_part_of_the_header(encode):
    data = encode(read_case_text("response_row.csv"))
    table = read_file(data)
    assert table.names[:3] == ["Which team do you follow?", "Other team", "How often do you run?"]
    assert table.n_rows == 30


@pytest.mark.parametrize(
    ("header", "record", "names"),
    [
        ("Run?,Swim?\nResponse,Response", "Often,Never", ["Run?", "Swim?"]),
        ("Age,Why?\nResponse,Open-Ended Response", "31,Fun", ["Age", "Why?"]),
        ("Run?,Pets,\nResponse,Cat,Dog", "Often,Cat,Dog", ["Run?", "Cat", "Dog"]),
        (
            "Rad?,,Ski?\nAntwort,Anderes,Antwort",
            "Oft,,Nie",
            ["Rad? Antwort", "Rad? Anderes", "Ski? Antwort"],
        ),
        ("Id,Run?,Rank,\n,Response,1,2", "7,Often,2,1", ["Id", "Run?", "1", "2"]),
    ],
)
def test_row_of_answer_kinds_is_not_a_record(encode, header, record, names):
    table = read_file(encode(f"{header}\n" + f"{record}\n" * 6))
    assert (table.names, table.n_rows) == (names, 6)


@pytest.mark.parametrize(
    "text",
    [
        "first,second\nResponse,Response\nStimulus,Response\nResponse,Stimulus\n",
        "term,meaning\nResponse,What follows\nStimulus,What precedes\nDelay,The interval\n",
    ],
)
def test_response_as_a_value_is_a_record(encode, text):
    assert read_file(encode(text)).n_rows == 3


def test_wavelengths_beside_a_named_column_are_a_header(encode):
    table = read_file(encode(read_case_text("spectra_with_reference.csv")))
    assert table.names == ["", "protein", *map(str, range(900, 960, 2))]
    assert table.n_rows == 20


@pytest.mark.parametrize("title", ["", "NIR scans\n\n"])
@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize(
    "header",
    [
        "fat,900,902,904,906,908,910,912",
        "4000.5,3998.57,3996.64,3994.71,3992.79,3990.86,fat,water",
        "fat,443,490,560,665,705,740,842",
    ],
)
def test_axis_is_a_header_at_any_position_and_scale(encode, header, scale, title):
    matrix = (X * scale).round(2)
    table = read_file(encode(f"{title}sample,{header}\n" + format_rows(matrix, "s{},")))
    assert_matrix_equal(select_columns(table, header.split(",")), matrix)


def test_stacked_case_ends_at_the_second_table(encode):
    table = read_file(encode(read_case_text("stacked_tables.csv")))
    assert (table.names, table.n_rows) == (["Date", "A", "B", "C"], 72)
    assert not table.text_columns
    assert table.warnings[0].message.startswith("A second table starts at row 73,")


SECOND_TABLES = {
    "same names below a title": ("\nYearly\n", "k,a,b,c"),
    "other names": ("\n", "k,d,e,f"),
    "wider": (",,,\n\nTable 2: sizes, by site\n\n", "k,d,e,f,g,h,i,j,l"),
    "narrower": ("\n", "statistic,value"),
    "below a footnote": ("\nSource: a survey\n\n2024\n", "k,d,e,f"),
    "years": ("\n", "k,2019,2020,2021"),
}


def format_stacked_tables(layout, row_count):
    separator, header = SECOND_TABLES[layout]
    first_table = "Sizes\n\nk,a,b,c\n" + format_rows(X[:row_count, :3], "r{},")
    return f"{first_table}{separator}{header}\n" + format_rows(X[:40, : header.count(",")], "s{},")


@pytest.mark.parametrize("row_count", [4, 25, 80])
@pytest.mark.parametrize("layout", SECOND_TABLES)
def test_second_table_is_skipped_and_the_remedy_reads_it(encode, layout, row_count):
    data = encode("\n" + format_stacked_tables(layout, row_count))
    table = read_file(data)
    assert table.names == ["k", "a", "b", "c"]
    assert_matrix_equal(select_columns(table, "abc"), X[:row_count, :3])
    assert get_warning_codes(table) == ["second_table_skipped"]
    assert f"at row {row_count + 1}," in table.warnings[0].message
    skip_rows = int(re.search(r"skip_rows=(\d+)", table.warnings[0].message)[1])
    second_table = read_file(data, skip_rows=skip_rows)
    names = SECOND_TABLES[layout][1].split(",")[1:]
    assert_matrix_equal(select_columns(second_table, names), X[:40, : len(names)])


@pytest.mark.parametrize(
    "header", ["k,c,d,e,f", "c,d,e,f,", "Table 2\n,Men,,Women,\nk,count,share,count,share"]
)
def test_narrow_first_table_is_not_skipped_as_export_details(encode, header):
    text = f"k,a\n{format_rows(X[:15, :1], 'r{},')}\n{header}\n{format_rows(X[:, :4], 's{},')}"
    table = read_file(encode(text))
    assert (table.names, get_warning_codes(table)) == (["k", "a"], ["second_table_skipped"])
    assert_matrix_equal(select_columns(table, "a"), X[:15, :1])


@pytest.mark.parametrize("title", ["", "Sizes\n\n"])
@pytest.mark.parametrize("second_title", ["", "Table 2\n"])
@pytest.mark.parametrize(
    ("names", "row_count"), [("a", 2), ("a", 9), ("ab", 1), ("ab", 2), ("abc", 2)]
)
def test_short_first_table_gets_a_warning_with_a_working_remedy(
    encode, title, second_title, names, row_count
):
    matrix = X[:row_count, : len(names)]
    first_table = f"{title}k,{','.join(names)}\n{format_rows(matrix, 'r{},')}"
    data = encode(f"{first_table}\n{second_title}k,d,e,f,g,h\n{format_rows(X[:, :5], 's{},')}")
    tables = [read_file(data)]
    [warning] = tables[0].warnings
    tables.append(read_file(data, skip_rows=int(re.search(r"skip_rows=(\d+)", warning.message)[1])))
    first, second = tables[::-1] if warning.code == "first_table_skipped" else tables
    assert_matrix_equal(select_columns(first, names), matrix)
    assert_matrix_equal(select_columns(second, "defgh"), X[:, :5])


INTERRUPTIONS = {
    "blank line": ("\n", 0),
    "repeated header": ("k,a,b,c\n", 0),
    "blank line and repeated header": (",,,\nk,a,b,c\n", 0),
    "subheading": ("\nFemales,,,\n", 1),
    "subheading with a count": ("\nFemales,n = 40,,\n", 1),
    "record of missing values": ("\nBob,NA,n/a,-\n", 1),
    "record of words": ("\nBob,absent,absent,absent\n", 1),
    "record of detection limits": ("\nBob,<0.1,<0.5,<2\n", 1),
    "subheading with units": ("\nFemales,mm,g,s\n", 1),
    "table in a quoted cell": ('"see\n\nTable 2\nx,y,z\n1,2,3\n",1,2,3\n', 1),
}


def format_interrupted_table(interruption, row_count):
    first, second = (format_rows(rows, "r{},") for rows in np.split(X[:, :3], [row_count]))
    return f"k,a,b,c\n{first}{INTERRUPTIONS[interruption][0]}{second}"


@pytest.mark.parametrize("row_count", [4, 70])
@pytest.mark.parametrize("interruption", INTERRUPTIONS)
def test_interruption_within_one_table_loses_no_record(encode, interruption, row_count):
    table = read_file(encode(format_interrupted_table(interruption, row_count)))
    added_count = INTERRUPTIONS[interruption][1]
    added_rows = slice(row_count, row_count + added_count)
    assert_matrix_equal(np.delete(table.numbers[:, 1:], added_rows, axis=0), X[:, :3])
    assert (table.names, table.warnings) == (["k", "a", "b", "c"], [])


def test_export_details_are_not_a_first_table(encode):
    text = "Rate,100\nGain,2\nChannels,3\nRange,0,10\n\nk,a,b,c\n" + format_rows(X[:, :3], "r{},")
    table = read_file(encode(text))
    assert_matrix_equal(select_columns(table, "abc"), X[:, :3])
    assert not table.warnings


def test_text_table_skips_a_repeated_header_but_not_a_repeated_record(encode):
    records = "crew,adult\nfirst,adult\ncrew,child\n"
    assert read_file(encode(f"class,age\n{records}" * 2)).n_rows == 6
    assert read_file(encode(records * 3), header=True).n_rows == 8


def test_text_table_whose_first_cells_recur_has_no_header(encode):
    table = read_file(encode("left,y,n,y\nright,n,y,y\nleft,n,n,n\nright,y,y,n\n"))
    assert (table.names, table.n_rows) == (None, 4)


def test_checkbox_names_recur_below_their_header(encode):
    table = read_file(encode("Cat,Dog,Fish\nCat,,Fish\n,Dog,\nCat,Dog,\n"))
    assert (table.names, table.n_rows) == (["Cat", "Dog", "Fish"], 3)
