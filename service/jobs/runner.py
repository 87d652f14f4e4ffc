"""Run one attempt of a job, for either queue."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial

from schemas.errors import LatentiaError, NotFoundError, UnavailableError
from schemas.jobs import JobProgress
from service.jobs.job_store import JobRecord, JobStore, RecordUpdate, StoredResponse
from service.jobs.payloads import PayloadStore
from service.jobs.pool import BoundedExecutor
from service.jobs.process import OperationCancelled
from service.jobs.settings import JobSettings
from service.messages import OperationRequest, OperationResponse
from service.operations.registry import JOB_OPERATIONS
from service.operations.runtime import ResultT, Runtime
from service.problems import to_problem_response

RETRY_INTERVAL_SECONDS = 0.25

log = logging.getLogger(__name__)


@dataclass
class JobRunner:
    settings: JobSettings
    jobs: JobStore
    payloads: PayloadStore
    executor: BoundedExecutor

    def run(
        self, job_id: str, request_context: AbstractContextManager[OperationRequest]
    ) -> JobRecord:
        """Run the job in a worker process, and return its updated record."""
        job = self.retry_while_unavailable(lambda: self.jobs.start(job_id))
        if job.is_finished:
            return job
        started_at, attempt = time.perf_counter(), _Attempt(self, job)
        operation = partial(_run_job_operation, job.operation, job_id)
        try:
            with request_context as request:
                response = self.executor.run(operation, request, attempt)
        except OperationCancelled:
            job = self.jobs.get(job_id)
        except Exception as error:
            job = attempt.finish(to_problem_response(error))
        else:
            job = attempt.finish(response)
        seconds = round(time.perf_counter() - started_at, 3)
        fields = {"job_id": job_id, "status": job.status, "seconds": seconds}
        log.info("job", extra={"fields": fields})
        return job

    def retry_while_unavailable(self, step: Callable[[], ResultT]) -> ResultT:
        """Repeat `step` while the job store is unavailable, until this process shuts down."""
        while not self.executor.is_closed:
            with suppress(UnavailableError):
                return step()
            time.sleep(RETRY_INTERVAL_SECONDS)
        return step()


def _run_job_operation(
    name: str, job_id: str, request: OperationRequest, runtime: Runtime
) -> OperationResponse:
    return JOB_OPERATIONS[name](request, replace(runtime, job_id=job_id))


@dataclass
class _Attempt:
    """Monitors the worker, and stops it if the job is cancelled, deleted or restarted elsewhere."""

    runner: JobRunner
    job: JobRecord

    def report_progress(self, progress: JobProgress) -> None:
        def change(job: JobRecord) -> JobRecord:
            fraction = max(progress.fraction, job.progress.fraction)
            updated = JobProgress(stage=progress.stage, fraction=fraction)
            # A worker that died while storing leaves `storing` set for its replacement.
            return job.with_changes(progress=updated, storing=False)

        try:
            self._update_or_cancel(change)
        except NotFoundError:
            raise OperationCancelled from None
        except LatentiaError:
            pass  # The operation continues while the job store is unavailable.

    def begin_storing(self) -> None:
        self.runner.retry_while_unavailable(
            lambda: self._update_or_cancel(lambda job: job.with_changes(storing=True))
        )

    def finish(self, response: OperationResponse) -> JobRecord:
        runner = self.runner
        if response.status >= 400:
            return runner.retry_while_unavailable(
                lambda: self._update(lambda job: job.as_failed(response))
            )
        result = StoredResponse(
            status=response.status, media_type=response.media_type, headers=response.headers
        )
        # Keep the model even if the response cannot be stored: a name may already point to it.
        with suppress(LatentiaError):
            if self.job.keeps_result:
                seconds = runner.settings.job_retention_seconds
                result.payload = runner.payloads.put(response.file or response.body, seconds)
        if response.file:
            response.file.unlink(missing_ok=True)
        if counts := response.prediction_counts:
            with suppress(LatentiaError):
                runner.jobs.count_rows(counts)
        return runner.retry_while_unavailable(
            lambda: runner.jobs.mark_succeeded(
                self.job.id, result, counts.model_id if counts else None
            )
        )

    def _update(self, change: RecordUpdate) -> JobRecord:
        return self.runner.jobs.update(
            self.job.id, lambda job: change(job) if job.attempt == self.job.attempt else job
        )

    def _update_or_cancel(self, change: RecordUpdate) -> None:
        job = self._update(change)
        if job.is_finished or job.attempt != self.job.attempt:
            raise OperationCancelled
