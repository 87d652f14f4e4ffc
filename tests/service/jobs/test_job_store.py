"""Race conditions in job state transitions, reproduced deterministically."""

import threading

import pytest

from service.jobs.job_store import JobRecord, StoredResponse
from service.jobs.local_queue import LocalQueue, SqliteJobStore
from service.jobs.pool import WorkerPool
from service.operations.runtime import Runtime
from service.settings import Settings

STORED_RESPONSE = StoredResponse(
    status=201, media_type="application/json", headers={"Location": "/models/abc"}
)


def create_store_with_job(directory, **settings):
    jobs = SqliteJobStore(Settings(store=str(directory), **settings))
    job = JobRecord(operation="fit", key="key")
    assert jobs.add(job, None)
    return jobs, jobs.start(job.id)


@pytest.mark.parametrize("storing", [False, True])
def test_lost_job_stays_failed_unless_it_was_storing(tmp_path, storing):
    jobs, job = create_store_with_job(tmp_path, job_lease_seconds=1e-9)
    jobs.update(job.id, lambda job: job.with_changes(storing=storing))
    assert jobs.count_by_status() == {"failed": 1}
    SqliteJobStore(Settings(store=str(tmp_path))).renew_leases([job.id])
    assert jobs.get(job.id).status == "failed"
    assert jobs.mark_succeeded(job.id, STORED_RESPONSE).model_id == ("abc" if storing else None)


def test_only_one_concurrent_retry_acquires_idempotency_key(tmp_path):
    jobs, first = create_store_with_job(tmp_path)
    second, third = (JobRecord(operation="fit", key="key") for _ in range(2))
    assert not jobs.add(second, None)
    jobs.cancel(first.id)
    assert (jobs.add(second, first), jobs.add(third, first)) == (True, False)
    assert jobs.find_by_key("key") == second


def test_maintenance_continues_after_unexpected_error(tmp_path):
    maintenance_calls = threading.Semaphore(0)

    class FailingQueue(LocalQueue):
        def _run_maintenance(self):
            maintenance_calls.release()
            raise ValueError

    settings = Settings(store=str(tmp_path), job_lease_seconds=0.05)
    with FailingQueue(
        settings, Runtime.open(settings).store, WorkerPool(settings, tmp_path)
    ).activate():
        assert all(maintenance_calls.acquire(timeout=30) for _ in range(2))
