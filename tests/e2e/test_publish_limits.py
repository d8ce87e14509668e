"""`publish_limits`: a caller's limits, added to the upstream's JSON object."""

import pytest

from harness import Reply

JSON = {"Content-Type": "application/json; charset=utf-8"}
SIMPLE = """
    routes: {path: /me, publish_limits: limits}
    limits: {all: {rate: 100/hour}}
"""
LISTED = '[{"name":"all","limit":100,"windowSeconds":3600,"burst":100}]'


def test_each_caller_is_told_its_own_limits(gateway, origin):
    origin.on("/me", Reply(json={}))
    gw = gateway("""
        callers:
          key:
            from: bearer
            lookup: known
            known: [{token: a, user: ana, plan: pro, ceiling: 7}, {token: b, user: bo, plan: free}]
        routes: {path: /me, class: read, publish_limits: limits}
        limits:
          company:
            rate_by: class
            rate: unlimited
            rates: {read: 300/min burst 60, write: unlimited}
          plan: {rate_by: caller.plan, rate: 10/day, rates: {pro: 1000/day}}
          token:
            rate: 60/min
            rate_from: caller.ceiling
            overrides: {when: {caller.user: bo}, rate: unlimited}
          exports: {when: {caller.plan: pro, path: /exports}, algorithm: concurrency, max: 2}
          hidden: {rate: 5/min, headers: none}
          trial: {rate: 5/min, shadow: true}
    """)
    company = {"name": "company", "class": "read", "limit": 300, "windowSeconds": 60, "burst": 60}
    assert gw.get("/me", token="a").json()["limits"] == [
        company,
        {"name": "plan", "limit": 1000, "windowSeconds": 86400, "burst": 1000},
        {"name": "token", "limit": 7, "windowSeconds": 60, "burst": 7},
        {"name": "exports", "limit": 2}]
    assert gw.get("/me", token="b").json()["limits"] == [
        company, {"name": "plan", "limit": 10, "windowSeconds": 86400, "burst": 10}]


def test_the_rest_of_the_object_keeps_its_bytes(gateway, origin):
    gw = gateway(SIMPLE)
    for before, after in {
        "{}": '{"limits":@}',
        '\ufeff{ "n": 1.50e999, "\\ud800}": 1 }\r\n': '\ufeff{ "n": 1.50e999, "\\ud800}": 1,"limits":@ }\r\n',
        '{"a":{"limits":1},"\\u006cimits": null,"z":2}': '{"a":{"limits":1},"\\u006cimits": @,"z":2}',
    }.items():
        for body in before, list(before):
            origin.on("/me", Reply(headers=JSON, body=body))
            assert gw.get("/me").text == after.replace("@", LISTED)


def test_any_other_answer_passes_unchanged(gateway, origin):
    gw = gateway(SIMPLE)
    for reply in [Reply(404, JSON, "{}"), Reply(200, JSON, "[{}]"), Reply(200, JSON, '{"cut":'),
                  Reply(200, JSON, ""), Reply(200, {"Content-Type": "text/html"}, "{}"), Reply(204, JSON)]:
        origin.on("/me", reply)
        answer = gw.get("/me")
        assert (answer.status, answer.text) == (reply.status, reply.body or "")


@pytest.mark.parametrize("excess", [0, 1])
def test_an_answer_may_be_1_mib(gateway, origin, excess):
    body = "{}".ljust(1024 * 1024 + excess)
    origin.on("/me", Reply(headers=JSON, body=body))
    gw = gateway(SIMPLE)
    assert gw.get("/me").text == (body if excess else body.replace("{}", f'{{"limits":{LISTED}}}'))
    assert len(gw.log_lines("warn publish_limits")) == excess


def test_no_header_vouches_for_the_old_bytes(gateway, origin):
    origin.on("/me", Reply(headers={"ETag": '"1"', "Content-Digest": "sha-256=:AA==:"}, json={}))
    gw = gateway(SIMPLE)
    for method in "HEAD", "GET":
        answer = gw.request(method, "/me", {"If-None-Match": '"1"', "Range": "bytes=0-1"})
        assert not {"etag", "content-digest", "content-length"} & set(answer.headers)
        assert not {"if-none-match", "range"} & set(origin.last.headers)
