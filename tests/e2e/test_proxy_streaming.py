"""Bodies in motion: events, backpressure, WebSocket, and peers that leave."""

import asyncio
import queue
import random
import threading
import time

import pytest
import websockets

from harness import PATIENCE, Reply, free_port, in_parallel, wait_until

MIB = 1 << 20
HUGE = 128 * MIB
UPGRADE = "GET /chat HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
SWITCHED = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"


class Source:
    """A huge body that knows how much of it has been taken."""

    taken = 0

    def __iter__(self):
        while self.taken < HUGE:
            self.taken += MIB // 4
            yield bytes(MIB // 4)

    def wait_until_stalled(self):
        before = 0
        while before == 0 or self.taken != before:
            before = self.taken
            time.sleep(0.3)
        return self.taken


def test_each_event_is_delivered_as_it_happens(gateway, origin):
    events = queue.Queue()
    origin.on("*", Reply(headers={"Content-Type": "text/event-stream"}, body=iter(events.get, None)))
    response = gateway().get(stream=True)
    assert response.status == 200
    for number in range(3):
        events.put(f"data: {number}\n\n")
        assert response.read_until("\n\n") == f"data: {number}\n\n".encode()
    events.put(None)
    assert response.body == b""


@pytest.mark.parametrize("headers", [{}, {"Content-Length": HUGE}], ids=["chunked", "sized"])
def test_a_client_that_does_not_read_holds_the_upstream_back(gateway, origin, headers):
    source = Source()
    origin.on("/huge", Reply(headers=headers, body=source))
    gw = gateway()
    before = gw.resident_bytes()
    response = gw.get("/huge", stream=True)
    assert source.wait_until_stalled() < HUGE / 2
    assert gw.resident_bytes() - before < 32 * MIB
    assert gw.get().status == 200
    assert sum(map(len, response.pieces)) == HUGE


@pytest.mark.parametrize("headers", [{}, {"Content-Length": HUGE}], ids=["chunked", "sized"])
def test_an_upstream_that_does_not_read_holds_the_client_back(gateway, raw_origin, headers):
    source = Source()
    gw = gateway()
    before = gw.resident_bytes()

    def upstream():
        server = raw_origin.accept()
        request = server.read_request(body=False)
        assert source.wait_until_stalled() < HUGE / 2
        assert gw.resident_bytes() - before < 32 * MIB
        assert sum(map(len, server.body_pieces(request.headers, request.trailers))) == HUGE
        server.send("HTTP/1.1 204 No Content\r\n\r\n")

    def client():
        assert gw.post("/", headers, source).status == 204

    in_parallel(2, lambda side: (upstream, client)[side]())


def test_a_client_that_leaves_frees_the_upstream(gateway, raw_origin):
    def upstream():
        server = raw_origin.accept()
        server.read_request()
        server.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n.\r\n")
        with pytest.raises(ConnectionError):
            wait_until(lambda: not server.send("1\r\n.\r\n"), "the gateway to hang up")

    gw = gateway()
    in_parallel(2, lambda side: upstream() if side else gw.get(stream=True).close())


@pytest.mark.parametrize("headers", [{}, {"Content-Length": 100}], ids=["chunked", "sized"])
@pytest.mark.parametrize("fault", ["dies", "stalls"])
def test_a_broken_answer_never_looks_complete(gateway, origin, cleanup, headers, fault):
    broken = threading.Event()
    cleanup.callback(broken.set)

    def body():
        yield "half"
        broken.wait()
        raise ConnectionError

    origin.on("*", Reply(headers=headers, body=body()))
    response = gateway("timeouts: {upstream: 1s}").get(stream=True)
    response.read_until("half")
    if fault == "dies":
        broken.set()
    with pytest.raises((EOFError, ConnectionError)):
        response.finish()


@pytest.mark.once
def test_chunks_of_any_size_reach_a_slow_client_whole_up_to_a_broken_one(gateway, raw_origin):
    chooser = random.Random(1)
    pieces = [chooser.randbytes(chooser.choice([1, 90, 3000, 70_000])) for _ in range(600)]
    wire = b"".join(b"%x;a=b\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b"$"])
    client = gateway(f"upstream: {raw_origin.url}").connect().send("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    upstream = raw_origin.accept().send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    sender = threading.Thread(target=upstream.send, args=[wire])
    sender.start()
    sender.join(0.2)  # until the gateway can write only part of what it has
    expected, received = b"".join(pieces) + b"$", b""
    client.read_until("\r\n\r\n")
    body = client.body_pieces({"transfer-encoding": "chunked"}, None)
    while len(received) < len(expected):
        received += next(body)
    assert received == expected
    upstream.send("2\r\nab\r\n2\r\ncd\r\nx\r\n")
    assert client.read_to_end() == b"\r\n4\r\nabcd\r\n"


@pytest.mark.once
def test_a_client_that_never_reads_is_dropped(gateway, raw_origin):
    client = gateway("timeouts: {body: 500ms}").connect().send("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    server = raw_origin.accept()
    server.read_request()
    with pytest.raises(ConnectionError):
        server.send(f"HTTP/1.1 200 OK\r\nContent-Length: {HUGE}\r\n\r\n".encode() + bytes(HUGE))
    assert len(client.read_to_end()) < HUGE


@pytest.mark.once
def test_both_bodies_flow_at_the_same_time(gateway, raw_origin):
    client = gateway().connect().send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\n")
    server = raw_origin.accept()
    server.read_request(body=False)
    server.send("HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n")
    response = client.read_response(stream=True)
    for letter in "abc":
        client.send(letter)
        server.send(server.read(1).upper())
        assert response.read_until(letter.upper()) == letter.upper().encode()


@pytest.mark.once
@pytest.mark.parametrize("transport", ["h1", "h1-tls"])
def test_a_real_websocket_conversation(gateway, authority, transport):
    port = free_port()
    gw = gateway(f"upstream: http://127.0.0.1:{port}\nlimits: {{per-address: {{rate: 1/hour}}}}")
    tls = authority.client_context() if gw.scheme == "https" else None

    async def echo(socket):
        async for message in socket:
            await socket.send(message)

    async def converse():
        async with websockets.serve(echo, "127.0.0.1", port):
            async with websockets.connect(gw.url.replace("http", "ws"), ssl=tls, compression=None) as socket:
                for message in "hello", bytes(900_000), "bye":
                    await socket.send(message)
                    assert await socket.recv() == message

    asyncio.run(asyncio.wait_for(converse(), PATIENCE))
    assert gw.get().status == 429


@pytest.mark.once
def test_a_tunnel_keeps_early_bytes_and_half_closes(gateway, raw_origin):
    client = gateway("limits: {per-address: {rate: 5/hour}}").connect().send(UPGRADE + "early up")
    server = raw_origin.accept()
    headers = server.read_request().headers
    assert (headers["Upgrade"], headers["Connection"].lower()) == ("websocket", "upgrade")
    assert server.is_quiet(0.1)
    server.send(SWITCHED + "early down")
    headers = client.read_response().headers
    assert (headers["Upgrade"], headers["X-RateLimit-Remaining"]) == ("websocket", "4")
    client.half_close()
    assert server.read_to_end() == b"early up"
    server.send(", and more").close()
    assert client.read_to_end() == b"early down, and more"


@pytest.mark.once
@pytest.mark.parametrize("framing", ["Content-Length: 0", "Content-Length: 2", "Transfer-Encoding: chunked"])
def test_a_tunnel_opens_whatever_the_101_says_of_a_body(gateway, raw_origin, framing):
    client = gateway().connect().send(UPGRADE)
    server = raw_origin.accept()
    server.read_request()
    server.send(SWITCHED.replace("\r\n", f"\r\n{framing}\r\n", 1))
    assert client.read_response().status == 101
    server.send("raw bytes").close()
    assert client.read_to_end() == b"raw bytes"


@pytest.mark.once
def test_after_a_declined_upgrade_requests_are_still_counted(gateway, origin):
    client = gateway("limits: {per-address: {rate: 1/hour}}").connect()
    client.send(UPGRADE + "GET /second HTTP/1.1\r\nHost: a\r\n\r\n")
    assert [client.read_response().status for _ in range(2)] == [200, 429]
    assert [request.path for request in origin.requests] == ["/chat"]


@pytest.mark.once
@pytest.mark.parametrize("offer", ["h2c", "websocket, h2c", "H2C", "TLS/1.2", "HTTP/2.0"])
def test_an_upgrade_that_would_carry_uncounted_requests_is_not_offered(gateway, origin, offer):
    assert gateway().get("/", {"Connection": "Upgrade", "Upgrade": offer}).status == 200
    assert origin.last.headers.get("Upgrade") in (None, "websocket")
