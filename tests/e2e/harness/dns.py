"""A name server on loopback, whose answers a scenario can change."""

import ipaddress
import socketserver
import struct
import threading

from .ports import free_port

RECORD_TYPES = {4: 1, 6: 28}  # A and AAAA, by IP version
ANSWERED, NO_SUCH_NAME = 0x8180, 0x8183


class NameServer(socketserver.UDPServer):
    """Answers from `names`, which maps a name to its addresses, and records each name asked in `questions`.

        dns = cleanup.enter_context(NameServer(tmp_path))
        dns.names["api.test"] = ["127.0.0.2"]
        gw = gateway(CONF, env=dns.env)

    `ttl` is in seconds. While `silent`, it answers nothing.
    """

    def __init__(self, directory, ttl=1):
        port = free_port()
        super().__init__(("127.0.0.1", port), None)
        self.names = {}
        self.questions = []
        self.ttl = ttl
        self.silent = False
        self.env = {"CATRACA_RESOLV_CONF": directory / "resolv.conf", "CATRACA_HOSTS": directory / "hosts"}
        self.env["CATRACA_RESOLV_CONF"].write_text(f"nameserver 127.0.0.1:{port}\n")
        self.env["CATRACA_HOSTS"].write_text("127.0.0.1 localhost\n")
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def finish_request(self, request, client_address):
        query, sock = request
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1:at + 1 + length].decode())
            at += 1 + length
        name, (kind,) = ".".join(labels).lower(), struct.unpack_from("!H", query, at + 1)
        self.questions.append(name)
        addresses = map(ipaddress.ip_address, self.names.get(name, ()))
        records = [struct.pack("!HHHIH", 0xC00C, kind, 1, self.ttl, len(address.packed)) + address.packed
                   for address in addresses if RECORD_TYPES[address.version] == kind]
        head = struct.pack("!5H", ANSWERED if name in self.names else NO_SUCH_NAME, 1, len(records), 0, 0)
        if not self.silent:
            sock.sendto(query[:2] + head + query[12:at + 5] + b"".join(records), client_address)
