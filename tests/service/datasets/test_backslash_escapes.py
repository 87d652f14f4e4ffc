"""Spark escapes a quote with a backslash. In other CSV files a backslash is literal."""

import csv
import io
from pathlib import Path

import pytest

from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.content import Upload
from service.codecs.tables.delimited import read_csv
from service.datasets import delimited
from service.datasets.source import FileSource

SPARK_DIRECTORY = Path(__file__).parent / "spark" / "csv"
SPARK_ITEMS = ['5" disk', "C:\\temp", 'a "b", c', "ends with \\", "plain", 'both \\" here']
ITEMS = ["C:\\dir\\", "\\\\host\\a, b\\", '5"', '5" disk', 'a\n"b"\nc', '"', 'x\\"y', '","']


def write_like_spark(items):
    def quote_cell(item):
        escaped = item.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped}"' if set(item) & set('",\n') else item

    return "n,item,x\n" + "".join(f"{n},{quote_cell(item)},0.5\n" for n, item in enumerate(items))


def write_standard(items):
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([("n", "item", "x"), *((n, item, 0.5) for n, item in enumerate(items))])
    return text.getvalue()


def read_uploaded_items(data):
    return read_csv(Upload(data, "text/csv", "a.csv"), TableOptions(), Limits()).get_labels(1)


def test_files_that_spark_wrote():
    assert FileSource.open(str(SPARK_DIRECTORY)).read_table().get_labels(1) == SPARK_ITEMS
    paths = sorted(SPARK_DIRECTORY.glob("*.csv"))
    assert [
        item for path in paths for item in read_uploaded_items(path.read_bytes())
    ] == SPARK_ITEMS


@pytest.mark.parametrize("write_text", [write_like_spark, write_standard])
@pytest.mark.parametrize("item", [ITEMS[0], *ITEMS[2:]])
def test_upload_with_one_special_cell(write_text, item):
    for items in (["first", item, "last"], ["first", item, item]):
        assert read_uploaded_items(write_text(items).encode()) == items


@pytest.mark.parametrize("write_text", [write_like_spark, write_standard])
@pytest.mark.parametrize("block_chars", [300, 317, 2**22])
def test_first_escaped_quote_is_in_a_later_block(tmp_path, monkeypatch, write_text, block_chars):
    monkeypatch.setattr(delimited, "BLOCK_CHARS", block_chars)
    items = ITEMS[:2] * 40 + ITEMS * 20
    (tmp_path / "a.csv").write_bytes(data := write_text(items).encode())
    assert read_uploaded_items(data) == items
    assert FileSource.open(str(tmp_path)).read_table().get_labels(1) == items
