"""Authentication and authorization.

If API keys are configured, the key determines access. Otherwise the service accepts only local
clients, and rejects cross-origin browser requests and requests that a proxy forwards. It never
sends CORS headers.
"""

import hashlib
import re
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from schemas.errors import ForbiddenError, LatentiaError, UnauthorizedError, quote_text
from service.api.responses import to_http_response
from service.keys import AccessSettings, is_loopback
from service.problems import to_problem_response

# Health probes and static files, none of which contains client data.
_PUBLIC_PATHS = re.compile(r"/(|health|ready|docs|openapi\.json|static/.*|v2/health/(live|ready))")
_APPLY_KEY_PATHS = re.compile(
    r"/(transform|predict|inverse-transform|quantize-image|metrics|v2/models/[^/]+/(infer|ready))"
)
_PROXY_HEADER_PREFIXES = (b"forwarded", b"x-forwarded-", b"x-real-ip")

Headers = dict[bytes, bytes]


class AuthMiddleware:
    def __init__(self, app: ASGIApp, settings: AccessSettings) -> None:
        self._app = app
        self._allows_any_host = settings.auth == "off"
        self._allowed_hosts = {host.lower() for host in settings.allowed_hosts}
        self._allows_proxy = self._allows_any_host or bool(self._allowed_hosts)
        # Looking up a digest, and not the key itself, prevents timing attacks.
        self._has_full_access = {
            _hash_key(key.get_secret_value().encode()): has_full_access
            for keys, has_full_access in ((settings.api_keys, True), (settings.apply_keys, False))
            for key in keys
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            try:
                scope.setdefault("state", {})["key_digest"] = self._authorize(scope)
            except LatentiaError as error:
                app = to_http_response(to_problem_response(error))
        await app(scope, receive, send)

    def _authorize(self, scope: Scope) -> str:
        """Return the digest of the client's API key, or "" if no key is required."""
        headers, path = dict(scope["headers"]), scope["path"]
        if not self._has_full_access:
            self._check_host_and_origin(headers)
            if not self._allows_proxy:
                _reject_proxy_headers(headers)
            return ""
        if _PUBLIC_PATHS.fullmatch(path):
            return ""
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        key_digest = _hash_key(key.strip())
        if scheme.lower() != b"bearer" or key_digest not in self._has_full_access:
            raise UnauthorizedError(
                "This service needs a valid key. Send 'Authorization: Bearer KEY'."
            )
        if not (self._has_full_access[key_digest] or _APPLY_KEY_PATHS.fullmatch(path)):
            raise ForbiddenError(
                "This key may only apply models and read /metrics. Use a full key."
            )
        scope["applies_only"] = not self._has_full_access[key_digest]
        return key_digest

    def _check_host_and_origin(self, headers: Headers) -> None:
        host = headers.get(b"host", b"localhost").decode("latin-1").lower()
        name = _parse_hostname(f"//{host}")
        if not (self._allows_any_host or is_loopback(name) or name in self._allowed_hosts):
            raise ForbiddenError(
                "With no key set, the service does not answer to the host name "
                f"{quote_text(name)}. Call it as localhost, set LATENTIA_API_KEYS, or list the "
                "name in LATENTIA_ALLOWED_HOSTS."
            )
        if origin := headers.get(b"origin", b"").decode("latin-1").lower():
            is_allowed = (
                origin.partition("://")[2] == host or _parse_hostname(origin) in self._allowed_hosts
            )
        else:
            # An image or script tag sends no Origin header. Top-level navigation is allowed.
            is_cross_origin = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
            is_allowed = not is_cross_origin or headers.get(b"sec-fetch-dest") == b"document"
        if not is_allowed:
            raise ForbiddenError("With no key set, a web page of another origin may not call this.")


def _reject_proxy_headers(headers: Headers) -> None:
    """A proxy on this machine connects over loopback on behalf of remote clients."""
    for name in headers:
        if name.startswith(_PROXY_HEADER_PREFIXES):
            raise ForbiddenError(
                "With no key set, the service rejects requests from a proxy, and this one has the "
                f"header {quote_text(name.decode('latin-1'))}. Set LATENTIA_API_KEYS or, if the "
                "proxy authenticates callers, list its host name in LATENTIA_ALLOWED_HOSTS."
            )


def _hash_key(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


@lru_cache(maxsize=64)  # Requests repeat a few host names.
def _parse_hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
