"""What Dask logs about a failed task, and Dask workers with a different installation."""

import os
import subprocess
import sys
import traceback
from contextlib import ExitStack, contextmanager
from importlib.metadata import version

import pytest
from distributed import Client

from schemas.errors import InvalidInputError, UnavailableError
from service.datasets.source import FileSource
from tests.support.api import assert_error, assert_status
from tests.support.datasets import (
    register_source,
    try_score_dataset,
    wait_for_job,
    write_parquet_files,
)
from tests.support.server import ROOT, Server, find_free_port

INSTALLATIONS = {
    "has no Latentia": ("sitecustomize.py", "import sys; sys.modules['service'] = None"),
    "has Latentia 99.0": ("latentia-99.0.dist-info/METADATA", "Name: latentia\nVersion: 99.0\n"),
}
"""By the expected message: the path and content of a file that simulates the installation."""


@contextmanager
def run_dask(directory, *arguments):
    """`directory` is first on the import path, and holds the log."""
    options = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(directory), str(ROOT)])}
    with (directory / "dask.log").open("a") as log:
        command = [sys.executable, "-m", "dask", *arguments, *options]
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def run_worker(directory, address):
    with Client(address, timeout=120, set_as_default=False) as client:
        options = ["--no-nanny", "--nthreads=1", f"--local-directory={directory}"]
        worker_count = len(client.nthreads())
        with run_dask(directory, "worker", address, *options) as process:
            client.wait_for_workers(worker_count + 1, timeout=120)
            yield process


def simulate_installation(directory, expected_message):
    name, content = INSTALLATIONS[expected_message]
    (directory / name).parent.mkdir(exist_ok=True)
    (directory / name).write_text(content)


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("confidential")
    write_parquet_files(directory)
    return directory


@pytest.fixture(scope="module")
def scheduler_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("scheduler")


@pytest.fixture(scope="module")
def address(scheduler_directory):
    """The scheduler needs no Latentia."""
    simulate_installation(scheduler_directory, "has no Latentia")
    port = find_free_port()
    with run_dask(scheduler_directory, "scheduler", f"--port={port}"):
        yield f"tcp://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def api(address, source_directory, tmp_path_factory):
    settings = {"cluster": address, "data_roots": source_directory, "max_fit_seconds": 30}
    with Server(tmp_path_factory.mktemp("store"), **settings) as server:
        yield server.api


def assert_logs_contain_no_data(*directories):
    for directory in directories:
        log = (directory / "dask.log").read_text()
        assert "distributed." in log
        for text in ("confidential", ".parquet", "secret cell"):
            assert text not in log


def test_an_error_reaches_the_caller_but_no_dask_log(
    address, source_directory, scheduler_directory, tmp_path
):
    def reject_block(block):
        raise InvalidInputError("Row 1 has 'secret cell'.")

    def raise_unexpected_error(block):
        raise KeyError("secret cell")

    def raise_unpicklable_error(block):
        raise ValueError("secret cell", (row for row in ()))

    source = FileSource.open(str(source_directory), address)
    with run_worker(tmp_path, address):
        with pytest.raises(
            InvalidInputError, match=r"In 'part-0\.parquet': Row 1 has 'secret cell'"
        ):
            list(source.map(reject_block))
        with pytest.raises(KeyError, match="secret cell") as caught:
            list(source.map(raise_unexpected_error))
        assert traceback.extract_tb(caught.tb)[-1].name == "raise_unexpected_error"
        with pytest.raises(RuntimeError, match="ValueError"):
            list(source.map(raise_unpicklable_error))
    assert_logs_contain_no_data(tmp_path, scheduler_directory)


@pytest.mark.parametrize("expected_message", INSTALLATIONS)
def test_a_worker_with_another_installation_gives_503(
    api, address, source_directory, scheduler_directory, tmp_path, expected_message
):
    simulate_installation(tmp_path, expected_message)
    model = api.fit("pca", [[1, 2, 3], [2, 1, 5], [4, 4, 4]], columns=["a", "b", "c"])
    dataset = register_source(api, source_directory)
    with run_worker(tmp_path, address):
        detail = assert_error(
            api.post("/fit", json={"method": "pca", "dataset": dataset["id"]}), 503
        )
        job = wait_for_job(api, assert_status(try_score_dataset(api, model, dataset), 202))
    assert expected_message in detail
    assert version("latentia") in detail
    assert (job["error"]["status"], job["error"]["detail"]) == (503, detail)
    assert_logs_contain_no_data(tmp_path, scheduler_directory)


def test_a_worker_that_joins_during_a_pass_is_checked(address, source_directory, tmp_path_factory):
    correct_directory, outdated_directory = map(tmp_path_factory.mktemp, ("correct", "outdated"))
    simulate_installation(outdated_directory, "has no Latentia")
    results = FileSource.open(str(source_directory), address).map(lambda block: block.start)
    with ExitStack() as stack:
        correct_worker = stack.enter_context(run_worker(correct_directory, address))
        assert next(results) == 0
        stack.enter_context(run_worker(outdated_directory, address))
        correct_worker.kill()
        with pytest.raises(UnavailableError, match="has no Latentia"):
            list(results)
