"""Real Valkey (or Redis), S3 and PostgreSQL servers on loopback. They must be on PATH."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress

import httpx
import pytest

from tests.support.server import find_free_port, wait_until

BUCKET = "latentia"


def find_program(*names):
    """Return the first of `names` on PATH. If none is, skip the test, or fail it in CI."""
    for name in names:
        if path := shutil.which(name):
            return path
    reason = f"{' or '.join(names)} is not on PATH"
    if os.environ.get("REQUIRE_PROGRAMS"):
        pytest.fail(reason)
    pytest.skip(reason)


def make_certificate(directory):
    """Return the paths of a self-signed certificate for 127.0.0.1 and of its key."""
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    command = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    output_options = [
        "-addext",
        "basicConstraints=critical,CA:FALSE",
        "-out",
        certificate,
        "-keyout",
        key,
    ]
    openssl = find_program("openssl")
    subprocess.run([openssl, *command.split(), *output_options], check=True, capture_output=True)
    return certificate, key


class Backend:
    """A server process that can be restarted with the same port and data."""

    user = None

    def start(self):
        output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command, cwd=self.directory, user=self.user, **output)
        wait_until(self._is_ready, interval=0.1)
        return self

    def _is_ready(self):
        assert self.process.poll() is None, f"{self.command[0]} did not start"
        with suppress(OSError, httpx.TransportError):
            return self.is_up()
        return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()


class Redis(Backend):
    def __init__(self, directory):
        self.directory, self.port = directory, find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        program = find_program("valkey-server", "redis-server")
        self.command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def is_up(self):
        socket.create_connection(("127.0.0.1", self.port)).close()
        return True


class S3(Backend):
    """A SeaweedFS server. `env` has the environment variables that a client needs."""

    def __init__(self, directory):
        self.directory, self.port = directory, find_free_port()
        self.env = {
            "AWS_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
        }
        # Allow anonymous requests, so that an unsigned PUT can create the bucket.
        identities = [
            {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test-secret"}]},
            {"name": "anonymous"},
        ]
        permissions = {"actions": ["Admin", "Read", "Write", "List"]}
        config = {"identities": [identity | permissions for identity in identities]}
        (directory / "s3.json").write_text(json.dumps(config))
        port_options = ["master.port", "volume.port", "filer.port"]
        port_options += [f"{name}.grpc" for name in [*port_options, "s3.port"]]
        self.command = [
            find_program("weed"),
            *("server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-master.peers=none", "-volume.minFreeSpace=0"),
            *("-master.volumeSizeLimitMB=256", "-volume.max=100"),
            *("-s3", "-s3.config=s3.json", f"-s3.port={self.port}", "-s3.port.iceberg=0"),
            *(f"-{name}={find_free_port()}" for name in port_options),
        ]

    def is_up(self):
        bucket = f"{self.env['AWS_ENDPOINT']}/{BUCKET}"
        httpx.put(bucket, trust_env=False)
        # A new SeaweedFS accepts one write, and then blocks the next for several seconds.
        probes = (httpx.put(f"{bucket}/{name}", content=b"up", trust_env=False) for name in "ab")
        return all(probe.is_success for probe in probes)

    def create_store(self):
        """Return the URL of an empty store."""
        return f"s3://{BUCKET}/{secrets.token_hex(4)}"


class Postgres(Backend):
    """PostgreSQL rejects the root user, and `nobody` cannot access pytest's `tmp_path`."""

    user = "nobody" if os.geteuid() == 0 else None

    def __init__(self):
        initdb, port = find_program("initdb"), find_free_port()
        self.directory = tempfile.mkdtemp()
        if self.user:
            shutil.chown(self.directory, self.user)
        options = ["--username=test", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync"]
        subprocess.run(
            [initdb, *options, self.directory],
            cwd=self.directory,
            user=self.user,
            check=True,
            capture_output=True,
        )
        self.url = f"postgresql://test@127.0.0.1:{port}/postgres"
        self.command = [find_program("postgres"), "-D", self.directory, "-F", "-k", ""]
        self.command += ["-h", "127.0.0.1", "-p", str(port)]

    def connect(self):
        import psycopg

        return psycopg.connect(self.url, autocommit=True)

    def is_up(self):
        import psycopg

        with suppress(psycopg.OperationalError), self.connect():
            return True
        return False

    def stop(self):
        self.process.send_signal(signal.SIGQUIT)  # Unlike SIGKILL, this frees its shared memory.
        self.process.wait()
        shutil.rmtree(self.directory)


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as redis:
        yield redis.url


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server
