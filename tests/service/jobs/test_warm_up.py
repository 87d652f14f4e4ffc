"""Kernels are compiled at startup, and a read-only install reuses its kernel cache."""

import os
import subprocess
import sys

from tests.support.deployment import ROWS
from tests.support.server import ROOT, Server, wait_until

KERNEL_SOURCE = """
import numba

@numba.njit(cache=True)
def double(x):
    return 2 * x
"""
SCRIPT_SOURCE = """
import methods
from service.jobs.warm_up import use_writable_kernel_cache

methods.__file__ = {init!r}
with use_writable_kernel_cache():
    from kernels import double

    print(double(21), len(double.stats.cache_hits), double.stats.cache_path)
"""
# root ignores file permissions unless it drops CAP_DAC_OVERRIDE.
DROP_PRIVILEGES = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []


def test_read_only_install_reuses_kernel_cache(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNEL_SOURCE)
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(tmp_path), "HOME": str(tmp_path)}
    command = [
        *DROP_PRIVILEGES,
        sys.executable,
        "-c",
        SCRIPT_SOURCE.format(init=str(tmp_path / "__init__.py")),
    ]

    def run_script():
        return subprocess.check_output(command, cwd=ROOT, env=env, text=True).split()

    assert run_script() == ["42", "0", str(tmp_path / "__pycache__")]
    for directory in (tmp_path / "__pycache__", tmp_path):
        directory.chmod(0o555)
    result, hits, cache = run_script()
    assert (result, hits) == ("42", "1")
    assert "latentia-scratch" in cache


def test_service_handles_requests_during_warm_up(tmp_path, tmp_path_factory):
    temp_directory = tmp_path_factory.mktemp("tmp")
    with Server(tmp_path, {"TMPDIR": str(temp_directory)}, warm_up=True) as server:
        server.api.fit("pca", ROWS)
        wait_until(lambda: "Traceback" in server.log or any(temp_directory.glob("*/compiled")), 600)
        assert "Traceback" not in server.log
        server.api.fit("kmeans", ROWS, {"n_clusters": 2})
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert list(temp_directory.iterdir()) == []
