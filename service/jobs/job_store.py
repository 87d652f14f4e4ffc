"""Job records and their state transitions, shared by the SQLite and Redis stores.

    queued <-> running -> succeeded
       \\----------\\-----> failed, cancelled

Each transition is one transaction, so any process may perform it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from model_store.layout import generate_id
from schemas.errors import NotFoundError, quote_text
from schemas.jobs import Job, JobList, JobProgress, Status
from schemas.responses import Problem
from service import metrics
from service.jobs.payloads import PayloadName
from service.jobs.settings import JobSettings
from service.messages import OperationResponse, PredictionCounts
from service.problems import build_problem_response

LOST_JOB_MESSAGE = (
    "The process that owned this job stopped before it finished. Send the request again."
)


get_utc_now = partial(datetime.now, UTC)


class StoredResponse(BaseModel):
    """The response of a successful job. `payload` names the stored body."""

    status: int
    media_type: str
    headers: dict[str, str]
    payload: PayloadName | None = None


class JobRecord(Job):
    model_config = ConfigDict(extra="ignore")  # During an upgrade, a newer release may write it.

    id: str = Field(default_factory=generate_id)
    status: Status = "queued"
    progress: JobProgress = JobProgress(stage="queued", fraction=0)
    model_id: str | None = None
    dataset_id: str | None = None
    error: Problem | None = None
    created_at: datetime = Field(default_factory=get_utc_now)
    started_at: datetime | None = None
    finished_at: datetime | None = None

    operation: str
    key: str | None = None
    """The digest of its Idempotency-Key."""
    fingerprint: str = ""
    keeps_result: bool = False
    """Whether to store the response body, for a waiting client or an idempotent retry."""
    attempt: int = 0
    """The number of times that the job has started. Only the latest attempt may update it."""
    storing: bool = False
    """Set while the job writes to the store, during which it cannot be cancelled."""
    result: StoredResponse | None = None

    @property
    def is_finished(self) -> bool:
        return self.status not in ("queued", "running")

    def to_schema(self) -> Job:
        return Job(**{name: getattr(self, name) for name in Job.model_fields})

    def with_changes(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def as_finished(self, status: Status, **changes: Any) -> Self:
        return self.with_changes(status=status, finished_at=get_utc_now(), **changes)

    def as_failed(self, error_response: OperationResponse) -> Self:
        return self.as_finished("failed", error=Problem.model_validate_json(error_response.body))

    def as_lost(self) -> Self:
        return self.as_failed(build_problem_response(503, LOST_JOB_MESSAGE))


RecordUpdate = Callable[[JobRecord], JobRecord]


class JobStore(ABC):
    """Every method may block, and may raise `UnavailableError` or `StorageFullError`."""

    def __init__(self, settings: JobSettings) -> None:
        self._settings = settings

    @abstractmethod
    def find(self, job_id: str) -> JobRecord | None: ...

    @abstractmethod
    def find_by_key(self, key: str) -> JobRecord | None:
        """Return the latest job with this idempotency key digest."""

    @abstractmethod
    def count_by_status(self) -> dict[Status, int]:
        """Return the number of retained jobs by status. Zero counts may be omitted."""

    @abstractmethod
    def _list_newest(self, cursor: str, limit: int) -> list[JobRecord]:
        """Return up to `limit` jobs whose ids sort after `cursor`, newest first."""

    @abstractmethod
    def _update(self, job_id: str, change: RecordUpdate) -> JobRecord | None:
        """Apply `change` in one transaction. Return the updated record, or None if not found."""

    def get(self, job_id: str) -> JobRecord:
        return self.find(job_id) or self._raise_not_found(job_id)

    def list_page(self, limit: int, cursor: str | None) -> JobList:
        jobs = [job.to_schema() for job in self._list_newest(cursor or "", limit + 1)]
        return JobList(jobs=jobs[:limit], next=jobs[limit - 1].id if len(jobs) > limit else None)

    def update(self, job_id: str, change: RecordUpdate) -> JobRecord:
        """Apply `change` unless the job has finished, and return the record."""
        updated = self._update(job_id, lambda job: job if job.is_finished else change(job))
        return updated or self._raise_not_found(job_id)

    def start(self, job_id: str) -> JobRecord:
        def change(job: JobRecord) -> JobRecord:
            return job.with_changes(
                status="running",
                progress=JobProgress(stage="starting", fraction=job.progress.fraction),
                started_at=job.started_at or get_utc_now(),
                attempt=job.attempt + 1,
                storing=False,
            )

        return self.update(job_id, change)

    def cancel(self, job_id: str) -> JobRecord:
        return self.update(job_id, lambda job: job if job.storing else job.as_finished("cancelled"))

    def count_rows(self, counts: PredictionCounts) -> None:
        """Add a scoring job's rows to the metrics of one HTTP process."""
        metrics.count_rows(counts)

    def collect_row_counts(self) -> None:  # noqa: B027 - local jobs are counted directly
        """Move the counts from `latentia worker`, which serves no metrics, to this process."""

    def mark_succeeded(
        self, job_id: str, result: StoredResponse, applied_model_id: str | None = None
    ) -> JobRecord:
        location = result.headers.get("Location", "")

        def change(job: JobRecord) -> JobRecord:
            if job.is_finished and not job.storing:
                return job
            # This includes a job that was marked as lost while storing: its output exists.
            return job.as_finished(
                "succeeded",
                progress=JobProgress(stage="done", fraction=1),
                model_id=location.partition("/models/")[2] or applied_model_id,
                dataset_id=location.partition("/datasets/")[2] or None,
                error=None,
                result=result,
            )

        return self._update(job_id, change) or self._raise_not_found(job_id)

    def _raise_not_found(self, job_id: str) -> JobRecord:
        raise NotFoundError(
            f"There is no job {quote_text(job_id)}. A finished job is retained for "
            f"{self._settings.job_retention_seconds:,g} seconds; its model remains in GET /models."
        )
