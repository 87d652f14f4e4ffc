"""The client-facing URL, reconstructed from X-Forwarded-* headers.

The headers affect only the links in the sender's response, so they need not be trusted.
"""

import re

from fastapi import Request


def get_path_prefix(request: Request) -> str:
    return _get_forwarded_header(request, "prefix", r"(/[\w.~%-]+)+/?").rstrip("/")


def get_public_url(request: Request) -> str:
    scheme = _get_forwarded_header(request, "proto", "https?") or request.url.scheme
    host = _get_forwarded_header(request, "host", r"[\w.:\[\]-]+") or request.url.netloc
    return f"{scheme}://{host}{get_path_prefix(request)}/"


def _get_forwarded_header(request: Request, name: str, pattern: str) -> str:
    """Return the first value, set by the proxy nearest the client, if it matches `pattern`."""
    value = request.headers.get(f"x-forwarded-{name}", "").partition(",")[0].strip()
    return value if re.fullmatch(pattern, value, re.ASCII) else ""
