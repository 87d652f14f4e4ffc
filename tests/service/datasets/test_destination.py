"""A scoring job's destination holds one whole result or none, despite races and kills."""

import os
import secrets
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pandas as pd
import pytest
from pyarrow import parquet

from model_store.datasets import GRACE_SECONDS, DatasetStore
from model_store.layout import generate_id
from model_store.storage import open_output_storage, open_storage
from schemas.errors import InvalidInputError
from service.datasets.destination import Destination, Receipt, clean_destination
from service.datasets.files import CLAIM_NAME
from service.datasets.listing import list_source
from service.messages import PredictionCounts
from tests.support.api import assert_status
from tests.support.datasets import (
    make_clustered_frame,
    register_source,
    try_score_dataset,
    wait_for_job,
    write_parquet_files,
)
from tests.support.deployment import FAULT_ROUNDS, QUEUES, Deployment, list_workers
from tests.support.server import ROOT, wait_until

FEATURES = ["a", "b", "c"]
DRAFT_NAMES = ["0", "1", "2"]
SUSPENDING_PUBLISHER = """
import os, signal, sys
from service.datasets import destination as module

location, receipt, target_prefix = sys.argv[1:]
destination, module.MAX_CONCURRENT_REQUESTS = module.Destination(location), 1
rename = type(destination.storage).rename

def suspend_and_rename(storage, key, target):
    if target.startswith(f"{location}/{target_prefix}"):
        os.kill(os.getpid(), signal.SIGSTOP)
    return rename(storage, key, target)

type(destination.storage).rename = suspend_and_rename
destination.publish(module.Receipt.model_validate_json(receipt), ["0", "1", "2"], [], 60)
"""


@pytest.fixture(params=["local", "s3"])
def root(request, tmp_path, monkeypatch):
    if request.param == "local":
        return str(tmp_path)
    s3 = request.getfixturevalue("s3")
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    return s3.create_store()


def list_files(location):
    return sorted(open_output_storage(location).list_files(location))


def make_result_names(result_id):
    return ["_SUCCESS", *(f"part-{name}-{result_id}.parquet" for name in DRAFT_NAMES)]


def write_drafts(location):
    counts = PredictionCounts("", None, 0, 0, 0)
    receipt = Receipt(job_id=None, result_id=generate_id(), counts=counts, warnings=[])
    writer = Destination(location).get_draft_writer(receipt.result_id)
    writer.create_token()
    for name in DRAFT_NAMES:
        writer.write(name, b"rows")
    return receipt


def try_publish(location, receipt, root, lease_seconds=60):
    try:
        Destination(location).publish(receipt, DRAFT_NAMES, [root], lease_seconds)
    except InvalidInputError:
        Destination(location).clean_up(receipt.result_id)
        return False
    return True


@contextmanager
def suspend_publisher(location, target_prefix):
    """Provide a process that is stopped before it renames a draft to `target_prefix`."""
    receipt = write_drafts(location).model_dump_json()
    command = [sys.executable, "-c", SUSPENDING_PUBLISHER, location, receipt, target_prefix]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("paths", [["out"] * 4, ["out", "out/a", "out/a/b", "out/a/b/c"]])
def test_exactly_one_concurrent_publisher_succeeds(root, paths):
    for _ in range(FAULT_ROUNDS):
        parent = f"{root}/{secrets.token_hex(4)}"
        locations = [f"{parent}/{path}" for path in paths]
        receipts = list(map(write_drafts, locations))
        with ThreadPoolExecutor(4) as executor:
            outcomes = list(executor.map(try_publish, locations, receipts, [root] * 4))
        assert sum(outcomes) == 1
        winner = outcomes.index(True)
        names = make_result_names(receipts[winner].result_id)
        assert list_files(parent) == [f"{paths[winner]}/{name}" for name in names]


@pytest.mark.parametrize(("path", "target_prefix"), [("out", "part-1"), ("out/a", "_SUCCESS")])
def test_stale_owner_cannot_publish_after_a_takeover(root, path, target_prefix):
    with suspend_publisher(f"{root}/{path}", target_prefix) as process:
        for source in [root, f"{root}/{path}", f"{root}/{list_files(root)[-1]}"]:
            with pytest.raises(InvalidInputError, match="unfinished output"):
                list_source(source, [root])
        Destination(f"{root}/out").check_available([root])
        receipt = write_drafts(f"{root}/out")
        assert try_publish(f"{root}/out", receipt, root, lease_seconds=0.1)
        process.send_signal(signal.SIGCONT)
        assert "Another job has claimed" in process.communicate()[1]
    assert list_files(f"{root}/out") == make_result_names(receipt.result_id)


def test_task_that_outlives_its_job_leaves_no_draft(root):
    destination, result_id = Destination(root), write_drafts(root).result_id
    destination.clean_up(result_id)
    with pytest.raises(InvalidInputError):
        destination.get_draft_writer(result_id).write("3", b"rows")
    assert list_files(root) == []


@pytest.mark.parametrize("root", ["s3"], indirect=True)
def test_directory_marker_is_an_empty_destination(root):
    url = root.replace("s3:/", os.environ["AWS_ENDPOINT"])
    httpx.put(f"{url}/out/", trust_env=False).raise_for_status()
    Destination(f"{root}/out").check_available([root])
    assert try_publish(f"{root}/out", write_drafts(f"{root}/out"), root)


def test_scheduled_cleanup_deletes_only_unfinished_output(tmp_path):
    store = DatasetStore(open_storage(str(tmp_path / "store")))
    killed, finished = (str(tmp_path / name) for name in ("killed", "finished"))
    with suspend_publisher(killed, "part-1"):
        killed_id = Path(killed, CLAIM_NAME).read_text()
    receipt = write_drafts(finished)
    assert try_publish(finished, receipt, finished)
    Path(finished, "_SUCCESS").unlink()
    for result_id, location in [(killed_id, killed), (receipt.result_id, finished)]:
        with store.write_transaction(result_id, -2 * GRACE_SECONDS, location):
            store.storage.put(f"rows/{result_id}-0.parquet", b"x")
    store.run_due_cleanups(clean_destination)
    assert list_files(killed) == list_files(str(tmp_path / "store")) == []
    assert list_files(finished) == make_result_names(receipt.result_id)[1:]


@pytest.mark.parametrize("queue", QUEUES)
def test_job_survives_a_kill_a_promotion_and_the_deletion_of_its_input(queue, tmp_path):
    (source := tmp_path / "rows").mkdir()
    frame, destination = write_parquet_files(source, n_files=40), tmp_path / "out"
    with Deployment(queue, tmp_path, data_roots=tmp_path, max_cells=10_000) as deployment:
        api, rows = deployment.api, make_clustered_frame(300)[FEATURES]
        model, dataset = api.fit("pca", rows, name="orders"), register_source(api, source)
        # This claim has no live owner, and delays the job just before it publishes.
        destination.mkdir()
        (claim := destination / CLAIM_NAME).write_text("a" * 32)
        response = try_score_dataset(api, {"id": "orders"}, dataset, destination=str(destination))
        [first_receipt] = wait_until(lambda: list(destination.glob(".*-receipt.draft")))
        for worker in list_workers(deployment.worker_host):
            worker.kill()
        wait_until(lambda: set(destination.glob(".*-receipt.draft")) - {first_receipt})
        assert api.fit("pca", rows, name="orders")["id"] != model["id"]
        assert api.delete(f"/datasets/{dataset['id']}").status_code == 204
        claim.unlink(missing_ok=True)

        job = wait_for_job(api, assert_status(response, 202))
        assert (job["status"], job["model_id"]) == ("succeeded", model["id"])
        result = assert_status(api.get(f"/datasets/{job['dataset_id']}"))
        assert (result["model_id"], result["n_rows"]) == (model["id"], 6000)
        for _ in range(2):
            assert 'latentia_rows_scored_total{model="orders"} 6000.0' in api.get("/metrics").text
    assert pd.read_parquet(destination)["index"].tolist() == frame["order_id"].tolist()
    success, *parts = sorted(destination.iterdir())
    assert (success.name, len(parts)) == ("_SUCCESS", 40)
    assert parquet.read_metadata(parts[0]).metadata[b"latentia.model_id"].decode() == model["id"]
