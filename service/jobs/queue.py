"""The interface of both job queues: submit, get and cancel a job, and get its response."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from methods.pipeline.model import Model
from model_store.datasets import DatasetStore
from model_store.store import ModelStore
from schemas.base import Notice
from schemas.errors import InvalidInputError, LatentiaError, UnavailableError
from service.datasets.destination import clean_destination
from service.jobs import idempotency
from service.jobs.job_store import JobRecord, JobStore
from service.jobs.payloads import PayloadStore
from service.jobs.pool import WorkerPool
from service.jobs.runner import JobRunner
from service.messages import OperationRequest, OperationResponse
from service.problems import build_problem_response
from service.settings import Settings

ReleaseCallback = Callable[[OperationRequest], None]
CLEANUP_INTERVAL_SECONDS = 60
RESPONSE_NOT_STORED_WARNING = Notice(
    code="answer_not_kept",
    message="The model is stored, but the response could not be saved (storage full or "
    "unavailable), so 'output' is omitted. /predict returns the same values.",
)

log = logging.getLogger(__name__)


class Queue(ABC):
    """Every method may block."""

    def __init__(
        self, settings: Settings, jobs: JobStore, models: ModelStore[Model], pool: WorkerPool
    ) -> None:
        self.settings, self.jobs, self._models = settings, jobs, models
        self.payloads = PayloadStore(models.storage, pool.directory)
        self.runner = JobRunner(settings, jobs, self.payloads, pool.fit_executor)

    def check_ready(self) -> None:  # noqa: B027 - a local queue is always available
        """Raise `UnavailableError` unless the queue can be reached and written."""

    @abstractmethod
    def check_capacity(self) -> None:
        """Raise `UnavailableError` if one more job would exceed `max_queued_jobs`."""

    def has_workers(self) -> bool:
        return True

    @abstractmethod
    def _enqueue(
        self,
        job: JobRecord,
        previous_job: JobRecord | None,
        request: OperationRequest,
        release: ReleaseCallback,
    ) -> bool:
        """Return False if a concurrent request has taken the job's key from `previous_job`."""

    @abstractmethod
    def remove_cancelled(self, job_id: str) -> None:
        """Remove a cancelled job from the queue."""

    @abstractmethod
    def _run_maintenance(self) -> None:
        """Called several times per `job_lease_seconds`."""

    @contextmanager
    def activate(self) -> Iterator[None]:
        closed = threading.Event()

        def run_periodically(task: Callable[[], None], seconds: float) -> None:
            while not closed.wait(seconds):
                try:
                    task()
                except LatentiaError:
                    pass  # The store or Redis is unavailable, which /ready reports.
                except Exception:  # If this thread ended, the lease of every long job would expire.
                    log.exception("Queue maintenance failed")

        cleanup_interval = min(CLEANUP_INTERVAL_SECONDS, self.settings.job_retention_seconds)
        tasks = [
            (self._run_maintenance, self.settings.heartbeat_seconds),
            (self.payloads.remove_expired, cleanup_interval),
            (
                partial(DatasetStore(self._models.storage).run_due_cleanups, clean_destination),
                cleanup_interval,
            ),
        ]
        for task in tasks:
            threading.Thread(target=run_periodically, args=task, daemon=True).start()
        try:
            yield
        finally:
            closed.set()

    def submit(
        self,
        operation: str,
        request: OperationRequest,
        key: str | None,
        client_waits: bool,
        release: ReleaseCallback,
    ) -> tuple[JobRecord, bool]:
        """Return `(job, is_new)`. For a new job, the queue calls `release` on `request`."""
        job = JobRecord(operation=operation, key=key, keeps_result=client_waits or key is not None)
        if key:
            job.fingerprint = idempotency.compute_fingerprint(request)
        while True:
            previous_job = self.jobs.find_by_key(key) if key else None
            if previous_job and (
                previous_job.operation != operation or previous_job.fingerprint != job.fingerprint
            ):
                raise InvalidInputError(
                    "This Idempotency-Key was first sent with another body or query. "
                    "Send the same request, or use a new key."
                )
            if previous_job and previous_job.status not in ("failed", "cancelled"):
                return previous_job, False
            if self._enqueue(job, previous_job, request, release):
                return job, True

    def get(self, job_id: str) -> JobRecord:
        job = self.jobs.get(job_id)
        if job.status == "succeeded":
            self._models.clear_lookup_cache()
        return job

    def cancel(self, job_id: str) -> JobRecord:
        self.jobs.get(job_id)  # Marks a lost job as failed, so that it is not cancelled.
        job = self.jobs.cancel(job_id)
        if job.status == "cancelled":
            self.remove_cancelled(job_id)
        return job

    def get_response(self, job: JobRecord) -> OperationResponse:
        """Return the response of a finished job, for a waiting client."""
        if job.error:
            return build_problem_response(job.error.status, job.error.detail)
        if job.result is None:
            return build_problem_response(
                409, f"This job was cancelled, through DELETE /jobs/{job.id}."
            )
        result = job.result
        response = OperationResponse(b"", result.media_type, result.status, result.headers)
        if job.key and job.model_id:
            self._models.get(job.model_id)  # A retry may come after the model was deleted.
        if result.payload:
            response.file = self.payloads.download(result.payload)
            if not job.key:
                self.payloads.delete(result.payload)
        elif job.model_id:
            document = self._models.get(job.model_id).document
            warnings = [*document.warnings, RESPONSE_NOT_STORED_WARNING]
            response.body = OperationResponse.from_schema(
                document.model_copy(update={"warnings": warnings})
            ).body
        else:
            raise UnavailableError("The job succeeded, but its response could not be stored.")
        return response
