"""A text progress bar for long-running jobs."""

import sys
import time

BAR_WIDTH = 30
DISPLAY_DELAY_SECONDS = 1.0


class ProgressBar:
    def __init__(self, enabled: bool | None) -> None:
        """If `enabled` is None, display the bar in a terminal or notebook after a delay."""
        is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._enabled = is_interactive if enabled is None else enabled
        self._start_time = time.monotonic() + (DISPLAY_DELAY_SECONDS if enabled is None else 0)
        self._is_displayed = False

    def update(self, stage: str, fraction: float) -> None:
        if self._enabled and time.monotonic() >= self._start_time:
            self._is_displayed = True
            bar = "#" * round(BAR_WIDTH * fraction)
            print(f"\r[{bar:<{BAR_WIDTH}}] {fraction:4.0%} {stage:<30}", end="", file=sys.stderr)
            sys.stderr.flush()

    def close(self) -> None:
        if self._is_displayed:
            print(file=sys.stderr)
