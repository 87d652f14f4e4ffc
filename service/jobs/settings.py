"""Settings of the job queue and the worker pool."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt


class JobSettings(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    queue: str = Field(default="local", pattern=r"^(local$|rediss?://|unix://)")
    """The job queue: local, or redis://host:port/db to run fits in `latentia worker`."""
    fit_workers: PositiveInt = 4
    """Concurrent fits per HTTP process or `latentia worker`."""
    request_workers: PositiveInt = 4
    """Concurrent images, plots, diagnoses and large predictions per HTTP process."""
    max_queued_jobs: PositiveInt = 100
    """Maximum number of requests that wait for a worker."""
    max_fit_seconds: PositiveFloat = 3600
    """Timeout of one fit."""
    max_request_seconds: PositiveFloat = 600
    """Timeout of any other operation in a worker."""
    max_worker_bytes: PositiveInt = 8 * 2**30
    """Memory limit of one worker process."""
    max_memory_bytes: PositiveInt = 2**40
    """Memory limit of all the service's processes. Above it, the largest worker is killed."""
    worker_idle_seconds: PositiveFloat = 60
    """Idle time after which a worker process exits and frees its memory."""
    max_uploads: PositiveInt = 256
    """Maximum number of concurrent large request bodies per HTTP process."""
    max_spooled_bytes: PositiveInt = 8 * 2**30
    """Maximum total size of those bodies, which are spooled to the temporary directory."""
    max_upload_pause_seconds: PositiveFloat = 60
    """Timeout for a request's headers, and for each 256 KiB of its body."""
    job_file: Path | None = None
    """The local queue's SQLite file. Defaults to jobs.sqlite in the store's directory."""
    job_retention_seconds: PositiveFloat = 86_400
    """Retention time of a finished job and its Idempotency-Key."""
    job_lease_seconds: PositiveFloat = 10
    """Time without a heartbeat after which a job is considered lost."""
    drain_seconds: float = Field(default=25, ge=0)
    """Grace period for unfinished jobs after SIGTERM."""
    warm_up: bool = True
    """Whether to compile kernels and load libraries in the background at startup."""

    @property
    def heartbeat_seconds(self) -> float:
        return self.job_lease_seconds / 5

    @property
    def unfinished_job_ttl_seconds(self) -> float:
        """The TTL of an unfinished job's record, from its last update."""
        return self.job_retention_seconds + self.max_fit_seconds
