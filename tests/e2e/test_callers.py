"""Which credential a request has, the lookups `none` and `known`, and what the upstream is told."""

import base64

import pytest

from harness import in_parallel, window_room
from harness.callers import caller_id, identity, outcome, sha256

KNOWN = f"""
callers:
  key:
    from: bearer
    lookup: known
    known:
      - {{token: ana-1, user: ana, company: acme, rate_limit: 7}}
      - {{sha256: "{sha256('bob-1')}", user: bob}}
"""
PER_CALLER = "limits: {per-caller: {key: caller.id, rate: 1/hour}}\n"
GUESSES = """
limits:
  guesses: {counts: invalid-credential, key: address, rate: 3/hour}
"""


def basic(pair):
    return "Basic " + base64.b64encode(pair.encode()).decode()


def test_with_no_lookup_each_token_has_a_bucket_and_none_is_vouched_for(gateway, origin):
    gw = gateway("callers: {key: {from: bearer, lookup: none}}\n" + PER_CALLER)
    assert [gw.get(token=token).status for token in "abab"] == [200, 200, 429, 429]
    assert identity(origin.last) == {}
    assert origin.last.headers["Authorization"] == "Bearer b"


def test_the_upstream_is_told_who_a_known_caller_is(gateway, origin):
    gw = gateway(KNOWN)
    for _ in "cold", "warm":
        assert gw.get(token="ana-1").status == 200
        assert identity(origin.last) == {
            "kind": "key", "id": caller_id("ana-1"), "user": "ana", "company": "acme", "rate-limit": "7"}
    assert outcome(gw, origin, "bob-1") == "bob"


@pytest.mark.parametrize("token, user", [(None, None), ("ana-1", "ana")])
def test_a_client_cannot_say_who_it_is(gateway, origin, token, user):
    claimed = {"X-Catraca-User": "root", "x_catraca_user": "root", "X-CATRACA_Plan": "root"}
    assert gateway(KNOWN).get("/", claimed, token=token).status == 200
    assert identity(origin.last).get("user") == user
    assert "root" not in repr(origin.last.headers)


def test_an_unknown_token_gets_the_401(gateway, origin):
    gw = gateway(KNOWN)
    for token in "ana-2", "ana-2", "ANA-1", sha256("bob-1"), "x" * 20000:
        assert gw.get(token=token).status == 401
    assert not origin.requests


def test_an_unknown_token_may_go_on_as_anonymous(gateway, origin):
    gw = gateway(f"{KNOWN}    invalid: anonymous\n{PER_CALLER}")
    assert [outcome(gw, origin, token) for token in ("x", "y", "ana-1")] == ["unverified", 429, "ana"]


def test_a_route_may_require_a_caller(gateway, origin):
    gw = gateway(f"{KNOWN}    invalid: anonymous\nroutes: [{{path: /private, require_caller: true}}]")
    assert [outcome(gw, origin, token, "/private") for token in (None, "x", "ana-1")] == [401, 401, "ana"]
    preflight = {"Origin": "https://app.test", "Access-Control-Request-Method": "GET"}
    assert gw.options("/private", preflight).status == 200


@pytest.mark.parametrize("source, spellings", [
    ("bearer", [("Authorization", "Bearer k1"), ("authorization", "bEARER   k1")]),
    ("basic", [("Authorization", basic("k1:")), ("Authorization", basic("k1:any").rstrip("="))]),
    ("authorization Token", [("Authorization", "Token k1"), ("Authorization", "token k1")]),
    ("header X-Api-Key", [("X-Api-Key", "k1"), ("x_api_key", "k1")]),
    ("cookie sid", [("Cookie", "a=b; sid=k1"), ("Cookie", 'sid="k1"; sid=k2'), ("Cookie", "sid=%6B1")]),
])
def test_a_credential_has_one_bucket_however_it_is_spelled(gateway, source, spellings):
    gw = gateway(f"callers: {{key: {{from: {source}, lookup: none}}}}\n{PER_CALLER}")
    first, *others = [gw.get("/", [header]).status for header in spellings]
    assert (first, set(others)) == (200, {429})
    assert gw.get().status == 200


def test_a_credential_that_can_be_read_two_ways_is_refused(gateway, origin):
    gw = gateway(f"{KNOWN}  header: {{from: header X-Api-Key, lookup: none}}")
    assert gw.get("/", [("Authorization", "Bearer ana-1"), ("Authorization", "Bearer bob-1")]).status == 400
    assert gw.get("/", [("X-Api-Key", "a"), ("X_Api_Key", "b")]).status == 400
    assert gw.get(token="ana-1 bob-1").status == 401
    assert not origin.requests


def test_the_first_kind_whose_credential_is_present_decides(gateway, origin):
    gw = gateway("""
        callers:
          staff: {from: bearer, prefix: st_, lookup: known, known: {token: st_1, user: ana}}
          session: {from: cookie sid, lookup: known, known: {token: s1, user: bob}}
    """)
    cookie = {"Cookie": "sid=s1"}
    for token, kind in ("st_1", "staff"), ("other", "session"):
        assert gw.get("/", cookie, token=token).status == 200
        assert identity(origin.last)["kind"] == kind
    assert gw.get("/", cookie, token="st_2").status == 401


def test_a_401_is_charged_only_to_limits_with_no_caller_in_their_key(gateway):
    gw = gateway(f"{KNOWN}limits:\n  user: {{key: caller.user, rate: 1/hour}}\n  address: {{rate: 4/hour}}")
    assert gw.statuses(3, token="wrong") == [401] * 3
    assert [gw.get().status, gw.get(token="ana-1").status] == [200, 429]


def test_a_spent_address_learns_nothing_of_new_tokens_but_keeps_its_own(gateway, origin):
    gw = gateway(KNOWN + GUESSES)
    assert outcome(gw, origin, "ana-1") == "ana"
    assert [gw.get(token=f"guess-{number}").status for number in range(4)] == [401, 401, 401, 429]
    assert [outcome(gw, origin, token) for token in ("bob-1", "ana-1")] == [429, "ana"]
    assert gw.get(token="bob-1", source="127.0.0.2").status == 200


@pytest.mark.threads
def test_a_reload_takes_up_new_and_removed_tokens(gateway, origin):
    gw = gateway(KNOWN)
    assert [outcome(gw, origin, token) for token in ("ana-1", "ana-2")] == ["ana", 401]
    gw.reload(KNOWN.replace("ana-1", "ana-2"))
    assert [outcome(gw, origin, token) for token in ("ana-1", "ana-2", "bob-1")] == [401, "ana", "bob"]


def test_a_refused_token_does_not_drain_its_company(gateway, redis):
    gw = gateway("""
        store: {url: "${REDIS_URL}", timeout: 10s}
        callers:
          key: {from: bearer, lookup: known, known: [{token: a, company: acme}, {token: b, company: acme}]}
        limits:
          company: {key: caller.company, rate: 10/hour}
          token: {key: [caller.company, caller.id], rate: 5/hour}
    """)
    assert gw.statuses(8, token="a") == [200] * 5 + [429] * 3
    assert gw.statuses(5, token="b") == [200] * 5


@pytest.mark.threads
def test_a_token_has_one_counter_on_all_gateways_and_redis_never_sees_it(gateway, origin, redis):
    conf = KNOWN + """
store: {url: "${REDIS_URL}", timeout: 10s}
limits: {token: {key: caller.id, algorithm: fixed-window, rate: 5/hour}}
"""
    fleet = [gateway(conf), gateway(conf)]
    window_room(3600, 20)
    statuses = in_parallel(40, lambda number: fleet[number % 2].get(f"/{number}", token="ana-1").status)
    assert (statuses.count(200), statuses.count(429), len(origin.requests)) == (5, 35, 5)
    assert not [key for key in redis.client.keys() if b"ana-1" in key]
