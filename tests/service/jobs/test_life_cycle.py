"""The job life cycle on both queues. With Redis, the store is S3."""

import json
import re
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.support.api import assert_error, assert_status
from tests.support.data import EXAMPLES
from tests.support.deployment import (
    ASYNC,
    FAST_FIT,
    NPY,
    QUEUES,
    ROWS,
    SLOW_FIT,
    Deployment,
    cancel_job,
    encode_npy,
    get_job,
    has_exited,
    list_model_names,
    submit_job,
    wait_for_status,
)
from tests.support.server import wait_until

TIMESTAMP_FIELDS = ["created_at", "started_at", "finished_at"]
API_KEY, OTHER_API_KEY = "a" * 32, "b" * 32


@pytest.fixture(scope="module", params=QUEUES)
def service(request, tmp_path_factory):
    settings = {"fit_workers": 2, "max_queued_jobs": 4, "api_keys": f"{API_KEY},{OTHER_API_KEY}"}
    if request.param == "redis":
        s3 = request.getfixturevalue("s3")
        settings |= {"store": s3.create_store(), "env": s3.env}
    deployment = Deployment(request.param, tmp_path_factory.mktemp("jobs"), **settings)
    deployment.api.headers["Authorization"] = f"Bearer {API_KEY}"
    with deployment:
        yield deployment


@pytest.fixture(scope="module")
def replica_api(service):
    """Another HTTP process of the same service."""
    with service.create_replica() as replica:
        replica.api.headers["Authorization"] = f"Bearer {API_KEY}"
        yield replica.api


def test_any_replica_reports_job_and_serves_its_model(service, replica_api):
    accepted = service.api.post("/fit", json=FAST_FIT, headers={"Prefer": "wait=1, Respond-Async"})
    job = assert_status(accepted, 202)
    assert accepted.headers["location"] == f"/jobs/{job['id']}"
    assert job.keys() == {
        "id",
        "status",
        "progress",
        "model_id",
        "dataset_id",
        "error",
        *TIMESTAMP_FIELDS,
    }
    assert (job["started_at"], job["finished_at"]) == (None, None)
    finished_job = wait_for_status(replica_api, job, "succeeded")
    assert (finished_job["progress"], finished_job["error"]) == (
        {"stage": "done", "fraction": 1},
        None,
    )
    created, started, finished = (
        datetime.fromisoformat(finished_job[name]) for name in TIMESTAMP_FIELDS
    )
    assert created < started < finished < datetime.now(UTC)
    sync_result = service.api.fit("pca", ROWS)
    assert (
        assert_status(replica_api.get(f"/models/{finished_job['model_id']}"))["summary"]
        == sync_result["summary"]
    )
    assert cancel_job(replica_api, job) == finished_job


def test_failed_job_error_equals_synchronous_error(service):
    body = {"method": "pca", "data": [[1, 1], [1, 1]]}
    sync_result = service.api.post("/fit", json=body)
    assert sync_result.is_client_error
    assert (
        wait_for_status(service.api, submit_job(service.api, body), "failed")["error"]
        == sync_result.json()
    )


INVALID_OPTIONS = {"method": "kmeans", "n_clusters": "-1"}


@pytest.mark.parametrize(
    "request_arguments",
    [
        {"json": {"method": "pcb", "data": ROWS}},
        {"content": b"", "params": {"method": "pca"}},
        {"content": encode_npy(np.array(ROWS)), "params": INVALID_OPTIONS},
        {"files": {"file": b"1,2\n" * 2**19}, "data": INVALID_OPTIONS},
    ],
    ids=["json", "no body", "query", "large form"],
)
def test_invalid_option_is_rejected_before_queueing(service, request_arguments):
    sync_result = service.api.post("/fit", **request_arguments)
    assert sync_result.is_client_error
    assert (
        assert_status(
            service.api.post("/fit", headers=ASYNC, **request_arguments), sync_result.status_code
        )
        == sync_result.json()
    )


def test_jobs_are_listed_newest_first_and_counted(service, replica_api):
    def get_job_counts():
        samples = re.findall(
            r'latentia_jobs{state="(\w+)"} (\S+)', replica_api.get("/metrics").text
        )
        return Counter({state: float(count) for state, count in samples})

    finished_job = wait_for_status(service.api, submit_job(service.api, FAST_FIT), "succeeded")
    slow_jobs = [
        wait_for_status(service.api, submit_job(service.api, SLOW_FIT), "running") for _ in range(2)
    ]
    cancelled, queued = (
        cancel_job(replica_api, submit_job(service.api, FAST_FIT)),
        submit_job(service.api, SLOW_FIT),
    )
    listed, page = [], {"next": ""}
    while page["next"] is not None:
        query = {"cursor": page["next"]} if page["next"] else {}
        page = assert_status(replica_api.get("/jobs", params={"limit": 2} | query))
        listed += page["jobs"]
    newest = [queued, cancelled, *reversed(slow_jobs), finished_job]
    assert [job["id"] for job in listed[:5]] == [job["id"] for job in newest]
    assert (listed[0], listed[1], listed[4]) == (queued, cancelled, finished_job)
    assert get_job_counts() == Counter(job["status"] for job in listed)
    for job in (queued, *slow_jobs):
        cancel_job(replica_api, job)


def test_unknown_job_returns_404(service):
    assert "no job 'nope'" in assert_error(service.api.get("/jobs/nope"), 404)
    assert_error(service.api.delete("/jobs/nope"), 404)


def test_large_request_and_response_bodies_are_not_truncated(service):
    X = np.random.default_rng(0).normal(size=(60_000, 6))
    options = {"method": "pca", "n_components": 6, "scale": "none", "return_output": True}
    model = assert_status(
        service.api.post("/fit", params=options, content=encode_npy(X), headers=NPY), 201
    )
    reconstructed = np.array(model["output"]["data"]) @ model["summary"]["components"]
    np.testing.assert_allclose(reconstructed, X - X.mean(axis=0), atol=1e-9)


def test_any_replica_cancels_job_without_affecting_other_jobs(service, replica_api):
    cancelled_job = submit_job(service.api, SLOW_FIT | {"name": "doomed"})
    wait_for_status(replica_api, cancelled_job, "running")
    worker = service.wait_for_busy_worker()
    wait_until(lambda: get_job(replica_api, cancelled_job)["progress"]["fraction"] > 0)
    assert get_job(replica_api, cancelled_job)["progress"]["stage"] not in (
        "queued",
        "starting",
        "done",
    )
    other_job = submit_job(service.api, SLOW_FIT)
    wait_for_status(replica_api, other_job, "running")
    assert cancel_job(replica_api, cancelled_job)["status"] == "cancelled"
    wait_until(lambda: has_exited(worker), timeout=10)
    service.api.fit("pca", ROWS)
    assert get_job(replica_api, cancelled_job)["status"] == "cancelled"
    assert get_job(replica_api, other_job)["status"] == "running"
    cancel_job(replica_api, other_job)


def test_job_cancelled_before_storing_saves_no_model(service):
    service.api.fit("pca", ROWS)
    with service.suspend_workers():
        job = submit_job(service.api, FAST_FIT | {"name": "late"})
        wait_for_status(service.api, job, "running")
        cancel_job(service.api, job)
    service.api.fit("pca", ROWS)
    assert get_job(service.api, job)["status"] == "cancelled"
    assert "late" not in list_model_names(service.api)


def test_client_disconnect_cancels_fit(service):
    body = json.dumps(SLOW_FIT).encode()
    head = (
        f"POST /fit HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {API_KEY}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", service.server.port)) as connection:
        connection.sendall(head.encode() + body)
        worker = service.wait_for_busy_worker()
    wait_until(lambda: has_exited(worker), timeout=10)


def test_job_is_retried_once_after_worker_kill_without_affecting_other_jobs(service):
    killed_job = submit_job(service.api, SLOW_FIT)
    first = service.wait_for_busy_worker()
    other_job = submit_job(service.api, SLOW_FIT)
    other_worker = service.wait_for_busy_worker(exclude=[first])
    first.kill()
    second = service.wait_for_busy_worker(exclude=[first, other_worker])
    assert get_job(service.api, killed_job)["status"] == "running"
    second.kill()
    error = wait_for_status(service.api, killed_job, "failed")["error"]
    assert (error["status"], "was killed" in error["detail"]) == (503, True)
    service.api.fit("pca", ROWS)
    assert not has_exited(other_worker)
    assert cancel_job(service.api, other_job)["status"] == "cancelled"


def test_full_queue_rejects_only_fits(service):
    model = service.api.fit("pca", ROWS)
    running = [
        wait_for_status(service.api, submit_job(service.api, SLOW_FIT), "running") for _ in range(2)
    ]
    queued = [
        submit_job(service.api, FAST_FIT | {"name": f"waiting-{index}"}) for index in range(4)
    ]
    for headers in ({}, ASYNC, {"Idempotency-Key": "when full"}):
        response = service.api.post("/fit", json=FAST_FIT, headers=headers)
        assert "max_queued_jobs" in assert_error(response, 503)
        assert int(response.headers["retry-after"]) > 0
    assert service.api.transform(model, ROWS).shape[0] == 3
    assert service.api.get(f"/models/{model['id']}/export").status_code == 200

    cancel_job(service.api, queued[0])
    queued[0] = submit_job(service.api, FAST_FIT, **{"Idempotency-Key": "when full"})
    for job in running:
        cancel_job(service.api, job)
    for job in queued:
        wait_for_status(service.api, job, "succeeded")
    assert "waiting-0" not in list_model_names(service.api)


def test_concurrent_requests_with_same_idempotency_key_share_one_model(service, replica_api):
    def send_fit(api):
        body = FAST_FIT | {"name": "once", "return_output": True}
        return api.post("/fit", json=body, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(6) as executor:
        first, *retries = executor.map(send_fit, [service.api, replica_api] * 3)
    model = assert_status(first, 201)
    assert [assert_status(retry, 201) for retry in retries] == [model] * 5
    assert {retry.headers["location"] for retry in retries} == {f"/models/{model['id']}"}
    assert list_model_names(service.api).count("once") == 1
    service.api.delete(f"/models/{model['id']}")
    assert_error(send_fit(service.api), 404)


def test_idempotency_key_is_bound_to_content_and_client(service):
    key = {"Idempotency-Key": "bound"}
    job = wait_for_status(service.api, submit_job(service.api, FAST_FIT, **key), "succeeded")
    assert submit_job(service.api, FAST_FIT, **key) == job
    assert (
        assert_status(service.api.post("/fit", json=FAST_FIT, headers=key), 201)["id"]
        == job["model_id"]
    )
    for change in ({"json": FAST_FIT | {"name": "x"}}, {"json": FAST_FIT, "params": {"name": "x"}}):
        assert "Idempotency-Key" in assert_error(service.api.post("/fit", headers=key, **change))
    other_client_response = service.api.post(
        "/fit", json=FAST_FIT, headers=key | {"Authorization": f"Bearer {OTHER_API_KEY}"}
    )
    assert assert_status(other_client_response, 201)["id"] != job["model_id"]
    assert "255" in assert_error(
        service.api.post("/fit", json=FAST_FIT, headers={"Idempotency-Key": "k" * 256})
    )


def test_form_with_new_boundary_matches_idempotency_key(service):
    file = ("faithful.csv", (EXAMPLES / "faithful.csv").read_bytes())
    form = {"files": {"file": file}, "data": {"method": "pca"}}
    first, retry = (
        service.api.post("/fit", headers={"Idempotency-Key": "form"}, **form) for _ in range(2)
    )
    assert first.request.headers["content-type"] != retry.request.headers["content-type"]
    assert assert_status(first, 201) == assert_status(retry, 201)


def test_retry_after_cancellation_creates_new_job(service):
    key = {"Idempotency-Key": "anew"}
    first = cancel_job(service.api, submit_job(service.api, SLOW_FIT, **key))
    second = cancel_job(service.api, submit_job(service.api, SLOW_FIT, **key))
    assert first["id"] != second["id"]
