"""Jobs by state, read from the job store at each scrape, which also collects row counts."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from schemas.errors import LatentiaError
from schemas.jobs import Status
from service.jobs.job_store import JobStore


@dataclass
class JobCollector(Collector):
    jobs: JobStore

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauge = GaugeMetricFamily("latentia_jobs", "Retained jobs.", labels=["state"])
        with suppress(LatentiaError):  # The other metrics are needed most when Redis is down.
            self.jobs.collect_row_counts()
            counts = self.jobs.count_by_status()
            for status in get_args(Status):
                gauge.add_metric([status], counts.get(status, 0))
            yield gauge
