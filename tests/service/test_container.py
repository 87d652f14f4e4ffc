"""Default settings are capped by the container's memory and CPU limits."""

import math

import pytest

from service import container
from service.settings import Settings

MB = 2**20
CGROUP_V2_FILES = {
    "proc/self/cgroup": "0::/pod/app",
    "sys/fs/cgroup/pod/memory.max": str(512 * MB),
    "sys/fs/cgroup/pod/cpu.max": "max 100000",
    "sys/fs/cgroup/pod/app/memory.max": "max",
    "sys/fs/cgroup/pod/app/cpu.max": "150000 100000",
}
# Docker mounts the container's cgroup at the root, not under the cgroup's path.
CGROUP_V1_FILES = {
    "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": str(512 * MB),
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "150000",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize(
    ("files", "limits"),
    [
        (CGROUP_V2_FILES, (512 * MB, 1.5)),
        (CGROUP_V1_FILES, (512 * MB, 1.5)),
        ({}, (math.inf, math.inf)),
    ],
)
def test_limits_are_read_from_cgroups(tmp_path, files, limits):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (container.read_memory_limit(tmp_path), container.read_cpu_limit(tmp_path)) == limits


@pytest.mark.parametrize(
    ("memory", "cores", "explicit_settings", "expected"),
    [
        (math.inf, math.inf, {}, (4, 4, 8192, 512, True)),
        (math.inf, 1, {}, (2, 2, 8192, 512, True)),
        (512 * MB, math.inf, {}, (1, 1, 312, 64, False)),
        (4096 * MB, 8, {"workers": 2}, (2, 2, 3696, 256, True)),
        (512 * MB, 1, {"fit_workers": 3, "warm_up": True}, (3, 1, 312, 64, True)),
    ],
)
def test_limits_cap_defaults_but_not_explicit_settings(
    monkeypatch, memory, cores, explicit_settings, expected
):
    monkeypatch.setattr(container, "read_memory_limit", lambda: memory)
    monkeypatch.setattr(container, "read_cpu_limit", lambda: cores)
    settings = Settings(**explicit_settings)
    sizes = settings.max_worker_bytes / MB, settings.cache_bytes / MB
    assert (settings.fit_workers, settings.request_workers, *sizes, settings.warm_up) == expected


@pytest.mark.parametrize("http_process_count", [1, 4])
def test_the_total_memory_limit_is_below_the_container_limit(monkeypatch, http_process_count):
    monkeypatch.setattr(container, "read_memory_limit", lambda: 2000 * MB)
    assert Settings(workers=http_process_count).max_memory_bytes == 1800 * MB
