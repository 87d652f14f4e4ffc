"""Asynchronous jobs and their status."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from schemas.base import Schema
from schemas.responses import Problem

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class JobProgress(Schema):
    stage: str
    """The current stage, such as `queued`, `reading`, `fitting`, `storing` or `done`."""
    fraction: float = Field(ge=0, le=1)
    """The completed fraction of the job. It never decreases."""


class Job(Schema):
    id: str
    status: Status
    progress: JobProgress
    model_id: str | None
    """After success, the id of the model that was fitted, or that scored the dataset."""
    dataset_id: str | None
    """The id of the result dataset, after a scoring job has succeeded."""
    error: Problem | None
    """For a failed job, the error that a synchronous request would have returned."""
    created_at: datetime
    started_at: datetime | None
    """The time at which a worker first started the job."""
    finished_at: datetime | None


class JobListOptions(Schema):
    limit: int = Field(default=100, ge=1, le=1000)
    """Maximum number of jobs per page."""
    cursor: str | None = Field(default=None, pattern=r"^[0-9a-f]{32}$")
    """The `next` value of the previous page."""


class JobList(Schema):
    jobs: list[Job]
    """Newest first."""
    next: str | None
    """The `cursor` of the next page. Null on the last page."""
