"""Publication of a scoring job's files in a directory or S3 prefix: all of them, or none.

Each attempt of a job has its own `result_id`, and writes these files:

    .{id}-token.draft           first. Deleting it revokes the attempt
    .{id}-{start}.draft         one per block, and then `.{id}-receipt.draft`
    _latentia.claim             created exclusively, and held only during the renames
    part-{start}-{id}.parquet   a renamed draft
    _SUCCESS                    the renamed receipt, which commits the result

Every visible file is made by renaming a draft, and a claim's new owner first deletes all other
drafts. So an attempt that was presumed dead cannot publish when it resumes.
"""

import posixpath
import random
import re
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from model_store.storage import OutputStorage, open_output_storage
from schemas.base import Notice
from schemas.errors import InvalidInputError, quote_text
from service.datasets.files import CLAIM_NAME, is_within, resolve_location
from service.messages import PredictionCounts

SUCCESS_NAME = "_SUCCESS"
MAX_CONCURRENT_REQUESTS = 16
POLL_SECONDS = 0.1
_DRAFT_NAME = re.compile(r"\.([0-9a-f]{32})-.*\.draft")
_PART_NAME = re.compile(r"part-\d+-([0-9a-f]{32})\.parquet")


class Receipt(BaseModel):
    """The content of `_SUCCESS`, from which a job's retry registers a committed result."""

    job_id: str | None
    result_id: str
    counts: PredictionCounts
    warnings: list[Notice]


@dataclass(frozen=True)
class DraftWriter:
    """Writes one attempt's files, from any machine, while the attempt's token exists."""

    prefix: str
    suffix: str

    @property
    def storage(self) -> OutputStorage:
        return open_output_storage(self.prefix)

    def get_location(self, name: str) -> str:
        return f"{self.prefix}{name}{self.suffix}"

    def create_token(self) -> None:
        self.storage.put(self.get_location("token"), b"token")

    def delete_token(self) -> None:
        self.storage.delete(self.get_location("token"))

    def check_token(self) -> None:
        if not self.storage.exists(self.get_location("token")):
            raise InvalidInputError(
                "Another job has claimed 'destination', or this job's drafts were deleted. "
                "Name a new or an empty directory."
            )

    def write(self, name: str, data: bytes) -> None:
        """Check the token after the write, since a Dask task can outlive its job's cleanup."""
        self.storage.put(self.get_location(name), data)
        try:
            self.check_token()
        except InvalidInputError:
            self.storage.delete(self.get_location(name))
            raise


@dataclass(frozen=True)
class Destination:
    location: str
    """Resolved, as by `resolve_location`."""

    @property
    def storage(self) -> OutputStorage:
        return open_output_storage(self.location)

    def get_draft_writer(self, result_id: str) -> DraftWriter:
        return DraftWriter(f"{self.location}/.{result_id}-", ".draft")

    def read_receipt(self) -> Receipt | None:
        data = self.storage.get(f"{self.location}/{SUCCESS_NAME}")
        with suppress(ValidationError):
            return Receipt.model_validate_json(data or b"")
        return None

    def check_available(self, roots: list[str]) -> None:
        """Raise if the destination is in a result, or has files other than uncommitted output."""
        for ancestor in self._list_ancestors(roots):
            if ancestor.read_receipt():
                raise InvalidInputError(
                    f"'destination' is inside {quote_text(ancestor.location, 300)}, which is "
                    "another job's result. Name a directory outside it."
                )
        names, claimed = [], set()
        for name in self.storage.list_files(self.location):
            directory, file_name = posixpath.split(name)
            if file_name == CLAIM_NAME:
                claimed.add(directory)
            elif _PART_NAME.fullmatch(file_name):
                names.append(name)
            elif not _DRAFT_NAME.fullmatch(file_name):
                raise self._make_occupied_error(name)
        for name in names:
            if posixpath.dirname(name) not in claimed:
                raise self._make_occupied_error(name)

    def publish(
        self, receipt: Receipt, draft_names: list[str], roots: list[str], lease_seconds: float
    ) -> None:
        """Rename the drafts and commit them. After an error, the caller must call `clean_up`."""
        result_id, storage = receipt.result_id, self.storage
        writer = self.get_draft_writer(result_id)
        writer.write("receipt", receipt.model_dump_json().encode())
        self._acquire_claim(result_id, roots, lease_seconds)
        writer.check_token()
        drafts = filter(None, map(_DRAFT_NAME.fullmatch, storage.list_files(self.location)))
        for other_id in {draft[1] for draft in drafts} - {result_id}:
            self.clean_up(other_id)
        self.check_available(roots)

        def rename_draft(name: str, target: str) -> None:
            if not storage.rename(writer.get_location(name), f"{self.location}/{target}"):
                writer.check_token()
                raise InvalidInputError("A draft in 'destination' was deleted. Run the job again.")

        _run_concurrently(
            lambda name: rename_draft(name, f"part-{name}-{result_id}.parquet"), draft_names
        )
        rename_draft("receipt", SUCCESS_NAME)
        self.clean_up(result_id)

    def clean_up(self, result_id: str) -> None:
        """Revoke an attempt, delete its files unless they are committed, and release its claim."""
        storage = self.storage
        self.get_draft_writer(result_id).delete_token()
        drafts = self._list_attempt_files(_DRAFT_NAME, result_id)
        _run_concurrently(storage.delete, drafts)
        # Parts without drafts or a claim are a finished result, even if `_SUCCESS` was removed.
        if drafts or self._get_claim_owner() == result_id:
            receipt = self.read_receipt()
            if receipt is None or receipt.result_id != result_id:
                _run_concurrently(storage.delete, self._list_attempt_files(_PART_NAME, result_id))
        self._release_claim(result_id)

    def _acquire_claim(self, result_id: str, roots: list[str], lease_seconds: float) -> None:
        """Claim first and then look for nested claims, so that one of two jobs sees the other."""
        while True:
            conflicts = [self]
            is_new = self.storage.create(f"{self.location}/{CLAIM_NAME}", result_id.encode())
            if is_new or self._get_claim_owner() == result_id:  # The S3 client may have retried.
                conflicts = [
                    destination
                    for destination in [*self._list_ancestors(roots), *self._list_claimed_below()]
                    if destination._get_claim_owner() is not None
                ]
                if not conflicts:
                    return
                self._release_claim(result_id)
            conflicts[0]._wait_for_release(lease_seconds)
            time.sleep(random.uniform(0, POLL_SECONDS))  # Both jobs may have released their claims.

    def _wait_for_release(self, lease_seconds: float) -> None:
        """Revoke the claim's owner if its files stay unchanged for `lease_seconds`."""
        if (owner := self._get_claim_owner()) is None:
            return
        drafts = self._list_attempt_files(_DRAFT_NAME, owner)
        deadline = time.monotonic() + lease_seconds
        while self._get_claim_owner() == owner:
            if time.monotonic() > deadline:
                if self._list_attempt_files(_DRAFT_NAME, owner) == drafts:
                    self.clean_up(owner)
                return
            time.sleep(POLL_SECONDS)

    def _release_claim(self, result_id: str) -> None:
        if self._get_claim_owner() == result_id:
            self.storage.delete(f"{self.location}/{CLAIM_NAME}")

    def _get_claim_owner(self) -> str | None:
        data = self.storage.get(f"{self.location}/{CLAIM_NAME}")
        return None if data is None else data.decode(errors="replace")

    def _list_attempt_files(self, pattern: re.Pattern[str], result_id: str) -> set[str]:
        matches = filter(None, map(pattern.fullmatch, self.storage.list_files(self.location)))
        return {f"{self.location}/{match[0]}" for match in matches if match[1] == result_id}

    def _list_claimed_below(self) -> Iterator["Destination"]:
        for name in self.storage.list_files(self.location):
            if name.endswith(f"/{CLAIM_NAME}"):
                yield Destination(f"{self.location}/{posixpath.dirname(name)}")

    def _list_ancestors(self, roots: list[str]) -> Iterator["Destination"]:
        location, roots = self.location, list(map(resolve_location, roots))
        while location := location.rpartition("/")[0]:
            if any(is_within(location, root) for root in roots):
                yield Destination(location)

    def _make_occupied_error(self, name: str) -> InvalidInputError:
        return InvalidInputError(
            f"The destination {quote_text(self.location, 300)} already contains "
            f"{quote_text(name, 300)}, and nothing is overwritten. "
            "Name a new or an empty directory."
        )


def clean_destination(result_id: str, location: str) -> None:
    """Run a scheduled cleanup. The directory may have been deleted or replaced since."""
    with suppress(InvalidInputError):
        Destination(location).clean_up(result_id)


def _run_concurrently(function: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as executor:
        list(executor.map(function, names))
