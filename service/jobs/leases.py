"""Leases of running jobs in Redis, which expire by Redis's clock alone.

RQ scores each execution with a deadline from the worker's clock, and compares it with the clock of
the process that cleans up. Here that score is infinite, and the lease is the TTL of the execution's
Redis key, which each heartbeat renews.
"""

import math
import time
from typing import Any

from rq.executions import Execution
from rq.registry import StartedJobRegistry

NO_EXPIRY = -1
EXPIRED_SCORE = 0


class LeaseRegistry(StartedJobRegistry):
    def add_execution(
        self, execution: Execution, pipeline: Any, ttl: int = 0, xx: bool = False
    ) -> int:
        return super().add_execution(execution, pipeline, NO_EXPIRY, xx)

    def find_expired_executions(self) -> list[Execution]:
        executions = [
            Execution(execution_id, job_id, self.connection)
            for job_id, execution_id in self.get_job_and_execution_ids(cleanup=False)
        ]
        with self.connection.pipeline() as pipeline:
            for execution in executions:
                pipeline.exists(execution.key)
            results = zip(executions, pipeline.execute(), strict=True)
        return [execution for execution, exists in results if not exists]

    def retry_executions(self, executions: list[Execution]) -> None:
        """Enqueue each execution's job again, or fail it if it has no retries left."""
        for execution in executions:
            self.connection.zadd(self.key, {execution.composite_key: EXPIRED_SCORE}, xx=True)
        self.cleanup(EXPIRED_SCORE)


class GracePeriod:
    """Leases expire during a Redis outage. After it, workers get `lease_seconds` to renew them."""

    def __init__(self, lease_seconds: float) -> None:
        self._lease_seconds = lease_seconds
        self._last_contact = self._deadline = -math.inf

    def record_contact(self) -> None:
        """An interval of more than half a lease since the previous call counts as an outage."""
        now = time.monotonic()
        if now - self._last_contact > self._lease_seconds / 2:
            self._deadline = now + self._lease_seconds
        self._last_contact = now

    @property
    def has_elapsed(self) -> bool:
        return self._last_contact >= self._deadline
