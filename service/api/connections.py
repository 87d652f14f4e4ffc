"""uvicorn's HTTP/1.1 protocol, with stall timeouts, a connection limit, and `Upgrade` ignored."""

import asyncio
import resource
import socket
from typing import Any, ClassVar

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.api.responses import to_http_response
from service.problems import FILE_LIMIT_MESSAGE, build_problem_response

FILES_PER_CONNECTION = 3
"""The socket, a temporary file for the request or response body, and one for process overhead."""
INVALID_REQUEST = "Invalid HTTP request received."


class _CoalescingTransport:
    """Transport that sends a response's head and body together. uvicorn would use two packets."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        else:
            self._transport.writelines((self._head, data))
            self._head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class HttpConnection(HttpToolsProtocol):
    _open_connections: ClassVar[dict["HttpConnection", None]] = {}
    """Oldest first."""

    def __init__(self, stall_seconds: float, **arguments: Any) -> None:
        """`stall_seconds` is the timeout for receiving headers, and for an unread response."""
        super().__init__(**arguments)
        self._stall_seconds = stall_seconds
        self._header_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux
            milliseconds = round(min(1000 * self._stall_seconds, 2**31 - 1))
            option = (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
            transport.get_extra_info("socket").setsockopt(*option)
        if not self._evict_idle_connections():
            response = build_problem_response(503, FILE_LIMIT_MESSAGE)
            response.headers["Connection"] = "close"
            self.app = to_http_response(response)
        self._open_connections[self] = None
        self._start_header_timer()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                break
            except HttpParserUpgrade as upgrade:
                if not self._should_upgrade():
                    break
                data = self._restart_without_upgrade() + data[upgrade.args[0] :]
            except HttpParserError:
                self.logger.warning(INVALID_REQUEST)
                self.send_400_response(INVALID_REQUEST)
                break
        if self._is_idle():
            self._start_header_timer()
            return
        self.cycle.scope["state"]["body_has_arrived"] = not self.cycle.more_body
        if self._header_timer:
            self._header_timer.cancel()
            self._header_timer = None

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        has_cycle = "path" in self.scope  # False for a request with `Upgrade`.
        if has_cycle and self.scope["method"] == "POST" and not self.expect_100_continue:
            self.cycle.transport = _CoalescingTransport(self.transport)  # type: ignore[assignment]

    def connection_lost(self, exc: Exception | None) -> None:
        self._open_connections.pop(self, None)
        if self._header_timer:
            self._header_timer.cancel()
        super().connection_lost(exc)

    def _should_upgrade(self) -> bool:
        """Called only if the parser reports an upgrade. If true, uvicorn starts no request cycle.

        The parser reports one for every CONNECT request, so parsing it again would not terminate.
        """
        return self.scope["method"] != "CONNECT"

    def _restart_without_upgrade(self) -> bytes:
        """Replace the parser, and return the current request's head without `Upgrade`.

        A server may ignore that header (RFC 9110, 7.8), but httptools skips the body after it.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        self.parser = HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn does.
        fields = (b"%b: %b\r\n" % field for field in self.headers if field[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(fields))

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _start_header_timer(self) -> None:
        """Start the header timeout. Receiving more bytes does not reset it."""
        if not self._header_timer:
            self._header_timer = self.loop.call_later(self._stall_seconds, self.transport.close)

    def _evict_idle_connections(self) -> bool:
        """Close the oldest idle connections, as nginx does. Return whether a new one fits."""
        max_connections = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // FILES_PER_CONNECTION
        while len(self._open_connections) >= max_connections:
            idle_connection = next(filter(HttpConnection._is_idle, self._open_connections), None)
            if idle_connection is None:
                return False
            del self._open_connections[idle_connection]
            idle_connection.transport.close()
        return True
