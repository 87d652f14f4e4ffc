"""Logging as one JSON object per line. API keys and request data are never logged."""

import logging
import sys
import traceback
from collections.abc import Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime

import orjson

LINES_PER_WRITE = 10

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
_request_logger = logging.getLogger("service.requests")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        if current_request_id := request_id.get():
            fields["request_id"] = current_request_id
        if record.exc_info and (error := record.exc_info[1]):
            # Omit the exception's message, which may quote request data.
            fields["error"] = type(error).__name__
            fields["traceback"] = "".join(traceback.format_tb(error.__traceback__))
        return _format_line(record.levelname.lower(), record.getMessage().strip(), fields)


def log_requests(requests: Iterable[Mapping[str, object]]) -> None:
    """Write request log lines directly to stderr.

    This bypasses `logging`, whose records cost a fifth of the time of a small prediction.
    """
    if _request_logger.isEnabledFor(logging.INFO):
        lines = [_format_line("info", "request", fields) + "\n" for fields in requests]
        with suppress(OSError):  # As in `logging`, a write error does not fail the request.
            # Pipe writes of up to 4 kB are atomic, so lines of several processes do not interleave.
            for start in range(0, len(lines), LINES_PER_WRITE):
                sys.stderr.write("".join(lines[start : start + LINES_PER_WRITE]))


def _format_line(level: str, message: str, fields: Mapping[str, object]) -> str:
    line = {"time": datetime.now(UTC), "level": level, "message": message, **fields}
    return orjson.dumps(line).decode()


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    # This logger warns whenever a Chinese, Japanese or Korean font has no bold face.
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    for logger_name in ("service", "uvicorn.error"):
        logging.getLogger(logger_name).setLevel(level.upper())
