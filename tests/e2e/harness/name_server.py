"""A DNS server that only one gateway sees."""

import socket
import struct
import subprocess
import threading
from contextlib import suppress

import pytest

from .ports import free_port

NAME_ERROR = 3


class NameServer:
    """Answers from `records`, with a TTL of `ttl` seconds, and lists the names asked for in `queries`.

        name_server.records["api.test"] = ["127.0.0.2"]
        gw = name_server.start(gateway("upstream: http://api.test:3000", start=False))

    While `silent`, it answers nothing.
    """

    def __init__(self):
        self.records = {}
        self.ttl = 1
        self.silent = False
        self.queries = []
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", free_port()))
        threading.Thread(target=self._serve, daemon=True).start()

    def start(self, gateway):
        """Starts the gateway in a mount namespace of its own, where resolv.conf names this server."""
        settings = gateway.directory / "resolv.conf"
        settings.write_text("nameserver %s:%d\n" % self._socket.getsockname())
        launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c",
                    'mount --bind "$0" /etc/resolv.conf && exec "$@"', settings]
        if subprocess.run([*launcher, "true"]).returncode != 0:
            pytest.skip("this system allows no user namespaces")
        return gateway.start(launcher=launcher)

    def close(self):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _serve(self):
        with suppress(OSError):
            while (received := self._socket.recvfrom(512))[0]:
                answer = self._answer(received[0])
                if not self.silent:
                    self._socket.sendto(answer, received[1])

    def _answer(self, query):
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1:at + 1 + length].decode().lower())
            at += 1 + length
        name, wants_ipv4 = ".".join(labels), query[at + 1:at + 3] == b"\0\1"
        self.queries.append(name)
        addresses = self.records.get(name, []) if wants_ipv4 else []
        flags = 0x8180 | (0 if name in self.records else NAME_ERROR)
        records = (struct.pack("!HHHIH", 0xc00c, 1, 1, self.ttl, 4) + socket.inet_aton(address)
                   for address in addresses)
        head = query[:2] + struct.pack("!5H", flags, 1, len(addresses), 0, 0)
        return head + query[12:at + 5] + b"".join(records)
