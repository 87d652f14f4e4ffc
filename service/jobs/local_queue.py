"""The single-machine queue: jobs run in the accepting process's pool, with records in SQLite.

That process renews a lease on its unfinished jobs. A job whose lease expires is marked as failed.
"""

import sqlite3
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from methods.pipeline.model import Model
from model_store.store import ModelStore
from schemas.errors import StorageFullError, UnavailableError
from schemas.jobs import Status
from service.jobs.job_store import JobRecord, JobStore, RecordUpdate
from service.jobs.pool import WorkerPool
from service.jobs.queue import Queue, ReleaseCallback
from service.messages import OperationRequest
from service.problems import to_problem_response
from service.settings import Settings

_SCHEMA = """
CREATE TABLE IF NOT EXISTS jobs (
    id TEXT PRIMARY KEY, key TEXT UNIQUE, status TEXT, record TEXT, lease REAL, expires REAL
);
CREATE INDEX IF NOT EXISTS jobs_by_expiry ON jobs (expires);
CREATE INDEX IF NOT EXISTS jobs_by_lease ON jobs (lease);
"""


class SqliteJobStore(JobStore):
    """The database file is created on first use."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        is_s3_store = settings.store.startswith("s3://")
        default_path = (
            Path("latentia-jobs.sqlite") if is_s3_store else Path(settings.store, "jobs.sqlite")
        )
        self._path = (settings.job_file or default_path).expanduser().absolute()

    def find(self, job_id: str) -> JobRecord | None:
        with self._open_for_reading() as database:
            return next(_select_jobs(database, "id = ?", job_id), None)

    def find_by_key(self, key: str) -> JobRecord | None:
        with self._open_for_reading() as database:
            return next(_select_jobs(database, "key = ?", key), None)

    def count_by_status(self) -> dict[Status, int]:
        if not self._path.exists():
            return {}
        query = "SELECT status, count(*) FROM jobs WHERE expires > ? GROUP BY status"
        with self._open_for_reading() as database:
            return dict(database.execute(query, [time.time()]).fetchall())

    def _list_newest(self, cursor: str, limit: int) -> list[JobRecord]:
        if not self._path.exists():
            return []
        with self._open_for_reading() as database:
            return list(_select_jobs(database, "id > ? ORDER BY id LIMIT ?", cursor, limit))

    def add(self, job: JobRecord, previous_job: JobRecord | None) -> bool:
        """Insert `job`. Return False if its key no longer belongs to `previous_job`."""
        with self._open_database() as database, suppress(sqlite3.IntegrityError):
            database.execute("DELETE FROM jobs WHERE expires <= ?", [time.time()])
            if previous_job:
                database.execute("UPDATE jobs SET key = NULL WHERE id = ?", [previous_job.id])
            database.execute("INSERT INTO jobs (id, key) VALUES (?, ?)", [job.id, job.key])
            self._write_record(database, job)
            return True
        return False

    def renew_leases(self, job_ids: list[str]) -> None:
        now, settings = time.time(), self._settings
        deadlines = now + settings.job_lease_seconds, now + settings.unfinished_job_ttl_seconds
        with self._open_database() as database:
            database.executemany(
                "UPDATE jobs SET lease = ?, expires = ? WHERE id = ? AND lease IS NOT NULL",
                [(*deadlines, job_id) for job_id in job_ids],
            )

    def _update(self, job_id: str, change: RecordUpdate) -> JobRecord | None:
        with self._open_database() as database:
            database.execute("BEGIN IMMEDIATE")
            before = next(_select_jobs(database, "id = ?", job_id), None)
            after = change(before) if before else None
            if after and after != before:
                self._write_record(database, after)
            return after

    def _write_record(self, database: sqlite3.Connection, job: JobRecord) -> None:
        now, settings = time.time(), self._settings
        lease = None if job.is_finished else now + settings.job_lease_seconds
        ttl_seconds = (
            settings.job_retention_seconds
            if job.is_finished
            else settings.unfinished_job_ttl_seconds
        )
        database.execute(
            "UPDATE jobs SET status = ?, record = ?, lease = ?, expires = ? WHERE id = ?",
            [job.status, job.model_dump_json(), lease, now + ttl_seconds, job.id],
        )

    @contextmanager
    def _open_for_reading(self) -> Iterator[sqlite3.Connection]:
        """First mark jobs with expired leases as failed, so that a later renewal cannot undo it."""
        with self._open_database() as database:
            if any(_select_jobs(database, "lease < ?", time.time())):
                database.execute("BEGIN IMMEDIATE")
                for job in _select_jobs(database, "lease < ?", time.time()):
                    self._write_record(database, job.as_lost())
            yield database

    @contextmanager
    def _open_database(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path)) as database, database:
                database.executescript(_SCHEMA)
                yield database
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                raise StorageFullError(
                    "The disk with the job database is full. Free some space, then try again."
                ) from error
            raise UnavailableError(f"The job database (job_file) failed: {error}.") from error


def _select_jobs(
    database: sqlite3.Connection, condition: str, *values: object
) -> Iterator[JobRecord]:
    query = f"SELECT record FROM jobs WHERE expires > ? AND {condition}"
    rows = database.execute(query, [time.time(), *values]).fetchall()
    return (JobRecord.model_validate_json(record) for (record,) in rows)


class LocalQueue(Queue):
    jobs: SqliteJobStore

    def __init__(self, settings: Settings, models: ModelStore[Model], pool: WorkerPool) -> None:
        super().__init__(settings, SqliteJobStore(settings), models, pool)
        self._pending_futures: dict[str, Future[JobRecord]] = {}

    def check_capacity(self) -> None:
        self.runner.executor.check_capacity()

    def remove_cancelled(self, job_id: str) -> None:
        if future := self._pending_futures.get(job_id):
            future.cancel()

    def _enqueue(
        self,
        job: JobRecord,
        previous_job: JobRecord | None,
        request: OperationRequest,
        release: ReleaseCallback,
    ) -> bool:
        def release_job(_: Future[JobRecord]) -> None:
            del self._pending_futures[job.id]
            release(request)

        self.check_capacity()
        if not self.jobs.add(job, previous_job):
            return False
        try:
            run = partial(self.runner.run, job.id, nullcontext(request))
            self._pending_futures[job.id] = future = self.runner.executor.submit(run)
        except UnavailableError as error:  # The queue filled up after the capacity check.
            error_response = to_problem_response(error)
            self.jobs.update(job.id, lambda job: job.as_failed(error_response))
            raise
        future.add_done_callback(release_job)
        return True

    def _run_maintenance(self) -> None:
        if job_ids := list(self._pending_futures):
            self.jobs.renew_leases(job_ids)
            for job in map(self.jobs.find, job_ids):
                if job and job.status == "cancelled":  # Cancelled by another process.
                    self.remove_cancelled(job.id)
