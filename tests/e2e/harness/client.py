"""The ordinary client, which speaks any of the four transports."""

import json as jsonlib
from contextlib import suppress
from functools import partialmethod

from .http2 import Http2
from .message import Headers, is_whole, to_bytes
from .wire import Wire

TRANSPORTS = ("h1", "h1-tls", "h2c", "h2-tls")


class Client:
    """Keeps connections alive, never retries, and may be shared by threads.

    `Client(port)` speaks plain HTTP/1.1, as an admin listener wants. A Gateway is one already.
    """

    def __init__(self, port, transport="h1", authority=None):
        self.port = port
        self.transport = transport
        self.authority = authority
        self.address = f"127.0.0.1:{port}"
        self.scheme = "https" if transport.endswith("-tls") else "http"
        self.url = f"{self.scheme}://{self.address}"
        self._speaks_http2 = transport.startswith("h2")
        self._tls = None
        if self.scheme == "https":
            self._tls = authority.client_context(["h2" if self._speaks_http2 else "http/1.1"])
        self._wires = []
        self._idle = {}

    def request(self, method, target="/", headers=None, body=b"", *, json=None, token=None, source=None,
                trailers=None, stream=False):
        """Sends `target` exactly as given, and returns the Response.

        headers: a dict, or a list of pairs to repeat a name.
        body: bytes, text, or an iterable of pieces, sent as they come. json: a value to send instead.
        token: a Bearer token. source: the address to call from, such as 127.0.0.2.
        stream: return after the head; go on with `read_until`, `body` or `close`.
        """
        headers = Headers(headers)
        headers.setdefault("Host", self.address)
        if token:
            headers.add("Authorization", f"Bearer {token}")
        if json is not None:
            body = jsonlib.dumps(json)
            headers.setdefault("Content-Type", "application/json")
        if is_whole(body) and (body or method in ("POST", "PUT", "PATCH")):
            headers.setdefault("Content-Length", len(to_bytes(body)))
        wire, http2 = self._borrow(source)
        if http2:
            response = self._send_http2(http2, method, target, headers, body, trailers)
        else:
            response = self._send_http1(wire, method, target, headers, body, trailers)
        if not stream:
            response.finish()
            if response.headers.get("connection") == "close" or (http2 and http2.goaway):
                wire.close()
            else:
                self._idle[source].append((wire, http2))
        return response

    get = partialmethod(request, "GET")
    head = partialmethod(request, "HEAD")
    post = partialmethod(request, "POST")
    put = partialmethod(request, "PUT")
    patch = partialmethod(request, "PATCH")
    delete = partialmethod(request, "DELETE")
    options = partialmethod(request, "OPTIONS")

    def statuses(self, count, method="GET", target="/", **options):
        """The statuses of `count` requests in a row: `assert gw.statuses(3) == [200, 200, 429]`."""
        return [self.request(method, target, **options).status for _ in range(count)]

    def connect(self, source=None):
        """A Wire to the server, past the TLS handshake if the transport has one."""
        wire = Wire.connect(self.port, source)
        self._wires.append(wire)
        return wire.start_tls(self._tls) if self._tls else wire

    def another(self):
        """A client with connections of its own, which close with this one's."""
        other = Client(self.port, self.transport, self.authority)
        other._wires = self._wires
        return other

    def disconnect(self):
        self._idle.clear()
        while self._wires:
            self._wires.pop().close()

    def _borrow(self, source):
        idle = self._idle.setdefault(source, [])
        with suppress(IndexError):
            while True:
                wire, http2 = idle.pop()
                if wire.is_quiet():
                    return wire, http2
                wire.close()
        wire = self.connect(source)
        return wire, Http2(wire) if self._speaks_http2 else None

    def _send_http1(self, wire, method, target, headers, body, trailers):
        if not is_whole(body) and "content-length" not in headers:
            headers.add("Transfer-Encoding", "chunked")
        wire.send_message(f"{method} {target} HTTP/1.1", headers, body, trailers)
        return wire.read_response(method, stream=True)

    def _send_http2(self, http2, method, target, headers, body, trailers):
        fields = [(":method", method), (":scheme", self.scheme), (":authority", headers["host"]),
                  (":path", target)]
        fields += [(name.lower(), value) for name, value in headers.items() if name.lower() != "host"]
        stream = http2.open(fields, end=not body)
        if body:
            http2.send(stream, body, trailers=trailers)
        return http2.read_response(stream, stream=True)
