"""Decode uploaded JSON and JSON Lines files."""

from methods.preprocessing.table import Table
from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.content import Upload
from service.codecs.json_body import check_value_count, parse_json, parse_members
from service.codecs.tables.encoding import transcode_to_utf8
from service.codecs.tables.json_data import read_data


def read_json(upload: Upload, options: TableOptions, limits: Limits) -> Table:
    members = parse_members(transcode_to_utf8(upload, options), limits)
    return read_data(members["data"] if members.keys() == {"data"} else members, limits)


def read_json_lines(upload: Upload, options: TableOptions, limits: Limits) -> Table:
    text = transcode_to_utf8(upload, options)
    check_value_count(text, limits)
    lines = enumerate(text.splitlines(), 1)
    return read_data(
        [parse_json(line, f"Line {line_number}") for line_number, line in lines if line.strip()],
        limits,
    )
