"""Faults that rate limiters are known to ship, each with the right result."""

import time
from datetime import datetime, timedelta, timezone

import pytest

from harness import in_parallel, wait_until, window_room
from harness.limits import DAY, assert_waits_until, in_one_window, remaining, stored

pytest_plugins = "harness.limits"
pytestmark = pytest.mark.once


@pytest.mark.parametrize("algorithm", ["gcra", "fixed-window", "sliding-window"])
def test_a_refusal_does_not_drain_the_wider_limit(limited, algorithm):
    gw = limited(f"""
        limits:
          company: {{key: header.x-company, rate: 10/hour, algorithm: {algorithm}}}
          token: {{key: [header.x-company, caller.id], rate: 5/hour, algorithm: {algorithm}}}
    """)
    window_room(3600, 60)
    company = {"X-Company": "acme"}
    assert gw.statuses(8, token="a", headers=company) == [200] * 5 + [429] * 3
    assert gw.statuses(5, token="b", headers=company) == [200] * 5
    assert gw.statuses(1, token="c", headers=company) == [429]


@pytest.mark.threads
def test_a_rush_on_several_workers_passes_exactly_the_limit(limited, origin):
    gw = limited("limits: {all: {rate: 5/hour}}")
    assert sorted(in_parallel(100, lambda _: gw.get().status)) == [200] * 5 + [429] * 95
    assert len(origin.requests) == 5


def test_a_rush_on_two_gateways_passes_exactly_the_limit(gateway, origin, redis):
    fleet = [gateway(stored("limits: {all: {rate: 5/hour}}")) for _ in range(2)]
    assert sorted(in_parallel(100, lambda i: fleet[i % 2].get().status)) == [200] * 5 + [429] * 95
    assert len(origin.requests) == 5


def test_remaining_is_not_off_by_one(limited):
    gw = limited("limits: {all: {key: caller.id, rate: 5/min, algorithm: fixed-window}}")
    answers, _, _ = in_one_window(60, lambda n: [gw.get(token=n) for _ in range(6)])
    assert [remaining(answer) for answer in answers] == [4, 3, 2, 1, 0, 0]
    assert [answer.status for answer in answers] == [200] * 5 + [429]


def test_seconds_are_rounded_up_once(limited):
    gw = limited("limits: {all: {key: caller.id, rate: 1/2s}}")

    def ask_twice_within_a_second():
        start = time.time()
        first = gw.get(token=start)
        time.sleep(0.5)
        second = gw.get(token=start)
        return time.time() < start + 1 and (first.headers["RateLimit"], second.headers["Retry-After"])

    assert wait_until(ask_twice_within_a_second) == ('"all";r=0;t=2', "2")


@pytest.mark.parametrize("rate, cost", [("1500/s burst 30000", 30000), ("45000000/min", 15000000)])
def test_an_interval_is_not_rounded_to_the_clock(limited, rate, cost):
    gw = limited(f"limits: {{all: {{rate: {rate}, cost: {cost}}}}}")
    assert gw.get().headers["RateLimit"].endswith(";t=20")


def test_steady_traffic_keeps_its_refill(limited):
    gw = limited("limits: {all: {rate: 10/3s}}")
    start = time.monotonic()
    for _ in range(9):
        assert gw.get().status == 200
        time.sleep(0.1)
    assert 2 <= remaining(gw.get()) <= (time.monotonic() - start) / 0.3


def test_a_month_ends_with_the_calendar(limited):
    gw = limited("limits: {all: {rate: 1/month, algorithm: fixed-window}}")
    window_room(DAY, 60)
    now = datetime.now(timezone.utc)
    next_month = now.replace(day=1) + timedelta(days=31)
    end = int(datetime(next_month.year, next_month.month, 1, tzinfo=timezone.utc).timestamp())
    assert gw.get().headers["X-RateLimit-Reset"] == str(end)
    assert_waits_until(gw.get(), end, now.timestamp())


def test_a_count_does_not_leak_into_the_next_window(limited):
    gw = limited("limits: {all: {rate: 10/100ms, algorithm: fixed-window}}")
    for _ in range(25):
        assert gw.get().status == 200
        time.sleep(0.02)


def test_every_counter_leaves_redis(gateway, redis):
    gw = gateway(stored("""
        limits:
          fixed: {key: caller.id, rate: 5/s, algorithm: fixed-window, count_refused: true}
          sliding: {key: caller.id, rate: 5/s, algorithm: sliding-window}
          paced: {key: caller.id, rate: 3/s, block_for: 1s}
          slots: {key: caller.id, algorithm: concurrency, max: 2}
    """))
    answers = in_parallel(20, lambda i: gw.get(token=f"t{i % 4}"))
    assert all("RateLimit" in answer.headers for answer in answers)
    wait_until(lambda: not redis.client.keys(), "Redis to be empty")


def test_a_rate_of_zero_is_an_error(gateway):
    result = gateway("limits: {all: {rate: 0/min}}", start=False).cli("check")
    assert result.returncode == 1 and "catraca.yaml:1:" in result.stderr


def test_a_raised_limit_keeps_its_tally(limited):
    conf = "limits: {all: {rate: %d/hour, algorithm: fixed-window}}"
    gw = limited(conf % 10)
    window_room(3600, 60)
    assert gw.statuses(50) == [200] * 10 + [429] * 40
    gw.reload(stored(conf % 20))
    assert gw.statuses(11) == [200] * 10 + [429]


def test_one_limit_is_one_counter_across_paths_and_gateways(gateway, redis):
    first, second = [gateway(stored("limits: {all: {key: caller.id, rate: 2/hour}}")) for _ in range(2)]
    answers = [first.get("/a", token="t"), second.get("/b", token="t"), first.get("/c", token="t")]
    assert [answer.status for answer in answers] == [200, 200, 429]


def test_a_forwarded_port_is_not_part_of_the_key(limited):
    gw = limited("trusted_proxies: 127.0.0.1\nlimits: {all: {rate: 1/min}}")
    assert gw.get(headers={"X-Forwarded-For": "192.0.2.1:5001"}).status == 200
    assert gw.get(headers={"X-Forwarded-For": "192.0.2.1:5002"}).status == 429
    assert gw.get(headers={"X-Forwarded-For": "192.0.2.2:5002"}).status == 200


def test_direct_clients_do_not_share_an_empty_key(limited):
    gw = limited("trusted_proxies: 127.0.0.0/8\nlimits: {all: {rate: 1/min}}")
    assert gw.statuses(2, source="127.0.0.2") == [200, 429]
    assert gw.statuses(2, source="127.0.0.3") == [200, 429]


def test_another_spelling_of_a_path_is_the_same_path(limited):
    gw = limited("limits: {exports: {when: {path: /v1/exports}, rate: 1/min}}")
    paths = ["/v1/exports", "/v1//exports", "/v1/exports/"]
    assert [gw.get(path).status for path in paths] == [200, 429, 429]


@pytest.mark.parametrize("algorithm", ["gcra", "fixed-window", "sliding-window"])
def test_a_reload_keeps_counts(limited, algorithm):
    limit = f"all: {{rate: 5/hour, algorithm: {algorithm}}}"
    gw = limited(f"limits: {{{limit}}}")
    window_room(3600, 60)
    assert gw.statuses(3) == [200] * 3
    gw.reload(stored(f"limits: {{new-first: {{rate: 100/hour}}, {limit}}}"))
    assert gw.statuses(3) == [200, 200, 429]
