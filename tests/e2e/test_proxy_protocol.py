"""The PROXY protocol, by which a balancer says who its client is."""

import ipaddress
import socket
import struct
import time

import pytest

from harness import Wire
from harness.http2 import Http2

pytestmark = pytest.mark.once

GET = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
CONF = """
listen: {address: '${LISTEN}', proxy_protocol: true}
trusted_proxies: 127.0.0.1/32
limits: {per-address: {rate: 1/hour}}
"""
SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"


def version_1(address):
    return f"PROXY TCP{ipaddress.ip_address(address).version} {address} {address} 5001 443\r\n".encode()


def version_2(address, extensions=b""):
    packed = ipaddress.ip_address(address).packed
    body = packed * 2 + struct.pack("!HH", 5001, 443) + extensions
    return SIGNATURE + struct.pack("!BBH", 0x21, 0x11 if len(packed) == 4 else 0x21, len(body)) + body


@pytest.mark.parametrize("header", [version_1, version_2])
def test_the_announced_address_is_the_one_counted_and_forwarded(gateway, origin, header):
    gw = gateway(CONF)
    addresses = ["192.0.2.1", "192.0.2.2", "2001:db8::1", "192.0.2.1", "2001:db8::2"]
    statuses = [gw.connect().send(header(address) + GET).read_response().status for address in addresses]
    assert statuses == [200, 200, 200, 429, 429]
    assert [request.headers["X-Forwarded-For"] for request in origin.requests] == addresses[:3]


@pytest.mark.parametrize("header", [version_1("192.0.2.1"), version_2("192.0.2.1", b"\x04\x00\x02ab")],
                         ids=["1", "2"])
def test_the_header_may_arrive_one_byte_at_a_time(gateway, origin, header):
    wire = gateway(CONF).connect()
    for byte in header:
        wire.send(bytes([byte]))
        time.sleep(0.002)
    assert wire.send(GET).read_response().status == 200
    assert origin.last.headers["X-Forwarded-For"] == "192.0.2.1"


@pytest.mark.parametrize("header", [b"PROXY UNKNOWN\r\n", SIGNATURE + b"\x20\0\0\0"], ids=["1", "2"])
def test_a_balancers_own_health_check_keeps_its_address(gateway, origin, header):
    assert gateway(CONF).connect().send(header + GET).read_response().status == 200
    assert origin.last.headers["X-Forwarded-For"] == "127.0.0.1"


def test_the_balancers_client_is_not_trusted_as_the_balancer_is(gateway):
    gw = gateway(CONF)
    wire = gw.connect().send(version_1("192.0.2.1"))
    for claimed, status in ("192.0.2.7", 200), ("192.0.2.8", 429):
        wire.send(f"GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: {claimed}\r\n\r\n")
        assert wire.read_response().status == status


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
def test_tls_and_http2_may_follow(gateway, origin, authority, secure):
    gw = gateway(CONF.replace("true", f"true, tls: {authority.localhost.yaml}") if secure else CONF)
    wire = gw.connect()
    wire.socket.send(version_2("192.0.2.1"), socket.MSG_MORE)  # in one segment with what follows
    http2 = Http2(wire.start_tls(authority.client_context(["h2"])) if secure else wire)
    stream = http2.open([(":method", "GET"), (":scheme", "https"), (":authority", "a"), (":path", "/")])
    assert http2.read_response(stream).status == 200
    assert origin.last.headers["X-Forwarded-For"] == "192.0.2.1"


@pytest.mark.parametrize("header", [version_1, version_2])
def test_a_stranger_cannot_announce_an_address(gateway, origin, header):
    gw = gateway(CONF)
    wire = Wire.connect(gw.port, source="127.0.0.2").send(header("192.0.2.1") + GET)
    assert b" 200 " not in wire.read_to_end()
    assert origin.requests == []
    gw.wait_log("trusted_proxies")


@pytest.mark.parametrize("header", [
    b"",
    b"PROXY TCP4 192.0.2.999 192.0.2.2 1 2\r\n",
    b"PROXY TCP4 192.0.2.1\r\n",
    b"PROXY UNKNOWN " + b"x" * 200 + b"\r\n",
    SIGNATURE + b"\x31\x11\0\x0c" + bytes(12),
    SIGNATURE + b"\x21\x21\0\x0c" + bytes(12),
], ids=["absent", "bad address", "too few fields", "too long", "version 3", "too short for its family"])
def test_a_bad_header_ends_the_connection(gateway, origin, header):
    assert b" 200 " not in gateway(CONF).connect().send(header + GET).read_to_end()
    assert origin.requests == []


def test_an_ordinary_listener_does_not_take_the_header(gateway):
    wire = gateway("trusted_proxies: 127.0.0.1/32").connect().send(version_1("192.0.2.1") + GET)
    assert wire.read_response().status == 400


def test_the_header_is_under_the_header_timeout(gateway):
    assert gateway(CONF + "timeouts: {header: 300ms}").connect().send("PROXY ").read_to_end() == b""
