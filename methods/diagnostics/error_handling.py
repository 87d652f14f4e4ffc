"""Isolates errors, so that one failed member of a diagnosis does not abort the others."""

from collections.abc import Iterator
from contextlib import contextmanager

from schemas.diagnosis import Diagnosis
from schemas.errors import InvalidInputError, LimitExceededError


@contextmanager
def record_unavailable(diagnosis: Diagnosis, *fields: str) -> Iterator[None]:
    """Catch an input or limit error, and record it in `unavailable` for each null field."""
    try:
        yield
    except (InvalidInputError, LimitExceededError) as error:
        for field in fields:
            if getattr(diagnosis, field) is None:
                diagnosis.unavailable.setdefault(field, str(error))
