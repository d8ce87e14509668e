"""One end of a connection, for scenarios that speak in bytes."""

import select
import socket
import struct

from .message import Headers, Request, Response, is_whole, to_bytes
from .waiting import PATIENCE


class Wire:
    """A socket with an HTTP/1.1 reader. A read that meets the end of the stream raises EOFError.

        wire = gw.connect()
        wire.send("GET / HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n")
        assert wire.read_response().status == 200
    """

    def __init__(self, sock):
        sock.settimeout(PATIENCE)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = sock
        self._unread = b""

    @classmethod
    def connect(cls, port, source=None, host="127.0.0.1"):
        """`source` is the address to call from: any of 127.0.0.0/8."""
        return cls(socket.create_connection((host, port), PATIENCE, (source, 0) if source else None))

    def start_tls(self, context, name="localhost", session=None):
        self.socket = context.wrap_socket(self.socket, server_hostname=name, session=session)
        return self

    def send(self, data):
        self.socket.sendall(to_bytes(data))
        return self

    def send_message(self, first_line, headers, body=b"", trailers=None):
        """Sends a head and a body, which is chunked if the headers say so."""
        head = _block(first_line, headers)
        if "transfer-encoding" in headers:
            self.send(head)
            for piece in filter(None, map(to_bytes, [body] if is_whole(body) else body)):
                self.send(b"%x\r\n%s\r\n" % (len(piece), piece))
            self.send(_block("0", Headers(trailers)))
        elif is_whole(body):
            self.send(head + to_bytes(body))
        else:
            self.send(head)
            for piece in body:
                self.send(piece)

    def receive(self, most=1 << 18):
        """Whatever comes next, up to `most` bytes."""
        data = self._unread or self.socket.recv(1 << 18)
        if not data:
            raise EOFError("the peer closed the connection")
        self._unread = data[most:]
        return data[:most]

    def read(self, size):
        return b"".join(self._pieces(size))

    def read_until(self, marker):
        marker, data = to_bytes(marker), b""
        while marker not in data:
            data += self.receive()
        before, _, after = data.partition(marker)
        self._unread = after + self._unread
        return before + marker

    def read_to_end(self):
        """All that comes before the peer closes or resets: `assert wire.read_to_end() == b""`."""
        return b"".join(self._pieces_to_end())

    def is_quiet(self, seconds=0):
        """True if neither bytes nor a close arrive within this time."""
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return not self._unread and not poller.poll(seconds * 1000)

    def read_request(self, body=True):
        line, headers = self._read_head()
        request = Request(*line.split(" "), headers)
        return self.read_body(request) if body else request

    def read_body(self, request):
        request.body = b"".join(self.body_pieces(request.headers, request.trailers) or ())
        return request

    def read_response(self, method="GET", stream=False):
        """The next final answer (or 101), with its body read unless `stream`."""
        interim, trailers = [], Headers()
        while True:
            line, headers = self._read_head()
            status = int(line.split(" ")[1])
            if status >= 200 or status == 101:
                break
            interim.append((status, headers))
        if method == "HEAD" or status in (101, 204, 304):
            pieces = iter(())
        else:
            pieces = self.body_pieces(headers, trailers) or self._pieces_to_end()
        response = Response(status, headers, pieces, trailers, interim, self.close)
        return response if stream else response.finish()

    def body_pieces(self, headers, trailers):
        """An iterator over the body that these headers frame, or None if they frame none."""
        if "transfer-encoding" in headers:
            assert "content-length" not in headers, f"framed twice: {headers}"
            return self._chunks(trailers)
        return self._pieces(int(headers["content-length"])) if "content-length" in headers else None

    def half_close(self):
        self.socket.shutdown(socket.SHUT_WR)

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def close(self):
        self.socket.close()

    def _read_line(self):
        return self.read_until(b"\r\n")[:-2].decode(errors="surrogateescape")

    def _read_fields(self, headers):
        for line in iter(self._read_line, ""):
            name, value = line.split(":", 1)
            headers.add(name, value.strip(" \t"))
        return headers

    def _read_head(self):
        return self._read_line(), self._read_fields(Headers())

    def _pieces(self, size):
        while size:
            piece = self.receive(size)
            size -= len(piece)
            yield piece

    def _chunks(self, trailers):
        while size := int(self._read_line().partition(";")[0], 16):
            yield from self._pieces(size)
            assert self.read(2) == b"\r\n"
        self._read_fields(trailers)

    def _pieces_to_end(self):
        try:
            while True:
                yield self.receive()
        except (EOFError, ConnectionResetError):
            return


def _block(first_line, headers):
    lines = [first_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode(errors="surrogateescape")
