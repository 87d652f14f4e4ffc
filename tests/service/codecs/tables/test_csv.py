import gzip
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from methods.preprocessing.table import normalize_text
from schemas.errors import DecodeError, InvalidInputError, LatentiaError, LimitExceededError
from schemas.limits import Limits
from tests.support.data import EXAMPLES
from tests.support.tables import assert_matrix_equal, read_file, read_training_set

CLEAN = "kind,größe,mass\nfox,1.5,1200\nowl,2.25,80\nelk,-3,45000\n"
NUMBERS = [[1.5, 1200], [2.25, 80], [-3, 45000]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
nan = np.nan

DIALECT_VARIANTS = {
    "semicolons and decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200").replace("45000", "45.000"),
    "thousands spaces": GERMAN.replace("1200", "1\u00a0200").replace("45000", "45\u202f000"),
    "quoted thousands": CLEAN.replace("1200", '"1,200"').replace("45000", '"45,000"'),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("2.25", '"2,25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "title": "Animals, weighed in 2024\n\n" + CLEAN,
    "padded title": "Animals,,\n,,\n" + CLEAN,
    "title with commas over semicolons": "Animals, wild, weighed\n" + GERMAN,
    "title as wide as the table": "Report,North,Draft\n\n" + CLEAN,
    "Qualtrics": CLEAN.replace("kind", "StartDate").replace(
        "fox", 'Start Date,How big?,How heavy?\n"{""ImportId"":""a""}",{},{}\nfox'
    ),
    "a note beside the table": CLEAN.replace("\n", ",\n").replace("1200,", "1200,7"),
    "details with numbers": "Rate;100;\nGain;2;\n;;\n" + GERMAN,
    "export details": "# Exported: 2024-01-31\nRows,3\n" + CLEAN,
    "group names above": "Details,Values,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + GERMAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "a line of spaces": CLEAN.replace("owl", "  \nowl"),
    "rows of separators": CLEAN.replace("owl", ",,\nowl") + ",,\n,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("0\n", "0,\n"),
    "trailing separator on the header": CLEAN.replace("mass", "mass,"),
    "padded cells": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace("1.5", ' "1.5"'),
    "line break in a cell": CLEAN.replace("fox", '"red\nfox"').replace("kind", '"ki\nnd\n"'),
    "inch mark": CLEAN.replace("fox", '5" fox'),
    "semicolons in the text": CLEAN.replace("fox", "a;b")
    .replace("owl", "c;d")
    .replace("elk", "e;f"),
    "exponents": CLEAN.replace("1200", "1.2E+03"),
    "typeset minus": CLEAN.replace("-", "−"),
    "empty column": CLEAN.replace("\n", ",\n").replace("mass,", "mass,notes"),
    "totals": CLEAN + "Total,0.75,46280\n",
    "German totals": GERMAN + "Gesamtergebnis;0,75;46280\n",
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("variant", DIALECT_VARIANTS)
def test_dialect_variants_give_the_same_matrix(variant):
    training_set = read_training_set(DIALECT_VARIANTS[variant])
    assert training_set.schema.features == ["größe", "mass"]
    assert_matrix_equal(training_set.matrix, NUMBERS)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1,2,3\n4,6,5\n", {}, [[1, 2, 3], [4, 6, 5]]),
        ("1,2,\n4,6,\n", {}, [[1, 2], [4, 6]]),
        ("5.1,3.5", {}, [[5.1, 3.5]]),
        ("5.1,,\n1,2,3\n4,6,5\n", {}, [[5.1, nan, nan], [1, 2, 3], [4, 6, 5]]),
        ("fox,1,2\nowl,3,5\n", {}, [[1, 2], [3, 5]]),
        ("fox,NA,NA\nowl,3,5\nelk,1,2\n", {}, [[nan, nan], [3, 5], [1, 2]]),
        ("My data\n1,2\n3,5\n7,1\n", {"skip_rows": 1}, [[1, 2], [3, 5], [7, 1]]),
        ("My data\n1.5,2\n3,5\n7,1\n", {}, [[1.5, 2], [3, 5], [7, 1]]),
        ("1,5;2,5\n3,5;4\n", {}, [[1.5, 2.5], [3.5, 4]]),
        ("a b\n1,5 2,5\n3,5 4,5\n", {}, [[1.5, 2.5], [3.5, 4.5]]),
        ("Sizes, mm\na, mm;b, mm\n1,5;2,5\n3,5;4,5\n", {}, [[1.5, 2.5], [3.5, 4.5]]),
        ("# x y\n1.0e+00 2.5e+00\n3.0e+00 4.0e+00\n", {}, [[1, 2.5], [3, 4]]),
        ("body mass\n1\n2\n", {}, [[1], [2]]),
        ('x\n1\n""\n2\n', {}, [[1], [nan], [2]]),
        ("a,b\n1,2\n,\n3,4\n,\n", {}, [[1, 2], [nan, nan], [3, 4]]),
        ('a,b\n"12,669",1\n214,2\n', {}, [[12669, 1], [214, 2]]),
        ("a;b\n12.660;1\n214;2\n", {}, [[12660, 1], [214, 2]]),
        ("a,b\n1.234,1\n2.345,2\n", {}, [[1.234, 1], [2.345, 2]]),
        ("a;b\n1,234;1\n2,345;2\n", {"decimal": ","}, [[1.234, 1], [2.345, 2]]),
        ("a;b\n1,234;1\n2,345;2\n", {"decimal": "."}, [[1234, 1], [2345, 2]]),
        ("a;b\n1,234;1\n2,345;2\n", {"features": ["b"]}, [[1], [2]]),
        ("x\n1,5\n2,5\n", {"decimal": ","}, [[1.5], [2.5]]),
        ("2019,2020\n1,2\n3,5\n", {"header": True}, [[1, 2], [3, 5]]),
        ("2019,2020\n1,2\n", {"header": False}, [[2019, 2020], [1, 2]]),
        (
            "Source,UN,,\nc,2019,2020,2021\nPE,1,2,7\nCL,3,5,1\n",
            {},
            [[1, 2, 7], [3, 5, 1]],
        ),
        ("a\tb\nSt. Gall\t1\t2\nBern\t3\t4\n", {}, [[1, 2], [3, 4]]),
        ("a:b\n1:2\n", {"delimiter": ":"}, [[1, 2]]),
        (",0,1\n0,1.5,2\n1,3,4\n", {}, [[1.5, 2], [3, 4]]),
        ('"a" "b"\n"1" 1.5 2\n"2" 3 4\n', {}, [[1.5, 2], [3, 4]]),
        ("a;b\n1;1,5;2\n2;3;4\n3;7;1\n", {}, [[1.5, 2], [3, 4], [7, 1]]),
        (",,a\n0,1,1.5\n0,2,2.5\n", {}, [[1.5], [2.5]]),
        ("x\n1,5\nNA\n2,25\n", {}, [[1.5], [nan], [2.25]]),
        ("Heights\n\ncm\n170\n181\n", {}, [[170], [181]]),
        ("a\tb\n1.125\t1\n2\t5\n", {}, [[1.125, 1], [2, 5]]),
        ("1,2,3\n4,5,6\n7,8,9\n2,1,5\n", {}, [[1, 2, 3], [4, 5, 6], [7, 8, 9], [2, 1, 5]]),
        ("firm,a,b\nShell,1,2\nBP,5,1\nTotal,4,7\n", {}, [[1, 2], [5, 1], [4, 7]]),
    ],
)
def test_layout_gives_the_expected_matrix(text, options, expected):
    assert_matrix_equal(read_training_set(text, **options).matrix, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("country,2020,2019,2021\nPeru,1.5,2,1\nChile,3,4,1\n", "years.*'header'"),
        ("0,1,2\n1.5,2,7\n3,4,1\n", "column numbers.*'header'"),
        ("400,402,404,406,408\n1,5,2,7,3\n2,4,1,1,9\n", "evenly spaced.*'header'"),
        (",7,3\nfox,1,2\nowl,4,1\n", "empty corner.*'header'"),
        ("1,7,28\n1.5,2.1,0.3\n2.5,4.1,0.1\n3.3,1.2,0.9\n", "integers.*'header'"),
        ("412.5,390.1\n0.1,0.3\n0.2,0.5\n0.4,0.2\n", "far from.*'header'"),
        ("2,3,5,8,13,21,34\n9,4,7,1,8,30,2\n", "sorted column names.*'header'"),
        ("0,1\n50,11\n70,31\n40,81\n", "column numbers.*'header'"),
        ("who,1,2,3\nann,5,4,4\nbob,2,2,1\ncy,3,5,1\n", "column numbers.*'header'"),
        ("c,2019,2020\nPE,1900,2000\nCL,1950,2050\n", "years.*'header'"),
        ("a\tb\n1.200\t3\n850\t4\n", "'1.200'.*'decimal'"),
        ("1,oops,3\n4,5,6\n7,8,1\n", "'oops' in column 2.*'header'"),
        ('a,b\n"1,234",1\n"2,345",2\n', "'a', row 1.*'1,234'.*'decimal'"),
        ("a;b\n1.234;1\n2.345;2\n", "'decimal'"),
        ("x\n1,5\n2,5\n3,1\n", "one number or two.*'decimal'"),
        ('a,b\n1.5,1\n2.5,2\n"3,5",3\n', "Row 3, column 'a'.*'decimal'"),
        ("a,b\n1,2\n3\n5,6\n", r"Row 2 \(line 3\) has 1 cells, but the header has 2"),
        ("a,b\n1,2\n3,4,5\n", r"Row 2 \(line 3\) has 3 cells"),
        ("name,x\nfox,1,5\nowl,2,5\n", "has 3 cells, but the header has 2"),
        ("a,b\nmm,g\n1,2\n3,4\n5,6\n", "Row 1, column 'a': 'mm' is not a number"),
        ("a,b\noops,2\n3,4\n5,6\n", "Row 1, column 'a': 'oops'"),
        ("a,b\n1,2\n3,1/0\n5,6\n", "Row 2, column 'b': '1/0'"),
        ("a,b\n1,2\n3,inf\n", "Row 2, column 'b' is infinite"),
        ("a,b\n1,0.5 mm\n2,1.5\n4,2.5\n", "'b'.*'0.5 mm'.*without the unit"),
        ("k,a\nx,1\ny,2\n\nk,b\nz,3\nw,5\n", "Row 3, column 'a': 'b'"),
        ("a,b\n", "no rows"),
    ],
)
def test_ambiguous_or_invalid_file_raises_a_specific_error(text, message):
    with pytest.raises(InvalidInputError, match=message):
        read_training_set(text)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("k,a,b\nx,1,2\ny,3,4\nz,5,9\nRazem,9,15\n", "possible_totals_row"),
        ("a,b\n-,1\n-,2\n3.5,4\n", "numbers_among_text"),
        ("a,b\n" + "".join(f"{n},{n}.5 mm\n" for n in range(9)), "numbers_as_text"),
    ],
)
def test_possible_misparse_gives_a_warning(text, code):
    assert [notice.code for notice in read_training_set(text).warnings] == [code]


@pytest.mark.parametrize(("a", "b", "c"), ["ABC", (11, 25, 32)])
def test_matrix_with_permuted_rows_retains_its_labels(a, b, c):
    training_set = read_training_set(f"zone,{a},{b},{c}\n{c},2,3,0\n{a},0,1,2\n{b},1,0,3\n")
    assert (training_set.row_labels, training_set.matrix.shape) == ([c, a, b], (3, 3))


@pytest.mark.parametrize("rows_before", [1, 500])
def test_unclosed_quote_is_rejected(rows_before):
    with pytest.raises(DecodeError, match=f"Line {rows_before + 2} opens a quote"):
        read_file("a,b\n" + "1,x\n" * rows_before + '2,"y\n3,z\n')


@pytest.mark.parametrize("token", ["", "NA", "NaN", "N/A", "n/a", "null", "?", " ? ", ".", "#N/A"])
def test_missing_tokens_become_nan(token):
    assert_matrix_equal(read_training_set(f"a,b\n1.5,2\n{token},4\n").matrix, [[1.5, 2], [nan, 4]])


def test_text_in_the_last_of_a_million_rows_is_reported():
    with pytest.raises(InvalidInputError, match="Row 1,000,000, column 'b': 'oops'"):
        read_training_set("a,b\n" + "1,2\n" * 999_999 + "3,oops\n")


@pytest.mark.parametrize(
    ("name", "encoding", "encoding_option"),
    [
        ("año", "cp1252", "cp1252"),
        ("prix €", "cp1252", "windows-1252"),
        ("µg/m³ ±", "utf-8", None),
        ("°C", "utf-8", None),
        ("№ ℃ ✅", "utf-8", None),
        ("масса", "utf-8", None),
        ("масса", "cp1251", "windows-1251"),
        ("体重", "shift_jis", "shift_jis"),
        ("año", "latin-1", "latin1"),
        ("año", "utf-8-sig", "utf-8-sig"),
        ("año", "utf-8-sig", "utf-8"),
        ("año", "utf-16-le", "utf-16le"),
    ],
)
@pytest.mark.parametrize("n_rows", [1, 2000])
def test_encoding_decodes_column_names(name, encoding, encoding_option, n_rows):
    data = (f"{name},b\n" + "-1.5,2e-3\n" * n_rows).encode(encoding)
    assert read_file(data, encoding=encoding_option).names == [name, "b"]


@given(st.text(st.characters(categories=["L", "S", "N"], exclude_characters="|"), min_size=1))
def test_utf8_is_never_decoded_as_another_encoding(text):
    assert read_file(f'"{text}",b\nx,1\n', header=True).names == [normalize_text(text), "b"]


@pytest.mark.parametrize(
    ("file_encoding", "encoding_option"),
    [("utf-16-le", None), ("cp1252", "utf-8"), ("utf-8", "no")],
)
def test_decoding_error_names_the_encoding_option(file_encoding, encoding_option):
    with pytest.raises(DecodeError, match="'encoding'"):
        read_file(CLEAN.encode(file_encoding), encoding=encoding_option)


@pytest.mark.parametrize(
    ("text", "above", "diagonal"),
    [
        (",A,B,C\nA,0\nB,1,0\nC,2,3,0\n", nan, 0),
        ("A,B,C\nA,0\nB,1,0\nC,2,3,0\n", nan, 0),
        ("A,0\nB,1,0\nC,2,3,0\n", nan, 0),
        ("city;A;B;C\nA;1,00\nB;1;1,00\nC;2;3;1,00\n", nan, 1),
        ("city,A,B,C\nA\nB,1\nC,2,3\n", nan, nan),
        ("city,A,B,C\nA,0,,\nB,1,0,\nC,2,3,0\n", nan, 0),
        ("city,A,B,C\nA,,,\nB,1,,\nC,2,3,\n", nan, nan),
        ("A,B,C\nA,0,9,9\nB,1,0,9\nC,2,3,0\n", 9, 0),
    ],
)
def test_labelled_triangle_becomes_a_square_matrix(text, above, diagonal):
    training_set = read_training_set(text)
    assert_matrix_equal(
        training_set.matrix, [[diagonal, above, above], [1, diagonal, above], [2, 3, diagonal]]
    )
    assert (training_set.row_labels, training_set.ignored_columns) == (["A", "B", "C"], [])


@pytest.mark.parametrize(
    "select_triangle", [np.tril, np.triu, lambda a: np.tril(a, -1), lambda a: np.triu(a, 1)]
)
@pytest.mark.parametrize("labels", ["both", "columns", "none"])
def test_eurodist_triangle_is_parsed(select_triangle, labels):
    frame = pd.read_csv(EXAMPLES / "eurodist.csv", index_col=0)
    triangle = frame.where(select_triangle(np.ones(frame.shape, bool)))
    training_set = read_training_set(
        triangle.to_csv(index=labels == "both", header=labels != "none")
    )
    assert_matrix_equal(training_set.matrix, triangle.to_numpy())
    assert training_set.row_labels == (list(frame.index) if labels == "both" else None)


@pytest.mark.parametrize(
    "labels", [["007", "008"], [2**63 - 1, 2**53 + 1], [str(2**64 + 1), "1"], ["NA", "1e5"]]
)
def test_row_labels_are_lossless(labels):
    assert (
        read_training_set("id,a\n" + "".join(f"{label},1\n" for label in labels)).row_labels
        == labels
    )


@pytest.mark.parametrize("limit", ["max_cells", "max_columns"])
def test_size_limits_are_enforced(limit):
    with pytest.raises(LimitExceededError, match=limit):
        read_file(CLEAN, limits=Limits(**{limit: 2}))


@settings(max_examples=60)
@given(
    st.integers(2, 4).flatmap(
        lambda width: st.lists(
            st.lists(st.floats(-1e9, 1e9), min_size=width, max_size=width), min_size=1, max_size=5
        )
    ),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", "."), (",", ",")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_pandas_output_is_parsed_exactly_or_rejected_as_ambiguous(rows, marks, encoding):
    frame = pd.DataFrame(rows).add_prefix("é")
    data = frame.to_csv(index=False, sep=marks[0], decimal=marks[1]).encode(encoding)
    try:
        training_set = read_training_set(data)
    except InvalidInputError as error:
        assert "'decimal'" in str(error)  # noqa: PT017
        training_set = read_training_set(data, decimal=marks[1])
    assert_matrix_equal(training_set.matrix, rows)
    assert training_set.schema.features == list(frame)


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from([*'1,,;\t "\n\n\r.a-\0\uffff', "NA", "2020", "id", "Total"]), max_size=25
    ),
    st.sampled_from([{}, {"header": True}, {"header": False}, {"skip_rows": 1}, {"decimal": ","}]),
)
def test_arbitrary_text_raises_only_latentia_errors(tokens, options):
    with suppress(LatentiaError):
        assert read_training_set("".join(tokens), **options).matrix.size


@pytest.mark.parametrize("missing_token", ["", "NA"])
def test_missing_value_does_not_hide_an_ambiguous_thousands_separator(missing_token):
    assert "decimals or thousands" in str(
        read_file(f"a\tb\n850\t1\n1.200\t2\n{missing_token}\t3\n2.350\t4\n").metadata[0].parse_error
    )


SENTENCES = [
    "my new card has not arrived",
    "why was I charged twice for one coffee",
    "the app rejects my passport photo again",
]


@pytest.mark.parametrize(
    "template",
    ["{}; thanks", "Hello, {}", "{} | sent from my phone", "3 days ago {}", "{} for 20 dollars"],
)
def test_one_column_of_sentences_is_not_split(template):
    texts = [template.format(sentence) for sentence in SENTENCES * 4]
    table = read_file("\n".join(["body", *texts]))
    assert table.names == ["body"]
    assert table.get_labels(0) == texts


def test_a_title_above_a_table_of_sentences_is_skipped():
    rows = [f"open;{sentence}" for sentence in SENTENCES * 4]
    table = read_file("\n".join(["Tickets", "state;body", *rows]))
    assert (table.names, table.n_rows) == (["state", "body"], 12)


def test_a_cell_in_the_head_may_be_a_long_document():
    document = "word, " * 65_000 + "end"
    table = read_file(f'id,body\n1,"{document}"\n2,short\n')
    assert table.get_labels(1) == [document, "short"]


def test_one_sentence_with_a_number_is_not_split():
    assert read_file("body\nI paid 20 dollars twice\n").get_labels(0) == ["I paid 20 dollars twice"]
