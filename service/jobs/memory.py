"""Memory usage of the service: its HTTP processes or `latentia worker`, and their children."""

import multiprocessing
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_PROPORTIONAL_KIB = re.compile(r"^Pss_Anon:\s+(\d+)", re.MULTILINE)


@dataclass
class MemoryUsage:
    total_bytes: int
    workers: list[psutil.Process]
    """The children of every fork server in the service, largest first."""


def measure_service_memory(limit_bytes: int) -> MemoryUsage:
    """`total_bytes` is an upper bound while under `limit_bytes`: the exact sum is slow to read."""
    supervisor = multiprocessing.parent_process()
    root = psutil.Process(supervisor.pid if supervisor else None)
    sizes, parent_pids = {root: get_resident_bytes(root)}, {}
    for process in root.children(recursive=True):
        with suppress(psutil.Error):
            parent_pids[process.pid] = process.ppid()
            sizes[process] = get_resident_bytes(process)

    # The hierarchy is: supervisor (if any), HTTP processes, fork servers, workers.
    pids = {root.pid}
    for _ in range(3 if supervisor else 2):
        pids = {pid for pid, parent_pid in parent_pids.items() if parent_pid in pids}
    workers = [process for process in sizes if process.pid in pids and sizes[process]]

    total_bytes = sum(sizes.values())
    if total_bytes > limit_bytes:
        total_bytes = sum(map(_get_proportional_bytes, sizes))
    return MemoryUsage(total_bytes, sorted(workers, key=sizes.__getitem__, reverse=True))


def get_resident_bytes(process: psutil.Process) -> int:
    """Return RSS without mapped files, such as libraries and the body, which are reclaimable."""
    with suppress(psutil.Error):
        memory = process.memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))
    return 0


def _get_proportional_bytes(process: psutil.Process) -> int:
    """Return anonymous PSS, which divides shared pages among processes. Requires Linux 5.3."""
    with suppress(OSError):
        if match := _PROPORTIONAL_KIB.search(Path(f"/proc/{process.pid}/smaps_rollup").read_text()):
            return int(match[1]) * 1024
    return get_resident_bytes(process)
