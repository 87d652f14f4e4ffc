"""A real `latentia serve` on a free loopback port."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.api import Api

ROOT = Path(__file__).parents[2]


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout=60, interval=0.02):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(interval)
    return value


class Process:
    """A `latentia` subprocess. Keyword arguments are its settings."""

    def __init__(self, command, env=None, **settings):
        settings = {"warm_up": False} | settings  # Otherwise each server compiles all kernels.
        inherited = {key: value for key, value in os.environ.items() if "LATENTIA_" not in key}
        overrides = {f"LATENTIA_{name.upper()}": str(value) for name, value in settings.items()}
        self.command, self.env = command, inherited | overrides | (env or {})
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115 - read after the process ends

    def start(self):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "service", self.command],
            cwd=ROOT,
            env=self.env,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        return self

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    def list_processes(self):
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.process.pid)
            return [parent, *parent.children(recursive=True)]
        return []

    def kill(self):
        """Send SIGKILL to the process and all its descendants."""
        if self.process.poll() is None:
            for process in self.list_processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.kill()


class Server(Process):
    def __init__(self, store, env=None, **settings):
        self.store, self.port = store, find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.api = Api(base_url=self.url, timeout=300, trust_env=False)
        super().__init__("serve", env, store=store, port=self.port, **settings)

    def start(self):
        super().start()
        wait_until(self._is_ready)
        return self

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        return self.api.is_up()
