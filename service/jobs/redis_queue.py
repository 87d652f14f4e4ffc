"""The multi-machine queue: RQ on Redis or Valkey.

RQ orders the jobs, detects a dead worker and requeues its job. The `JobRecord` is an extra field
of RQ's hash for the job, so the two expire together.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from itertools import chain, islice
from typing import Any

import rq
from pydantic import TypeAdapter
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError
from redis.retry import Retry
from rq.exceptions import InvalidJobOperation
from rq.job import parse_job_id
from rq.serializers import JSONSerializer
from rq.utils import str_to_date
from rq.worker_registration import clean_worker_registry

from methods.pipeline.model import Model
from model_store.store import ModelStore
from schemas.errors import InvalidInputError, UnavailableError
from schemas.jobs import JobProgress, Status
from service.jobs.job_store import JobRecord, JobStore, RecordUpdate
from service.jobs.leases import GracePeriod, LeaseRegistry
from service.jobs.payloads import PayloadName
from service.jobs.pool import WorkerPool, check_queue_length
from service.jobs.queue import Queue, ReleaseCallback
from service.messages import OperationRequest, PredictionCounts
from service.settings import Settings

NAME = "latentia"
"""The RQ queue's name, the prefix of our Redis keys, and the hash field of the `JobRecord`."""
TIMEOUT_SECONDS = 3
"""Longer than a worker's blocking poll, and well below the default `job_lease_seconds`."""
_RECORD_FIELDS = [NAME, "status", "last_heartbeat"]
_ROW_COUNTS_KEY = f"{NAME}:row_counts"
_ROW_COUNTS_ADAPTER = TypeAdapter(PredictionCounts)
MAX_UNCOLLECTED_ROW_COUNTS = 10_000
"""One entry per scoring job. Bounds the list if /metrics is never requested."""


class ClusterModeError(UnavailableError):
    """Redis runs in cluster mode. Retrying does not help."""


class RestrictedJob(rq.job.Job):
    """An RQ job that ignores the callbacks, webhooks and other executable fields in Redis."""

    _ALLOWED_FIELDS = frozenset(
        b"data origin description status worker_name timeout ttl result_ttl failure_ttl "
        b"created_at enqueued_at started_at ended_at last_heartbeat "
        b"retries_left enqueue_at_front_on_retry".split()
    )

    def restore(self, raw_data: Any) -> None:
        super().restore({name: raw_data[name] for name in raw_data.keys() & self._ALLOWED_FIELDS})

    @property
    def func(self) -> Any:
        """Return the `run` that the worker has set, never the function named in Redis."""
        return vars(self)["run"]

    @property
    def started_job_registry(self) -> LeaseRegistry:
        return LeaseRegistry(
            self.origin, self.connection, job_class=RestrictedJob, serializer=JSONSerializer
        )


def connect(url: str) -> Redis:
    # Disable retries, so that an outage returns 503 quickly.
    try:
        return Redis.from_url(
            url,
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
    except ValueError:  # Its message may contain part of the password.
        raise InvalidInputError(
            "The queue's address is not redis://user:password@host:port/db. "
            "Percent-encode a password's special characters."
        ) from None


def open_rq_queue(url: str) -> rq.Queue:
    return rq.Queue(NAME, connect(url), job_class=RestrictedJob, serializer=JSONSerializer)


def parse_job_arguments(arguments: dict[str, Any]) -> tuple[str, OperationRequest]:
    """Return the name of the body's payload, and the request with an empty body."""
    payload = TypeAdapter(PayloadName).validate_python(arguments["body"])
    return payload, replace(OperationRequest(**arguments), body=b"")


class RedisJobStore(JobStore):
    def __init__(self, settings: Settings, queue: rq.Queue) -> None:
        super().__init__(settings)
        self._redis = queue.connection
        self._lists = [queue.key, queue.intermediate_queue_key]
        self._registries: dict[Status, str] = {
            "running": queue.started_job_registry.key,
            "succeeded": queue.finished_job_registry.key,
            "failed": queue.failed_job_registry.key,
            "cancelled": queue.canceled_job_registry.key,
        }

    def find(self, job_id: str) -> JobRecord | None:
        with translate_redis_errors(self._redis):
            return _parse_record(self._redis.hmget(RestrictedJob.key_for(job_id), _RECORD_FIELDS))

    def find_by_key(self, key: str) -> JobRecord | None:
        with translate_redis_errors(self._redis):
            job_id: Any = self._redis.get(f"{NAME}:{key}")
        return self.find(job_id.decode()) if job_id else None

    def count_by_status(self) -> dict[Status, int]:
        with translate_redis_errors(self._redis), self._redis.pipeline() as pipeline:
            for key in self._registries.values():
                pipeline.zcard(key)
            pipeline.llen(self._lists[0])
            *counts, queued = pipeline.execute()
        return {"queued": queued, **dict(zip(self._registries, counts, strict=True))}

    def count_rows(self, counts: PredictionCounts) -> None:
        with translate_redis_errors(self._redis), self._redis.pipeline() as pipeline:
            pipeline.rpush(_ROW_COUNTS_KEY, _ROW_COUNTS_ADAPTER.dump_json(counts))
            pipeline.ltrim(_ROW_COUNTS_KEY, -MAX_UNCOLLECTED_ROW_COUNTS, -1)
            pipeline.execute()

    def collect_row_counts(self) -> None:
        with translate_redis_errors(self._redis), self._redis.pipeline() as pipeline:
            pipeline.lrange(_ROW_COUNTS_KEY, 0, -1)
            pipeline.delete(_ROW_COUNTS_KEY)
            entries, _ = pipeline.execute()
        for entry in entries:
            super().count_rows(_ROW_COUNTS_ADAPTER.validate_json(entry))

    def _list_newest(self, cursor: str, limit: int) -> list[JobRecord]:
        with translate_redis_errors(self._redis), self._redis.pipeline() as pipeline:
            for key in self._lists:
                pipeline.lrange(key, 0, -1)
            for key in self._registries.values():
                pipeline.zrange(key, 0, -1)
            ids = {parse_job_id(entry.decode()) for entry in chain(*pipeline.execute())}
        remaining_ids = sorted(job_id for job_id in ids if job_id > cursor)
        return list(islice(filter(None, map(self.find, remaining_ids)), limit))

    def _update(self, job_id: str, change: RecordUpdate) -> JobRecord | None:
        key = RestrictedJob.key_for(job_id)

        def update(transaction: Any) -> Any:
            before = _parse_record(transaction.hmget(key, _RECORD_FIELDS))
            after = change(before) if before else None
            if after and after != before:
                transaction.multi()
                transaction.hset(key, NAME, after.model_dump_json())
            return after

        with translate_redis_errors(self._redis):
            job: Any = self._redis.transaction(update, key, value_from_callable=True)
        return job


def _parse_record(field_values: Any) -> JobRecord | None:
    """Parse `_RECORD_FIELDS`. Prefer RQ's status: a dead worker cannot update a record."""
    record, status, heartbeat = field_values
    job = JobRecord.model_validate_json(record) if record else None
    if job is None or job.is_finished:
        return job
    last_seen = str_to_date(heartbeat) if heartbeat else job.created_at
    match status:
        case b"failed":
            return job.as_lost().with_changes(finished_at=last_seen)
        case b"canceled":
            return job.with_changes(status="cancelled", finished_at=last_seen)
        case b"queued":
            progress = JobProgress(stage="queued", fraction=job.progress.fraction)
            return job.with_changes(status="queued", progress=progress, storing=False)
    return job


class RedisQueue(Queue):
    def __init__(self, settings: Settings, models: ModelStore[Model], pool: WorkerPool) -> None:
        self._rq = open_rq_queue(settings.queue)
        self._redis = self._rq.connection
        self._leases = LeaseRegistry(queue=self._rq, job_class=RestrictedJob)
        self._grace_period = GracePeriod(settings.job_lease_seconds)
        self._retention_seconds = math.ceil(settings.job_retention_seconds)
        super().__init__(settings, RedisJobStore(settings, self._rq), models, pool)

    def check_ready(self) -> None:
        with translate_redis_errors(self._redis):
            with suppress(NoPermissionError):  # An ACL without @dangerous denies INFO.
                if self._redis.info("cluster").get("cluster_enabled"):
                    raise ClusterModeError(
                        "Redis runs in cluster mode, in which no job can be queued. "
                        "Give --queue a Redis that has one primary."
                    )
            self._check_writable()

    def _check_writable(self) -> None:
        self._redis.set(f"{NAME}:ready", 1, ex=1)  # Fails on a replica or a full Redis.

    def check_capacity(self) -> None:
        self.check_ready()
        with translate_redis_errors(self._redis):
            check_queue_length(self.settings, self._rq.count)

    def has_workers(self) -> bool:
        with translate_redis_errors(self._redis):
            return rq.Worker.count(queue=self._rq) > 0

    def remove_cancelled(self, job_id: str) -> None:
        with translate_redis_errors(self._redis):
            if job := self._rq.fetch_job(job_id):
                with suppress(InvalidJobOperation):  # Already cancelled.
                    job.cancel()
                    job.cleanup(self._retention_seconds)
                    self.payloads.delete(parse_job_arguments(job.kwargs)[0])

    def _enqueue(
        self,
        job: JobRecord,
        previous_job: JobRecord | None,
        request: OperationRequest,
        release: ReleaseCallback,
    ) -> bool:
        if job.key:  # The dispatcher skips this check, since a retry needs no queue slot.
            self.check_capacity()
        ttl_seconds, key = math.ceil(self.settings.unfinished_job_ttl_seconds), f"{NAME}:{job.key}"
        arguments = {field.name: getattr(request, field.name) for field in fields(request)}
        arguments["body"] = payload = self.payloads.put(request.body, ttl_seconds)

        def enqueue(transaction: Any) -> Any:
            if job.key and (latest := self.jobs.find_by_key(job.key)) and latest != previous_job:
                return False
            check_queue_length(self.settings, transaction.llen(self._rq.key))
            transaction.multi()
            queued = self._rq.enqueue_call(
                job.operation,
                kwargs=arguments,
                description=job.operation,
                job_id=job.id,
                retry=rq.Retry(max=1, enqueue_at_front=True),
                timeout=-1,  # The worker's pool enforces `max_fit_seconds`.
                ttl=ttl_seconds,
                result_ttl=self._retention_seconds,
                failure_ttl=self._retention_seconds,
                pipeline=transaction,
            )
            transaction.hset(queued.key, NAME, job.model_dump_json())
            if job.key:
                transaction.set(key, job.id, ex=ttl_seconds)
            return True

        enqueued: Any = False
        try:
            with translate_redis_errors(self._redis):
                enqueued = self._redis.transaction(
                    enqueue, key, self._rq.key, value_from_callable=True
                )
        finally:
            if enqueued:
                release(request)
            else:
                self.payloads.delete(payload)
        return enqueued

    def _run_maintenance(self) -> None:
        """Run RQ's maintenance. Workers run it only between jobs, and may all be busy or dead."""
        queue, lease_registry = self._rq, self._leases
        with translate_redis_errors(self._redis):
            self._check_writable()  # Heartbeats fail on a read-only Redis.
            expired_executions = lease_registry.find_expired_executions()
            self._grace_period.record_contact()  # After the read, which an outage may delay.
            if not self._grace_period.has_elapsed:
                return
            # RQ's lock lasts five minutes if its holder is killed.
            lease: Any = math.ceil(self.settings.job_lease_seconds)
            if self._redis.ttl(lease_registry.cleanup_lock_key) > lease:
                self._redis.expire(lease_registry.cleanup_lock_key, lease)
            lease_registry.retry_executions(expired_executions)
            for registry in (queue.finished_job_registry, queue.failed_job_registry):
                registry.cleanup()
            cancelled_key = queue.canceled_job_registry.key  # RQ never trims this one.
            self._redis.zremrangebyscore(cancelled_key, 0, time.time() - self._retention_seconds)
            clean_worker_registry(queue)


@contextmanager
def translate_redis_errors(redis: Redis) -> Iterator[None]:
    """Raise `UnavailableError` without redis-py's message, which reveals the server's address."""
    try:
        yield
    except RedisError as error:
        # After a failover, only a new connection finds the new primary behind the address.
        redis.connection_pool.disconnect(inuse_connections=False)
        raise UnavailableError(
            f"The job queue (Redis) cannot be used ({type(error).__name__}). Try again soon."
        ) from error
