"""`counts`: charges that the upstream's answer decides."""

import gzip
import json
import random
from contextlib import suppress

import pytest

from harness import Reply, wait_until, window_room
from mcp_messages import EVENTS, call, event, result, server

STORE = "store: {url: '${REDIS_URL}', timeout: 10s}\n"
TOKENS = STORE + "limits: {tokens: {rate: 1000/90d burst 1000, counts: {json: /usage/total_tokens}}}\n"
CHUNKED_EVENTS = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def usage(tokens):
    return {"usage": {"total_tokens": tokens}}


def left(response):
    return int(response.headers["X-RateLimit-Remaining"])


def chunk(text):
    return f"{len(text):x}\r\n{text}\r\n"


def test_only_the_listed_statuses_are_counted(gateway, origin, redis):
    origin.on("*", lambda request: Reply(int(request.path[1:])))
    gw = gateway(STORE + "limits: {failures: {rate: 5/90d burst 5, cost: 2, counts: {status: [401, 403]}}}")
    answers = [gw.get(f"/{status}") for status in (200, 401, 500, 403, 401)]
    assert [(answer.status, left(answer)) for answer in answers] == [
        (200, 5), (401, 3), (500, 3), (403, 1), (429, 1)]


@pytest.mark.once
def test_a_status_is_counted_though_the_client_has_left(gateway, origin, redis):
    origin.on("/login", Reply(401))
    gate = origin.hold("/login")
    gw = gateway(STORE + "limits: {failures: {rate: 1/90d burst 1, counts: {status: 401}}}")
    client = gw.connect().send("GET /login HTTP/1.1\r\nHost: a\r\n\r\n")
    origin.wait_for(1)
    client.close()
    gate.set()
    assert gw.get().status == 429


def test_a_header_reports_units_which_show_in_the_same_answer(gateway, origin, redis):
    origin.on("*", lambda request: Reply(headers={"x-cost": request.path[1:]}))
    gw = gateway(STORE + "limits: {points: {rate: 100/90d burst 100, counts: {header: X-Cost}}}")
    costs = {"7": 93, "0": 93, "2.1": 90, "1e1": 80, "-5": 80, "many": 80, "": 80, "9" * 30: 0}
    assert {cost: left(gw.get(f"/{cost}")) for cost in costs} == costs
    assert gw.get("/0").status == 429


@pytest.mark.parametrize("algorithm", ["gcra", "fixed-window", "sliding-window"])
def test_units_are_charged_whole_even_into_debt(gateway, origin, redis, algorithm):
    origin.on("*", lambda request: Reply(json=usage(int(request.path[1:]))))
    gw = gateway(TOKENS.replace("{rate", f"{{algorithm: {algorithm}, headers: {{Used: '{{count}}'}}, rate"))
    window_room(90 * 86400)
    answers = [gw.get(f"/{tokens}") for tokens in (999, 2000, 1)]
    assert [(answer.status, answer.headers["Used"]) for answer in answers] == [
        (200, "0"), (200, "999"), (429, "2999")]


@pytest.mark.once
def test_units_are_found_in_answers_of_every_shape(gateway, origin, redis):
    decoy = {"text": json.dumps(usage(500)), "inner": usage(500), "long": "x" * 300_000}
    shapes = [
        (Reply(json=decoy | usage(7) | {"after": decoy}), 7),
        (Reply(body=list('\ufeff{"score": NaN, "\\u0075sage" : {"total_tokens": "7"}}')), 7),
        (Reply(body=f"{json.dumps(usage(1))}\n{json.dumps(usage(7))}\n"), 7),
        (Reply(400, json=usage(6.5)), 7),
        (Reply(headers=EVENTS, body=[*map(event, [usage(3), usage(7), usage(None)]), "data: [DONE]"]), 7),
        (Reply(headers=EVENTS, body='data: {"usage":\r\n: note\r\ndata: {"total_tokens": 7}}'), 7),
        (Reply(json=decoy), 0), (Reply(json=usage(-7)), 0), (Reply(body="plain"), 0), (Reply(204), 0),
    ]
    gw, expected = gateway(TOKENS), 1000
    for reply, units in shapes:
        origin.on("/chat", reply)
        assert gw.post("/chat").text == "".join(reply.body or "")
        expected -= units
        assert left(gw.get()) == expected, reply.body[:100]


@pytest.mark.once
def test_units_are_found_wherever_a_long_stream_has_them(gateway, origin):
    rng, gw = random.Random(1), gateway(TOKENS)
    texts = ["plain", "olá", "total_tokens", event(usage(500)), "x" * 5000]
    reports = [event(usage(7)).replace("total", "\\u0074otal"), event(usage(7)).replace('":', '":\ndata:')]
    for sent in range(1, 41):
        events = [event({"text": text}) for text in rng.choices(texts, [50, 1, 1, 1, 1], k=200)]
        events.insert(rng.randrange(201), rng.choice(reports))
        stream = "".join(events).replace("\n", rng.choice(["\n", "\r\n", "\r"]))
        cuts = [0, *sorted(rng.sample(range(len(stream)), rng.choice([0, 100]))), None]
        origin.on("/chat", Reply(headers=EVENTS, body=[stream[a:b] for a, b in zip(cuts, cuts[1:])]))
        assert gw.post("/chat").text == stream
        assert left(gw.get()) == 1000 - 7 * sent


@pytest.mark.once
def test_a_stream_is_neither_delayed_nor_buffered(gateway, raw_origin, origin, redis):
    routes = f"routes: {{path: /chat, upstream: '{raw_origin.url}'}}"
    gw = gateway(TOKENS + routes, {"UPSTREAM_URL": origin.url})
    client, upstream = gw.connect().send("GET /chat HTTP/1.1\r\nHost: a\r\n\r\n"), raw_origin.accept()
    upstream.send(CHUNKED_EVENTS)
    answer = client.read_response(stream=True)
    for piece in ["data: {", '"text": "hi"}\n\n', event(usage(7))]:
        upstream.send(chunk(piece))
        assert answer.read_until(piece) == piece.encode()
    upstream.send(chunk(""))
    answer.finish()
    assert left(gw.get()) == 993


def start_with_the_store_paused(gateway, raw_origin, origin, redis):
    routes = f"routes: {{path: /chat, upstream: '{raw_origin.url}'}}"
    gw = gateway(TOKENS + routes, {"UPSTREAM_URL": origin.url})
    client, upstream = gw.connect().send("GET /chat HTTP/1.1\r\nHost: a\r\n\r\n"), raw_origin.accept()
    upstream.read_request()
    redis.pause()
    return gw, client, upstream


@pytest.mark.once
@pytest.mark.parametrize("words", [1, 500])
@pytest.mark.parametrize("media_type, form", [
    ("text/event-stream", event), ("application/x-ndjson", lambda value: json.dumps(value) + "\n")])
def test_only_the_end_of_a_stream_that_comes_at_once_waits_for_the_store(gateway, raw_origin, origin, redis,
                                                                         media_type, form, words):
    gw, client, upstream = start_with_the_store_paused(gateway, raw_origin, origin, redis)
    parts = [*(form({"text": n}) for n in range(words)), form(usage(7))]
    head = CHUNKED_EVENTS.replace("text/event-stream", media_type)
    upstream.send(head + "".join(map(chunk, [*parts, ""])))
    client.read_until("\r\n\r\n")
    assert client.read_until(parts[-1] + "\r\n").decode() == chunk("".join(parts))
    assert client.is_quiet(0.1)
    redis.resume()
    assert client.read(5) == b"0\r\n\r\n"
    assert left(gw.get()) == 993


@pytest.mark.once
@pytest.mark.parametrize("head_is_early", [False, True])
def test_a_head_waits_for_the_store_only_if_the_whole_body_came_with_it(gateway, raw_origin, origin, redis,
                                                                        head_is_early):
    gw, client, upstream = start_with_the_store_paused(gateway, raw_origin, origin, redis)
    body = json.dumps(usage(7))
    head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    if head_is_early:
        upstream.send(head)
        answer = client.read_response(stream=True)
    upstream.send(body if head_is_early else head + body)
    assert client.is_quiet(0.1)
    redis.resume()
    answer = answer.finish() if head_is_early else client.read_response()
    assert (answer.text, left(answer), left(gw.get())) == (body, 1000, 993)


def test_a_stream_is_read_to_its_end_when_the_client_leaves(gateway, origin, redis):
    gate = origin.hold("/never")

    def stream():
        yield event({"text": "all that the client wanted"})
        gate.wait()
        yield from [event({"text": "x" * 100_000})] * 20 + [event(usage(7))]

    origin.on("/chat", Reply(headers=EVENTS, body=stream()))
    gw = gateway(TOKENS)
    answer = gw.post("/chat", stream=True)
    answer.read_until("\n\n")
    answer.close()
    assert left(gw.get()) == 999  # the stream's reservation
    gate.set()
    wait_until(lambda: left(gw.get()) == 993)


@pytest.mark.once
def test_an_answer_that_is_read_on_counts_as_a_connection(gateway, raw_origin, redis):
    gw = gateway(TOKENS + "max_connections: 1")
    client = gw.connect().send("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    upstream = raw_origin.accept()
    upstream.send(CHUNKED_EVENTS + chunk(event({"text": "hi"})))
    client.read_until("hi")
    client.reset()
    waiting = gw.connect().send("malformed\r\n\r\n")
    assert waiting.is_quiet(0.5)
    upstream.send(chunk(""))
    assert waiting.read_response().status == 400


@pytest.mark.once
@pytest.mark.parametrize("trick", ["stalls", "leaves", "sends a bad chunk"])
def test_a_client_cannot_cut_its_answer_off_before_the_cost(gateway, raw_origin, redis, trick):
    gw = gateway(TOKENS + "access_log: stdout\n" + ("timeouts: {body: 100ms}" if trick == "stalls" else ""))
    upload = chunk("{}") + (chunk("") if trick == "stalls" else "")
    client = gw.connect().send("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n" + upload)
    upstream = raw_origin.accept()
    upstream.read_until("{}")
    upstream.send(CHUNKED_EVENTS + chunk(event({"text": "hi"})))
    client.read_until("hi")
    if trick == "leaves":
        client.close()
    elif trick == "sends a bad chunk":
        client.send("z\r\n")
    upstream.send(chunk(event({"text": "x" * 1_000_000})) * 30 + chunk(event(usage(1000))) + chunk(""))
    wait_until(lambda: gw.stdout, "the end of the answer")
    assert gw.get().status == 429


@pytest.mark.once
def test_what_a_broken_stream_had_reported_is_charged(gateway, origin, redis):
    headers = EVENTS | {"Content-Length": 999, "Connection": "close"}
    origin.on("/chat", Reply(headers=headers, body=event(usage(7))))
    gw = gateway(TOKENS)
    with suppress(EOFError, OSError):
        gw.post("/chat")
    wait_until(lambda: left(gw.get()) == 993)


@pytest.mark.once
def test_a_client_cannot_ask_for_an_answer_that_hides_its_cost(gateway, origin, redis):
    asks = {"Accept-Encoding": "gzip", "Accept_Encoding": "br", "Range": "bytes=0-9", "If-Range": '"1"'}
    gateway(TOKENS).get("/", asks | {"Connection": "Upgrade", "Upgrade": "websocket"})
    assert origin.last.headers["Accept-Encoding"] == "identity"
    assert not {"accept_encoding", "range", "if-range", "upgrade"} & set(origin.last.headers)


@pytest.mark.parametrize("media_type, text", [
    ("application/json", json.dumps({"text": "x" * 100_000} | usage(7))),
    ("text/event-stream", event({"text": "hi"}) * 5000 + event(usage(7)))], ids=["json", "events"])
def test_an_answer_in_gzip_is_counted(gateway, origin, media_type, text):
    packed = gzip.compress(text[:50].encode()) + gzip.compress(text[50:].encode())
    origin.on("/gzip", Reply(headers={"Content-Encoding": "gzip", "Content-Type": media_type},
                             body=[packed[i:i + 97] for i in range(0, len(packed), 97)]))
    origin.on("/corrupt", Reply(headers={"Content-Encoding": "gzip"}, body=packed[:40] + bytes(900)))
    gw = gateway(TOKENS)
    assert gw.get("/gzip").body == packed and gw.get("/corrupt").status == 200
    assert left(gw.get()) == 993


def test_an_upstream_that_compresses_otherwise_is_reported(gateway, origin):
    origin.on("*", Reply(headers={"Content-Encoding": "br"}, body="packed"))
    gw = gateway(TOKENS)
    assert gw.get().text == "packed"
    gw.wait_log("warn the upstream ignored `Accept-Encoding: identity`")


def test_an_answer_ends_though_the_store_has_gone_meanwhile(gateway, origin, redis):
    origin.on("*", lambda request: redis.kill() or Reply(json=usage(7)))
    assert gateway(TOKENS.replace("{rate", "{fail_closed: true, rate")).get().json() == usage(7)


@pytest.mark.once
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("classes, units", [("read", 31), ("chat", 30), ("[read, chat]", 31)])
def test_each_mcp_response_reports_its_units_once(gateway, origin, redis, streams, classes, units):
    origin.on("/mcp", server(lambda sent: result(sent["id"], structuredContent=usage(sent["id"])), streams))
    gw = gateway("""
        store: {url: '${REDIS_URL}', timeout: 10s}
        routes:
          - {path: /mcp, class: read, mcp: {tools: {ask: chat}}}
          - {class: chat}
        limits:
          tokens: {when: {class: %s}, rate: 1000/90d burst 1000, counts: {json: /usage/total_tokens}}
          classes: {key: class, rate: 10/90d burst 10, headers: none}
    """ % classes)
    gw.post("/mcp", json=[call(10, "ask"), call(1, "other"), call(20, "ask")])
    assert left(gw.get("/mcp" if classes == "read" else "/")) == 1000 - units
