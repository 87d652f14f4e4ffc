"""Request and response bodies of jobs, in the store's `jobs` directory, shared by all machines.

A payload's name starts with its expiry time, so expired payloads come first in a listing.
"""

import secrets
import time
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Annotated

from pydantic import Field

from model_store.storage import Storage
from schemas.errors import LatentiaError, UnavailableError
from service.jobs import scratch

DIRECTORY = "jobs"
REMOVAL_BATCH_SIZE = 1000

PayloadName = Annotated[str, Field(pattern=r"^[0-9a-f-]+$")]
"""Names are read back from Redis, so the pattern prevents path traversal."""


class PayloadStore:
    def __init__(self, storage: Storage, directory: Path) -> None:
        self._storage, self._directory = storage, directory

    def put(self, data: bytes | Path, ttl_seconds: float) -> str:
        name = f"{_format_timestamp(time.time() + ttl_seconds + 1)}-{secrets.token_hex(16)}"
        self._storage.put(f"{DIRECTORY}/{name}", data)
        return name

    def download(self, name: str) -> Path:
        """Copy the payload to the scratch directory. The caller must delete the file."""
        file = scratch.allocate_path(self._directory)
        try:
            with scratch.translate_os_errors():
                if self._storage.download(f"{DIRECTORY}/{name}", file):
                    return file
            raise UnavailableError(
                "The job's data is not in the model store: it has expired, or the workers use "
                "another store. Send the request again."
            )
        except LatentiaError:
            file.unlink(missing_ok=True)
            raise

    def delete(self, name: str | None) -> None:
        if name is not None:
            with suppress(LatentiaError):  # `remove_expired` deletes it later.
                self._storage.delete(f"{DIRECTORY}/{name}")

    def remove_expired(self) -> None:
        now = _format_timestamp(time.time())
        oldest_names = self._storage.list_directory(DIRECTORY, "", REMOVAL_BATCH_SIZE)
        for name in takewhile(lambda name: name < now, oldest_names):
            self.delete(name)


def _format_timestamp(timestamp: float) -> str:
    return f"{int(timestamp):012d}"
