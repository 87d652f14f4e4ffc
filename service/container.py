"""Memory and CPU limits of the service's container, from Linux cgroups v1 or v2."""

import math
from contextlib import suppress
from pathlib import Path

MB = 2**20
# Resident memory, measured and rounded up. See docs/jobs.md.
HTTP_PROCESS_BYTES = 200 * MB
WORKER_BYTES = 400 * MB
WARM_UP_BYTES = 1000 * MB
MEMORY_FRACTION = 0.9
"""Usable fraction of the memory limit. The rest is for the kernel, and for allocations between two
memory checks."""


def compute_max_defaults(memory_bytes: float, cores: float, n_processes: int) -> dict[str, int]:
    """Return an upper bound on each setting's default, for each of `n_processes` processes."""
    bytes_per_process = memory_bytes / n_processes
    # Fit workers and request workers each get half of the remaining memory.
    max_workers = max(
        1, min(2 * cores, (bytes_per_process - HTTP_PROCESS_BYTES) / 2 / WORKER_BYTES)
    )
    bounds = {
        "fit_workers": max_workers,
        "request_workers": max_workers,
        "max_worker_bytes": max(memory_bytes - n_processes * HTTP_PROCESS_BYTES, memory_bytes / 2),
        "max_memory_bytes": MEMORY_FRACTION * memory_bytes,
        "cache_bytes": bytes_per_process / 8,
    }
    finite_bounds = {name: int(bound) for name, bound in bounds.items() if bound < math.inf}
    return finite_bounds | {"warm_up": bytes_per_process >= WARM_UP_BYTES}


def read_memory_limit(root: Path = Path("/")) -> float:
    """Return the memory limit in bytes, or infinity if there is none."""
    values = _read_cgroup_files(root, "", "memory.max") + _read_cgroup_files(
        root, "memory", "memory.limit_in_bytes"
    )
    return min((int(text) for text in values if text.isdigit()), default=math.inf)


def read_cpu_limit(root: Path = Path("/")) -> float:
    """Return the CPU limit in cores, or infinity if there is none."""
    v1_pairs = zip(
        *(_read_cgroup_files(root, "cpu", f"cpu.cfs_{name}_us") for name in ("quota", "period")),
        strict=False,
    )
    pairs = [*(text.split() for text in _read_cgroup_files(root, "", "cpu.max")), *v1_pairs]
    cores = (int(quota) / int(period) for quota, period in pairs if quota.isdigit())
    return min(cores, default=math.inf)


def _read_cgroup_files(root: Path, controller: str, file_name: str) -> list[str]:
    """Return the contents of `file_name` in this process's cgroup and in its ancestors.

    The limits of an ancestor also apply to the process.
    """
    contents = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controller in controllers.split(","):
                group_path = Path(group.lstrip("/"))
                for directory in (group_path, *group_path.parents):
                    with suppress(OSError):
                        file = root / "sys/fs/cgroup" / controller / directory / file_name
                        contents.append(file.read_text().strip())
    return contents
