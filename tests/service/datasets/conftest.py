import secrets

import pytest

from tests.support.server import Server


@pytest.fixture(scope="session")
def data_root(tmp_path_factory):
    return tmp_path_factory.mktemp("lake")


@pytest.fixture(scope="session")
def lake_server(tmp_path_factory, data_root):
    """`max_cells` is so low that the source from `write_lake` is read in blocks."""
    settings = {"data_roots": data_root, "max_cells": 10_000, "job_retention_seconds": 2}
    with Server(tmp_path_factory.mktemp("store"), **settings) as server:
        yield server


@pytest.fixture
def lake_api(lake_server):
    return lake_server.api


@pytest.fixture
def directory(data_root):
    (path := data_root / secrets.token_hex(4)).mkdir()
    return path
