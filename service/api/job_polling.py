"""Poll a job on behalf of a client that waits for its result."""

import asyncio
import time

from fastapi import Request
from starlette.concurrency import run_in_threadpool

from schemas.errors import UnavailableError
from service.jobs.job_store import JobRecord
from service.jobs.process import OperationCancelled
from service.jobs.queue import Queue

# The end of a small fit is detected within milliseconds, and a long fit costs five polls a second.
MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.005, 0.2


def watch_disconnect(request: Request) -> asyncio.Future[object]:
    """Return a future for `http.disconnect`, the only ASGI message that follows the body."""
    return asyncio.ensure_future(request.receive())


async def wait_for_job(request: Request, queue: Queue, job: JobRecord, is_owner: bool) -> JobRecord:
    """Return the finished job. If waiting ends earlier and `is_owner` is set, cancel the job."""
    interval, lease_seconds = MIN_POLL_SECONDS, queue.settings.job_lease_seconds
    polled_at = worker_seen_at = time.monotonic()
    has_workers, disconnected = True, watch_disconnect(request)
    try:
        while has_workers and not job.is_finished and not disconnected.done():
            await asyncio.wait([disconnected], timeout=interval)
            interval = min(interval * 1.2, MAX_POLL_SECONDS)
            try:
                job = await run_in_threadpool(queue.get, job.id)
                polled_at = time.monotonic()
                if job.status != "queued" or await run_in_threadpool(queue.has_workers):
                    worker_seen_at = polled_at
                has_workers = polled_at < worker_seen_at + lease_seconds
            except UnavailableError:
                # The job survives a short outage of the job store, so the request must too.
                if time.monotonic() > polled_at + lease_seconds:
                    raise
        if is_owner and not job.is_finished:
            await run_in_threadpool(queue.cancel, job.id)
        if not has_workers:
            raise UnavailableError("No worker takes fits from the queue. Start `latentia worker`.")
        if disconnected.done():
            raise OperationCancelled
        return job
    finally:
        disconnected.cancel()
