import os

import pytest
from hypothesis import settings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As in the service.
pytest.register_assert_rewrite("tests.support")

from tests.support.backends import redis_url, s3  # noqa: E402, F401
from tests.support.server import Server  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server with default settings, shared by all tests that need no other settings."""
    with Server(tmp_path_factory.mktemp("models")) as running_server:
        yield running_server


@pytest.fixture(scope="session")
def api(server):
    return server.api
