"""The callback through which a long computation reports its progress."""

from collections.abc import Callable

ProgressCallback = Callable[[str, float], None]
"""Called with the name of the current stage and the completed fraction, from 0 to 1."""


def ignore_progress(stage: str, fraction: float) -> None:
    """Discard a progress report."""
