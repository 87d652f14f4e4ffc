import io

import openpyxl
import pytest
from latentia_client import Client

from methods.registry import METHODS
from service.codecs.result_sheets import Sheet, write_workbook
from service.codecs.tables.formats import XLSX
from tests.support.api import make_table_members
from tests.support.data import load_penguins

ROWS = load_penguins()[0][::6].rename(columns={"body_mass_g": "=1+1"})


def read_sheets(response):
    assert (response.status_code, response.headers["content-type"]) == (200, XLSX)
    workbook = openpyxl.load_workbook(io.BytesIO(response.content))
    assert all(cell.data_type != "f" for sheet in workbook for row in sheet for cell in row)
    return {sheet.title: list(sheet.values) for sheet in workbook}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_report_has_workbook(api, method):
    fast_params = {"draws": 20} if "draws" in METHODS[method].Params.model_fields else {}
    model = api.fit(method, ROWS, fast_params)
    sheets = read_sheets(api.get(f"/models/{model['id']}/report", headers={"Accept": XLSX}))
    assert all(len(rows) > 1 for rows in sheets.values())
    assert ("Warnings" in sheets) == bool(model["warnings"])
    if method == "cfa":
        last = model["summary"]["parameters"][3]
        name, *numbers = sheets["Loadings"][-1][:3]
        assert name == "factor =~ =1+1"
        assert numbers == pytest.approx([last["estimate"], last["se"]], rel=1e-14)


def test_client_downloads_workbook(api, server):
    with Client(server.url) as client:
        file = client.workbook(api.fit("pca", ROWS)["id"])
    assert "Loadings" in openpyxl.load_workbook(io.BytesIO(file)).sheetnames


def test_diagnosis_has_workbook(api):
    sheets = read_sheets(
        api.post("/diagnose", json=make_table_members(ROWS), headers={"Accept": XLSX})
    )
    assert sheets["Features"][4][:3] == pytest.approx(("=1+1", 0, ROWS["=1+1"].mean()))
    assert sheets["Key figures"][1][:2] == ("Usable rows", len(ROWS))


def test_invalid_and_long_titles_become_distinct_sheets():
    titles = ["a/b: [c]?", "x" * 40, "x" * 41, "'quoted'"]
    file = write_workbook([Sheet(title, ["n"], [[1]]) for title in titles])
    assert len(openpyxl.load_workbook(io.BytesIO(file)).sheetnames) == 4
