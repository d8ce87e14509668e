"""Several upstreams: balancing, failing over, resting, and routes."""

import socket

import pytest

from harness import Load, Reply, free_port, wait_until


def over(*urls):
    return f"upstream: [{', '.join(map(repr, urls))}]\n"


@pytest.fixture
def unresponsive(cleanup):
    """The URL of a listener whose queue is full, so that a connect neither works nor fails."""
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", free_port()), backlog=0))
    cleanup.enter_context(socket.create_connection(listener.getsockname()))
    return "http://%s:%d" % listener.getsockname()


def test_idle_upstreams_share_the_requests(gateway, origins):
    group = [origins() for _ in range(3)]
    assert gateway(over(*(each.url for each in group))).statuses(60) == [200] * 60
    assert min(len(each.requests) for each in group) >= 10


@pytest.mark.once
@pytest.mark.threads
def test_the_upstream_with_the_fewest_requests_in_flight_is_chosen(gateway, origins):
    first, second = origins(), origins()
    for each in first, second:
        each.hold("/slow")
    gw = gateway(over(first.url, second.url) + "workers: 1")
    gw.connect().send("GET /slow HTTP/1.1\r\nHost: a\r\n\r\n")
    busy = wait_until(lambda: [each for each in (first, second) if each.requests])[0]
    assert gw.statuses(10) == [200] * 10
    assert len(busy.requests) == 1
    first.release()
    second.release()


def test_a_failed_connect_moves_on_whatever_the_method(gateway, origin):
    dead = [f"http://127.0.0.1:{free_port()}" for _ in range(2)]
    gw = gateway(over(dead[0], dead[1], origin.url) + "limits: {per-address: {rate: 6/hour}}")
    assert gw.statuses(6, "POST", body=bytes(300_000)) == [200] * 6
    assert [len(request.body) for request in origin.requests] == [300_000] * 6


def test_an_upload_goes_on_when_it_moves_to_a_pooled_connection(gateway, origin):
    gw = gateway(over(origin.url, f"http://127.0.0.1:{free_port()}") + "timeouts: {upstream: 3s}\nworkers: 1")
    assert gw.get().status == 200 and not gw.log_lines(" warn ")
    assert gw.statuses(1, "POST", body=bytes(1_000_000)) == [200]
    assert gw.log_lines(" warn ") and len(origin.requests[1].body) == 1_000_000


def test_a_connect_that_hangs_moves_on_and_that_upstream_rests(gateway, origin, unresponsive):
    gw = gateway(over(unresponsive, origin.url) + "timeouts: {connect: 300ms}\nworkers: 1")
    assert gw.statuses(20, "POST") == [200] * 20
    assert len(gw.log_lines(" warn ")) == 1


def test_a_connect_that_hangs_with_nowhere_else_to_go_is_an_error(gateway, unresponsive):
    assert gateway(over(unresponsive) + "timeouts: {connect: 300ms}").get().status in (502, 504)


@pytest.mark.once
def test_a_failed_handshake_moves_on(gateway, origin, origins, authority):
    untrusted = origins(tls=authority.localhost.server_context())
    assert gateway(over(untrusted.url, origin.url)).statuses(4, "POST", body="once") == [200] * 4
    assert [request.body for request in origin.requests] == [b"once"] * 4


@pytest.mark.once
def test_a_rested_upstream_is_tried_again(gateway, origin, origins):
    port = free_port()
    gw = gateway(over(f"http://127.0.0.1:{port}", origin.url))
    assert gw.statuses(4) == [200] * 4
    revived = origins(port)
    wait_until(lambda: gw.get().status == 200 and revived.requests, "the upstream to be tried again")


@pytest.mark.once
@pytest.mark.threads
def test_a_dead_upstream_costs_no_request_and_does_not_flood_the_log(gateway, origin):
    gw = gateway(over(f"http://127.0.0.1:{free_port()}", origin.url) + "workers: 4")
    with Load(gw) as load:
        load.wait_for(300)
    assert set(load.outcomes) == {200}
    assert 1 <= len(gw.log_lines(" warn ")) <= 4


def test_a_route_may_name_its_own_upstream(gateway, origins):
    files, other = origins(), origins()
    files.on("*", Reply(body="files"))
    other.on("*", Reply(body="other"))
    gw = gateway(f"""
        routes:
          - {{path: /files/**, upstream: ['http://127.0.0.1:{free_port()}', '{files.url}']}}
          - {{host: other.test, upstream: '{other.url}'}}
    """)
    assert [gw.get(path).text for path in ("/files/a", "/filesystem", "/files/b")] == ["files", "ok", "files"]
    assert gw.get("/", {"Host": "Other.Test:8080"}).text == "other"
