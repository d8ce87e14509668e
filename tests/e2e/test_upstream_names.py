"""Upstreams that are named, against a real DNS exchange."""

import pytest

from harness import Reply, wait_until

pytestmark = pytest.mark.once


@pytest.fixture
def named(gateway, origin, name_server):
    """Starts a gateway whose upstream is api.test, on the origin's port."""
    def start(conf=""):
        return gateway(f"upstream: http://api.test:{origin.port}\n{conf}", name_server.env)

    return start


def test_a_name_is_asked_for_once_while_its_record_lives(named, origin, name_server):
    name_server.names["api.test"], name_server.ttl = ["127.0.0.1"], 3600
    origin.on("*", Reply(headers={"Connection": "close"}))
    assert named("workers: 1").statuses(20) == [200] * 20
    assert len(name_server.questions) <= 2  # A and AAAA


def test_traffic_follows_a_changed_record_though_the_old_address_still_answers(named, origin, origins,
                                                                               name_server):
    origins(origin.port, host="127.0.0.2").on("*", Reply(body="moved"))
    name_server.names["api.test"] = ["127.0.0.1"]
    gw = named()
    assert gw.get().text == "ok"
    name_server.names["api.test"] = ["127.0.0.2"]
    wait_until(lambda: gw.get().text == "moved", "the new address to be used")


def test_each_address_of_a_name_is_tried(named, name_server):
    name_server.names["api.test"] = ["127.0.0.2", "127.0.0.3", "127.0.0.1"]
    assert named().statuses(3, "POST") == [200] * 3


def test_a_name_that_does_not_exist_yet_gets_502_until_it_does(named, name_server):
    gw = named()
    assert gw.get().status == 502
    name_server.names["api.test"] = ["127.0.0.1"]
    wait_until(lambda: gw.get().status == 200, "the name to be asked for again")


def test_a_silent_name_server_holds_up_only_those_who_need_it(named, origin, name_server):
    name_server.silent = True
    gw = named(f"workers: 1\ntimeouts: {{connect: 2s}}\nroutes: [{{path: /near, upstream: '{origin.url}'}}]")
    waiting = gw.connect().send("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    wait_until(lambda: name_server.questions, "a query")
    assert gw.get("/near").status == 200
    assert waiting.is_quiet()
    assert waiting.read_response().status in (502, 504)
