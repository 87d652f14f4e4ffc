"""Prometheus metrics, summed over all HTTP processes.

Each process keeps its counters in memory and writes snapshots to a file. prometheus_client's
multiprocess mode uses memory-mapped files, where a full disk kills the process with SIGBUS.
"""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from prometheus_client import Counter, Histogram, Metric, disable_created_metrics, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from schemas.errors import LatentiaError
from service.jobs import scratch
from service.messages import PredictionCounts

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_MODEL_LABELS = 100
"""Maximum number of model names with their own label, per process. Later names use
`OTHER_NAMES`."""
UNNAMED, OTHER_NAMES = "(unnamed)", "(other)"
SNAPSHOT_INTERVAL_SECONDS = 1

disable_created_metrics()  # type: ignore[no-untyped-call]
_request_counter = Counter(
    "latentia_requests", "Completed requests.", ["method", "route", "status"]
)
_duration_histogram = Histogram(
    "latentia_request_seconds",
    "Time from a request's headers to the end of its response.",
    ["method", "route"],
    buckets=[0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600],
)
_row_counters = [
    Counter("latentia_rows_scored", "Rows that a model was applied to.", ["model"]),
    Counter("latentia_rows_flagged", "Rows that were flagged as outliers.", ["model"]),
    Counter("latentia_rows_not_scored", "Rows whose result was null.", ["model"]),
]
_row_counters_by_name: dict[str, list[Counter]] = {}


def count_request(method: str, route: str, status: int, seconds: float) -> None:
    request_counter, duration_histogram = _get_request_series(method, route, status)
    request_counter.inc()
    duration_histogram.observe(seconds)


def count_rows(counts: PredictionCounts) -> None:
    name = counts.name or UNNAMED
    if (
        counts.name
        and name not in _row_counters_by_name
        and len(_row_counters_by_name) >= MAX_MODEL_LABELS
    ):
        name = OTHER_NAMES
    if name not in _row_counters_by_name:
        _row_counters_by_name[name] = [counter.labels(name) for counter in _row_counters]
    amounts = (counts.scored, counts.flagged, counts.not_scored)
    for counter, amount in zip(_row_counters_by_name[name], amounts, strict=True):
        if amount:
            counter.inc(amount)


def render_metrics() -> bytes:
    return generate_latest(_collector)


def enable_multiprocess_metrics(directory: Path) -> None:
    """Expose the sum of the metrics of all processes that use `directory`."""
    global _collector
    _collector = _MultiprocessCollector(directory)
    threading.Thread(target=_collector.write_snapshots_forever, daemon=True).start()


class _ProcessCollector(Collector):
    def collect(self) -> Iterable[Metric]:
        return [
            family
            for metric in (_request_counter, _duration_histogram, *_row_counters)
            for family in metric.collect()
        ]


class _MultiprocessCollector(Collector):
    """Sums only snapshot files, so that counters are monotonic whichever process is scraped."""

    def __init__(self, directory: Path) -> None:
        self._snapshot_path = directory / f"{os.getpid()}-{time.time_ns()}.prom"
        self._write_lock = threading.Lock()

    def write_snapshots_forever(self) -> None:
        while True:
            time.sleep(SNAPSHOT_INTERVAL_SECONDS)
            self._write_snapshot()

    def collect(self) -> Iterable[Metric]:
        self._write_snapshot()
        families: dict[str, Metric] = {}
        totals: dict[tuple[str, str, tuple[tuple[str, str], ...]], float] = {}
        for file in sorted(self._snapshot_path.parent.glob("*.prom")):
            for family in text_string_to_metric_families(file.read_text()):
                families[family.name] = Metric(family.name, family.documentation, family.type)
                for sample in family.samples:
                    series = (family.name, sample.name, tuple(sample.labels.items()))
                    totals[series] = totals.get(series, 0) + sample.value
        for (family_name, name, labels), total in totals.items():
            families[family_name].add_sample(name, dict(labels), total)
        return families.values()

    def _write_snapshot(self) -> None:
        """Replace this process's snapshot. If the disk is full, the previous snapshot remains."""
        with self._write_lock, suppress(OSError, LatentiaError):
            scratch.ensure_directory(self._snapshot_path.parent)
            temporary_path = self._snapshot_path.with_suffix(".tmp")
            temporary_path.write_bytes(generate_latest(_ProcessCollector()))
            temporary_path.replace(self._snapshot_path)


_collector: Collector = _ProcessCollector()


@cache
def _get_request_series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return _request_counter.labels(method, route, status), _duration_histogram.labels(method, route)
