"""Datasets that release 0.2.0 stored return the same documents and rows.

In the frozen files, `$ROOT` replaces the directory that contained `store/` and `lake/`.
"""

import json
import os
import shutil

import pytest

from tests.support.api import assert_status
from tests.support.server import ROOT, Server

FROZEN = ROOT / "tests" / "frozen" / "format_2" / "datasets"
EXPECTED = json.loads((FROZEN / "expected.json").read_text())


@pytest.fixture(scope="module")
def frozen_root(tmp_path_factory):
    root = shutil.copytree(FROZEN, tmp_path_factory.mktemp("frozen") / "root")
    for path in [*root.glob("store/datasets/*"), *root.glob("store/rows/*-manifest.json")]:
        path.write_text(path.read_text().replace("$ROOT", str(root)))
    for name, modified_ns in EXPECTED["modified_ns"].items():
        os.utime(root / "lake" / name, ns=(modified_ns, modified_ns))
    return root


@pytest.fixture(scope="module")
def frozen_api(frozen_root):
    with Server(frozen_root / "store", data_roots=frozen_root / "lake") as server:
        yield server.api


@pytest.mark.parametrize("name", EXPECTED["datasets"])
def test_frozen_dataset_has_the_same_document_and_rows(frozen_api, frozen_root, name):
    expected = json.loads(json.dumps(EXPECTED["datasets"][name]).replace("$ROOT", str(frozen_root)))
    path = f"/datasets/{expected['document']['id']}"
    new_members = {"follow": False, "filters": [], "model_id": None}
    assert assert_status(frozen_api.get(path)) == expected["document"] | new_members
    assert assert_status(frozen_api.get(f"{path}/data")) == expected["rows"]
