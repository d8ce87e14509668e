"""conf/axuz.yaml against each statement that Axuz publishes about its limits."""

import time

import jwt
import pytest

from harness import ROOT, Reply, in_parallel
from harness.limits import (assert_counts_down, assert_waits_until, create_token, exhaust, in_one_window,
                            patient, quota_headers, remaining)

CONF = patient((ROOT / "conf/axuz.yaml").read_text())
SECRET = "a secret that only these scenarios use"
AUTH_PATHS = ["/auth/login", "/auth/verify-email", "/auth/codes"]
X_RATELIMIT = {"x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"}


@pytest.fixture
def axuz(gateway, redis):
    return lambda conf=CONF, **env: gateway(conf, env={"SESSION_SECRET": SECRET} | env)


def token_of(gw, user="ana", ceiling=1000, kind="personal"):
    return create_token(gw, kind, user, rate_limit_per_min=ceiling)


def session_of(user, lifetime=600):
    return {"Cookie": "session=" + jwt.encode({"sub": user, "exp": int(time.time()) + lifetime}, SECRET)}


def assert_plain_refusal(refusal):
    assert refusal.json() == {"error": "rate_limited", "retry_after": int(refusal.headers["Retry-After"])}
    assert refusal.json()["retry_after"] >= 1


def assert_unavailable(answer):
    assert (answer.status, answer.json()) == (503, {"error": "rate_limiter_unavailable"})
    assert (answer.headers["Retry-After"], quota_headers(answer)) == ("60", {})


@pytest.mark.parametrize("kind, prefix", [("personal", "axp_"), ("team-key", "axt_")])
def test_a_token_gets_60_a_clock_minute_and_refusals_count(axuz, origin, kind, prefix):
    gw = axuz()

    def attempt(_):
        token = create_token(gw, kind, "ana")
        assert token.startswith(prefix)
        origin.requests.clear()
        return [gw.get("/me/summary", token=token) for _ in range(62)]

    answers, end, start = in_one_window(60, attempt)
    assert [answer.status for answer in answers] == [200] * 60 + [429] * 2
    assert [quota_headers(answer) for answer in answers] == [
        {"x-ratelimit-limit": "60", "x-ratelimit-remaining": str(left), "x-ratelimit-reset": str(end)}
        for left in [*range(59, -1, -1), 0, 0]]
    for count, refusal in enumerate(answers[60:], 61):
        assert refusal.headers["Content-Type"] == "application/json"
        assert refusal.json() == {"error": "rate_limited", "limit": 60, "count": count,
                                  "retry_after": int(refusal.headers["Retry-After"])}
        assert_waits_until(refusal, end, start)
    assert len(origin.requests) == 60


@pytest.mark.once
def test_the_ceiling_is_from_1_to_1000_and_fixed_at_creation(axuz):
    gw = axuz()
    for ceiling in (0, 1001, "many"):
        assert gw.cli("token create", "--kind", "personal", "--user", "ana",
                      "--set", f"rate_limit_per_min={ceiling}").returncode == 1
    low, high = token_of(gw, ceiling=1), token_of(gw, ceiling=1000)
    assert gw.cli("token update", low, "--set", "rate_limit_per_min=2").returncode == 1
    assert [gw.get(token=token).headers["X-RateLimit-Limit"] for token in (low, high)] == ["1", "1000"]


def test_two_tokens_of_one_user_have_separate_buckets(axuz):
    gw = axuz()
    statuses, _, _ = in_one_window(60, lambda _: [gw.statuses(3, token=token_of(gw, ceiling=ceiling))
                                                  for ceiling in (1, 2)])
    assert statuses == [[200, 429, 429], [200, 200, 429]]


def test_more_connections_and_gateways_share_the_tokens_bucket(axuz):
    fleet = [axuz(), axuz()]

    def attempt(_):
        token = token_of(fleet[0], ceiling=7)
        return in_parallel(20, lambda i: fleet[i % 2].get(token=token).status)

    assert sorted(in_one_window(60, attempt)[0]) == [200] * 7 + [429] * 13


@pytest.mark.once
def test_the_whole_ceiling_is_back_when_the_window_turns(axuz):
    gw = axuz(CONF.replace("fixed-window\n    rate: 60/min", "fixed-window\n    rate: 60/2s"))

    def attempt(_):
        token = token_of(gw, ceiling=3)
        return token, [gw.get(token=token) for _ in range(4)][-1]

    (token, refusal), _, _ = in_one_window(2, attempt)
    assert refusal.status == 429
    time.sleep(max(0, int(refusal.headers["X-RateLimit-Reset"]) - time.time()))
    assert remaining(gw.get(token=token)) == 2


def test_no_spelling_of_the_header_hides_a_token(axuz):
    gw = axuz()
    token = token_of(gw)
    for value in (f"bearer {token}", f"BEARER   {token}", f"Bearer\t{token}"):
        answer = gw.get(headers={"Authorization": value} | session_of("bia"))
        assert answer.headers["X-RateLimit-Limit"] == "1000", value
    assert gw.get(headers=[("Authorization", "Basic YTpi")], token=token).status == 400


def test_a_session_skips_the_token_bucket(axuz):
    gw = axuz()
    assert gw.statuses(70, headers=session_of("ana")) == [200] * 70
    assert quota_headers(gw.get(headers=session_of("ana"))) == {}
    assert gw.get("/login", session_of("ana", lifetime=-3600)).status == 200


def test_the_apis_own_errors_pass_with_the_quota_added(axuz, origin):
    origin.on("*", Reply(404, json={"error": "not_found"}))
    gw = axuz()
    answer = gw.get(token=token_of(gw))
    assert (answer.status, answer.json(), remaining(answer)) == (404, {"error": "not_found"}, 999)
    unknown = gw.get(token="axp_unknown")
    assert (unknown.status, unknown.json()) == (401, {"error": "unauthorized"})


def test_without_redis_requests_pass_by_default_with_a_warning(axuz, redis):
    gw = axuz()
    token = token_of(gw, ceiling=1)
    assert gw.get(token=token).status == 200
    redis.kill()
    answers = [gw.get(token=token), gw.post("/teams/1/tasks", token=token)]
    assert [(answer.status, quota_headers(answer)) for answer in answers] == [(200, {})] * 2
    gw.wait_log(" warn ")


def test_the_token_limit_fails_closed_on_its_own_setting(axuz, redis):
    gw = axuz(RATE_LIMIT_FAIL_CLOSED="true")
    token = token_of(gw)
    assert gw.get(token=token).status == 200
    redis.kill()
    assert_unavailable(gw.get(token=token))
    assert gw.post("/teams/1/tasks", session_of("ana")).status == 200


def test_the_mutation_limit_fails_closed_on_its_own_setting(axuz, redis):
    gw = axuz(MUTATION_RATE_LIMIT_FAIL_CLOSED="true")
    token = token_of(gw)
    assert gw.get(token=token).status == 200
    redis.kill()
    assert_unavailable(gw.post("/teams/1/tasks", token=token))
    assert gw.get("/teams/1/tasks", token=token).status == 200


def test_a_users_tokens_and_sessions_share_60_mutations_in_each_team(axuz):
    gw = axuz()
    ways = [{"token": token_of(gw)}, {"token": token_of(gw)}, {"headers": session_of("ana")}]
    methods = ["POST", "PATCH", "PUT", "DELETE"]
    assert gw.statuses(5, "GET", "/teams/1/tasks", **ways[0]) == [200] * 5
    exhaust(lambda i: gw.request(methods[i % 4], f"/teams/1/tasks/{i}", **ways[i % 3]), 60, per_second=1)
    assert gw.get("/teams/1/tasks", **ways[0]).status == 200
    assert gw.statuses(5, "POST", "/teams/2/tasks", **ways[0]) == [200] * 5
    assert gw.statuses(5, "POST", "/teams/1/tasks", headers=session_of("bia")) == [200] * 5
    assert gw.statuses(5, "POST", "/me/settings", **ways[0]) == [200] * 5


@pytest.mark.once
def test_a_refused_mutation_gives_only_the_capacity_and_refills_one_a_second(axuz):
    gw = axuz()
    token = token_of(gw)
    assert set(quota_headers(gw.post("/teams/0/tasks", token=token))) == X_RATELIMIT
    refusal = exhaust(lambda _: gw.post("/teams/1/tasks", token=token), 60, per_second=1)
    assert refusal.json() == {"error": "rate_limited", "retry_after": 1}
    assert (refusal.headers["Retry-After"], quota_headers(refusal)) == ("1", {"x-ratelimit-limit": "60"})
    time.sleep(1)
    assert gw.post("/teams/1/tasks", token=token).status == 200


def test_logins_verifications_and_codes_share_a_limit(axuz):
    gw = axuz()
    assert_plain_refusal(exhaust(lambda i: gw.post(AUTH_PATHS[i % 3]), 10, per_second=1 / 6))
    assert gw.post("/auth/login", source="127.0.0.2").status == 200


def test_an_abusive_address_is_blocked(axuz):
    gw = axuz()
    answers, _, start = in_one_window(600, lambda n: [gw.post(AUTH_PATHS[i % 3], source=f"127.0.1.{n}")
                                                      for i in range(102)])
    assert b"ip_blocked" not in answers[99].body
    blocked = answers[100]
    assert (blocked.status, blocked.headers["Retry-After"]) == (429, "900")
    assert blocked.json() == {"error": "ip_blocked", "retry_after_seconds": 900}
    assert_counts_down(answers[101].json()["retry_after_seconds"], 900, start)
    assert gw.post("/auth/login").status == 200


def test_oauth_endpoints_refuse_in_oauths_format(axuz):
    gw = axuz()
    paths = ["/oauth/token", "/oauth/revoke", "/oauth/introspect"]
    refusal = exhaust(lambda i: gw.post(paths[i % 3]), 60, per_second=1)
    assert refusal.json() == {"error": "rate_limited",
                              "error_description": "Too many requests. Retry in 1 seconds."}
    assert (refusal.headers["Retry-After"], refusal.headers["Cache-Control"]) == ("1", "no-store")


def test_ai_chat_is_limited_for_each_user(axuz):
    gw = axuz()
    ways = [{"token": token_of(gw)}, {"headers": session_of("ana")}]
    assert_plain_refusal(exhaust(lambda i: gw.post("/me/ai/chat", **ways[i % 2]), 20, per_second=1 / 3))
    assert gw.post("/me/ai/chat", session_of("bia")).status == 200


def test_uploads_have_a_ceiling_for_each_identity(axuz):
    gw = axuz()
    assert_plain_refusal(exhaust(lambda _: gw.put("/files/a", session_of("ana"), "a"), 60, per_second=1))
    assert gw.put("/files/a", session_of("bia"), "a").status == 200


@pytest.mark.once
def test_uploads_have_a_loose_ceiling_for_each_address(axuz):
    gw = axuz()
    sessions = [session_of(f"user{i}") for i in range(30)]
    assert_plain_refusal(exhaust(lambda i: gw.post("/files", sessions[i % 30]), 600, per_second=10))
    assert gw.post("/files", sessions[0], source="127.0.0.2").status == 200


def test_20_invites_a_minute(axuz):
    gw = axuz()
    answers, end, start = in_one_window(60, lambda n: [gw.post(f"/teams/{n}/invites", session_of("ana"))
                                                       for _ in range(21)])
    assert [answer.status for answer in answers] == [200] * 20 + [429]
    assert_plain_refusal(answers[20])
    assert_waits_until(answers[20], end, start)
    assert gw.post("/teams/1/tasks", session_of("ana")).status == 200
