"""HTTP messages, as scenarios look at them."""

import json
from dataclasses import dataclass, field
from functools import cached_property


def to_bytes(data):
    return data.encode() if isinstance(data, str) else data


def is_whole(body):
    """True for bytes or text; false for an iterable of pieces."""
    return isinstance(body, (bytes, str))


class Headers:
    """Header lines in order, looked up without regard to case.

    `headers["name"]` fails unless there is exactly one such line; `get` allows none; `all` lists them.
    """

    def __init__(self, lines=None):
        lines = lines.items() if hasattr(lines, "items") else lines or ()
        self.lines = [(name, str(value)) for name, value in lines]

    def items(self):
        return list(self.lines)

    def add(self, name, value):
        self.lines.append((name, str(value)))

    def setdefault(self, name, value):
        if name not in self:
            self.add(name, value)

    def all(self, name):
        return [value for key, value in self.lines if key.lower() == name.lower()]

    def get(self, name, default=None):
        return self[name] if name in self else default

    def __getitem__(self, name):
        values = self.all(name)
        assert len(values) == 1, f"{len(values)} {name} headers in {self}"
        return values[0]

    def __contains__(self, name):
        return bool(self.all(name))

    def __iter__(self):
        return (name.lower() for name, _ in self.lines)

    def __repr__(self):
        return repr(self.lines)


@dataclass
class Request:
    """A request as an origin saw it. `connection` numbers the connection that it came on, from 0."""

    method: str
    target: str
    version: str
    headers: Headers
    body: bytes = field(default=b"", repr=False)
    trailers: Headers = field(default_factory=Headers)
    connection: int = 0

    @property
    def path(self):
        return self.target.partition("?")[0]

    def json(self):
        return json.loads(self.body)


class Response:
    """An answer. `body` reads all that is left; `read_until` reads only as far as it must."""

    def __init__(self, status, headers, pieces, trailers, interim=(), close=None):
        self.status = status
        self.headers = headers
        self.pieces = pieces  # an iterator over the body as it arrives
        self.trailers = trailers  # filled once the body is read
        self.interim = list(interim)  # (status, headers) of each 1xx that came first
        self.close = close  # leaves in the middle of the answer
        self._unread = b""

    def read_until(self, marker):
        marker = to_bytes(marker)
        while marker not in self._unread:
            piece = next(self.pieces, None)
            assert piece is not None, f"the body ended with {self._unread[-200:]}, before {marker}"
            self._unread += piece
        before, _, self._unread = self._unread.partition(marker)
        return before + marker

    @cached_property
    def body(self):
        return self._unread + b"".join(self.pieces)

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)

    def finish(self):
        self.body
        return self

    def __repr__(self):
        return f"<{self.status} {self.headers} {vars(self).get('body', b'')[:300]}>"
