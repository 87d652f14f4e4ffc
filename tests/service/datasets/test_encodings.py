"""Text in a legacy code page is decoded with `encoding`, and is never decoded by a guess."""

import io
import struct

import pandas as pd
import pyreadstat
import pytest

from schemas.errors import DecodeError
from tests.support.api import assert_error, assert_status
from tests.support.datasets import download_rows, register_source, try_register_source
from tests.support.tables import read_file

CITIES = {"cp1251": "Москва", "cp1250": "Łódź", "cp1252": "Besançon", "shift_jis": "東京"}


def encode_csv(encoding):
    return f"city,a,b\n{CITIES[encoding]},1,2\nOslo,3,1\n".encode(encoding)


@pytest.mark.parametrize("encoding", CITIES)
def test_an_upload_in_a_code_page_requires_the_encoding_option(lake_api, encoding):
    files = {"file": ("a.csv", encode_csv(encoding))}
    for path in ("/fit?method=pca", "/datasets"):
        assert "Set 'encoding'" in assert_error(lake_api.post(path, files=files), 400)
    dataset = assert_status(
        lake_api.post("/datasets", files=files, data={"encoding": encoding}), 201
    )
    assert download_rows(lake_api, dataset["id"])["city"][0] == CITIES[encoding]


@pytest.mark.parametrize("file_count", [1, 2])
def test_a_source_in_a_code_page_requires_the_encoding_option(lake_api, directory, file_count):
    for index in range(file_count):
        (directory / f"{index}.csv").write_bytes(encode_csv("cp1251"))
    assert "Set 'encoding'" in assert_error(try_register_source(lake_api, directory), 400)
    dataset = register_source(lake_api, directory, encoding="cp1251")
    assert download_rows(lake_api, dataset["id"])["city"][0] == "Москва"


def encode_stata(city, version):
    """Write the cp1251 bytes of `city` before format 118, for which pandas uses Latin-1."""
    cell = city if version >= 118 else city.encode("cp1251").decode("latin-1")
    frame = pd.DataFrame({"city": [cell], "a": [1.5]})
    frame.to_stata(file := io.BytesIO(), version=version, write_index=False)
    return file.getvalue()


def encode_spss(city, character_code, path):
    """Write `city` in cp1251, with `character_code` and without an encoding record."""
    pyreadstat.write_sav(pd.DataFrame({"city": ["@" * len(city)], "a": [1.5]}), path)
    data = bytearray(path.read_bytes().replace(b"@" * len(city), city.encode("cp1251")))
    struct.pack_into("<i", data, data.index(struct.pack("<4i", 7, 3, 4, 8)) + 44, character_code)
    return bytes(data).replace(struct.pack("<4i", 7, 20, 1, 5) + b"UTF-8", b"")


@pytest.mark.parametrize("version", [114, 117])
def test_stata_before_version_14_requires_the_encoding_option_for_non_ascii_text(version):
    data = encode_stata("Москва", version)
    with pytest.raises(DecodeError, match=r"does not declare its encoding\. Set 'encoding'"):
        read_file(data, "a.dta")
    assert read_file(data, "a.dta", encoding="cp1251").get_labels(0) == ["Москва"]
    assert read_file(encode_stata("Oslo", version), "a.dta").get_labels(0) == ["Oslo"]
    assert read_file(encode_stata("Москва", 118), "a.dta").get_labels(0) == ["Москва"]


@pytest.mark.parametrize("legacy_code", [2, 3])
def test_spss_without_a_declared_encoding_requires_the_option(tmp_path, legacy_code):
    path = tmp_path / "a.sav"
    data = encode_spss("Москва", legacy_code, path)
    with pytest.raises(DecodeError, match="'encoding'"):
        read_file(data)
    assert read_file(data, encoding="cp1251").get_labels(0) == ["Москва"]
    assert read_file(encode_spss("Oslo", legacy_code, path)).get_labels(0) == ["Oslo"]
    assert read_file(encode_spss("Москва", 1251, path)).get_labels(0) == ["Москва"]
