"""Errors as problem documents (RFC 9457)."""

import errno
import logging
import traceback
from http import HTTPStatus

from schemas import errors
from schemas.responses import Problem
from service.messages import OperationResponse

PROBLEM_JSON = "application/problem+json"
RETRY_AFTER_SECONDS = 2
FILE_LIMIT_MESSAGE = (
    "The service has reached its limit on open files and connections. "
    "Try again soon, or raise the limit (ulimit -n)."
)

_STATUS_BY_ERROR: dict[type[Exception], int] = {
    errors.DecodeError: 400,
    errors.UnauthorizedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.NotAcceptableError: 406,
    errors.DamagedModelError: 409,
    errors.NameConflictError: 409,
    errors.LimitExceededError: 413,
    errors.UnsupportedFormatError: 415,
    errors.InvalidInputError: 422,
    errors.UnavailableError: 503,
    errors.StorageFullError: 507,
}
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    503: {"Retry-After": str(RETRY_AFTER_SECONDS)},
}

log = logging.getLogger(__name__)


def build_problem_response(status: int, detail: str) -> OperationResponse:
    # With type "about:blank", the status alone classifies the error and determines the title.
    text = detail.encode(errors="replace").decode()
    body = Problem(type="about:blank", title=HTTPStatus(status).phrase, status=status, detail=text)
    return OperationResponse(
        body.model_dump_json().encode(),
        PROBLEM_JSON,
        status,
        dict(_HEADERS_BY_STATUS.get(status, {})),
    )


def to_problem_response(error: BaseException) -> OperationResponse:
    for error_class, status in _STATUS_BY_ERROR.items():
        if isinstance(error, error_class):
            return build_problem_response(status, str(error))
    if isinstance(error, MemoryError):
        return build_problem_response(
            413, "This request needs more memory than the service has. Send less."
        )
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return build_problem_response(503, FILE_LIMIT_MESSAGE)
    # Log the traceback without the message, which may contain client data.
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("Unexpected %s\n%s", type(error).__name__, frames)
    return build_problem_response(
        500, "An internal error occurred in Latentia. It has been logged."
    )
