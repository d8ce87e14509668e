"""`catraca replay`: against a real gateway's own log, and on logs written for the purpose."""

import gzip
import json
import os
import pty
import random
import subprocess
import textwrap
import time
from collections import Counter
from datetime import datetime, timedelta, timezone

import pytest

from harness import PATIENCE, ROOT, Reply, in_parallel, window_room
from harness.admin import start_with_admin
from harness.callers import create_token
from harness.gateway import BINARY
from harness.limits import patient

pytest_plugins = "harness.limits"
pytestmark = pytest.mark.once

START = datetime(2026, 12, 1, 9, tzinfo=timezone.utc)


def line(seconds, address="192.0.2.1", path="/", ran=0, **members):
    """A line of catraca's log, for a request that began `seconds` after START."""
    ended = (START + timedelta(seconds=seconds + ran)).isoformat(timespec="milliseconds")
    return json.dumps({"time": ended.replace("+00:00", "Z"), "address": address, "method": "GET",
                       "path": path, "status": 200, "duration_us": int(ran * 1e6), "upstream_status": 200}
                      | members) + "\n"


def combined(seconds, target="/", status=200, agent="curl/8", zone=timezone.utc, address="192.0.2.1"):
    when = (START + timedelta(seconds=seconds)).astimezone(zone).strftime("%d/%b/%Y:%H:%M:%S %z")
    return f'{address} - - [{when}] "GET {target} HTTP/1.1" {status} 12 "-" "{agent}"\n'


@pytest.fixture
def replay(catraca, tmp_path):
    """`replay(CONF, LOG...)` gives the JSON report. Each log is lines or bytes."""
    def run(conf, *logs, args=("--json",), status=0):
        conf = textwrap.dedent(conf) + "\nupstream: http://127.0.0.1:1\nstore: {url: 'redis://127.0.0.1:1'}\n"
        (tmp_path / "try.yaml").write_text(conf)
        for number, log in enumerate(logs):
            (tmp_path / f"{number}.log").write_bytes(log if isinstance(log, bytes) else "".join(log).encode())
        result = catraca("replay", "-c", "try.yaml", *args, *(f"{n}.log" for n in range(len(logs))),
                         cwd=tmp_path)
        assert (result.returncode, bool(result.stderr)) == (status, bool(status)), result.stderr
        return result.stderr if status else json.loads(result.stdout) if "--json" in args else result.stdout

    return run


def refusals(report):
    return Counter({(name, *key["key"].values()): key["refused"]
                    for name, limit in report["limits"].items() for key in limit["keys"]})


def assert_replay_agrees(fleet):
    """Stops the gateways, replays their logs under their own conf, and returns the refusals."""
    for gw in fleet:
        gw.stop()
    logs = [gw.directory / "stdout" for gw in fleet]
    lines = [json.loads(text) for log in logs for text in log.read_text().splitlines()]
    logged = Counter((each["limit"], *each["key"].values()) for each in lines if "limit" in each)
    report = json.loads(fleet[0].cli("replay", "--json", *logs).stdout)
    assert refusals(report) == logged
    assert (report["requests"], report["refused"], report["unreadable"]) == (len(lines), logged.total(), 0)
    return logged, report


def test_the_conf_that_wrote_a_log_refuses_the_same_requests(gateway, origin, store_url):
    def answer(request):
        time.sleep(0.02)
        return Reply(401 if "wrong" in request.target else 200, json={"used": len(request.target)})

    origin.on("*", answer)
    conf = patient("""
access_log: stdout
store:
  url: ${REDIS_URL}
callers:
  key:
    from: bearer
    lookup: known
    known: [{token: a, user: ana, plan: pro}, {token: b, user: bia}, {token: c, user: caio, plan: free}]
limits:
  plan: {when: {path: /api/**}, key: caller.user, rate: 15/s burst 2,
         rate_by: caller.plan, rates: {pro: 40/s burst 4}}
  window: {when: {path: /api/w}, key: global, algorithm: sliding-window, rate: 5/250ms}
  blocks: {when: {path: /block}, algorithm: fixed-window, rate: 2/200ms, block_for: 150ms}
  slots: {when: {path: /slots}, key: caller.id, algorithm: concurrency, max: 1}
  logins: {when: {path: /login/**}, key: caller.user, rate: 3/hour, counts: {status: 401}}
  tokens: {when: {path: /llm/**}, key: caller.user, rate: 60/hour, counts: {json: /used}, reserve: 0}
  guesses: {rate: 8/hour, counts: invalid-credential, when: {path: /guess}}
""")
    fleet = [gateway(conf, {"REDIS_URL": store_url}) for _ in range(1 if store_url == "memory" else 2)]
    paths = ["/api/a", "/api/a", "/api/w", "/block", "/slots", "/slots", "/login/wrong", "/llm/abc", "/guess"]

    def client(number):
        chance, own = random.Random(number), fleet[number % len(fleet)].another()
        for _ in range(90):
            path = chance.choice(paths)
            own.get(path, token="guess" if path == "/guess" else chance.choice("abc"))

    # These fit the plans' bursts but not the window, which `plan` may later keep from filling.
    in_parallel(8, lambda number: fleet[0].another().get("/api/w", token="aaaabbcc"[number]))
    in_parallel(8, client)
    logged, report = assert_replay_agrees(fleet)
    assert {name for name, *_ in logged} == set(report["limits"]) and "unjudged" not in report


def test_bans_and_grants_are_replayed_as_they_stood(gateway, origin, store_url):
    window_room(86400, 30)
    conf = patient("""
access_log: stdout
store:
  url: ${REDIS_URL}
callers: {key: {from: bearer, lookup: known, known: [{token: a, user: ana}, {token: b, user: bia}]}}
routes: [{path: /mcp, class: read, mcp: {tools: {cheap: read, dear: write}}}]
limits:
  daily: {when: {path: /daily}, key: caller.user, algorithm: fixed-window, rate: 2/day}
  steady: {when: {path: /steady}, key: caller.user, rate: 3/hour}
  tools: {when: {path: /mcp}, key: [caller.user, class], algorithm: fixed-window, rate: 20/day}
""")
    gw, _ = start_with_admin(gateway, conf, REDIS_URL=store_url)

    def passed_after(change, target, token):
        assert gw.cli(*change.split()).returncode == 0
        return gw.statuses(6, target=target, token=token).count(200)

    assert passed_after("grant daily caller.user=ana --rate 4/day", "/daily", "a") == 4
    assert passed_after("grant daily caller.user=ana --units 3", "/daily", "a") == 3
    assert passed_after("grant daily caller.user=ana --lift", "/daily", "a") == 0
    assert passed_after("grant steady caller.user=ana --rate unlimited", "/steady", "a") == 6
    assert passed_after("grant steady caller.user=bia --rate 1/hour", "/steady", "b") == 1
    assert passed_after("ban caller.user=bia", "/daily", "b") == 0
    assert passed_after("ban caller.user=bia --lift", "/daily", "b") == 2
    assert gw.cli("grant", "tools", "class=write", "--rate", "1/day").returncode == 0
    for tool in ["dear", "cheap"] * 3:
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}}
        gw.post("/mcp", json=call, token="a")
    logged, report = assert_replay_agrees([gw])
    assert logged == {("daily", "ana"): 11, ("daily", "bia"): 4, ("steady", "bia"): 5,
                      ("tools", "ana", "write"): 2}
    assert report["banned"] == 6
    assert "\n6 met a ban, and would under any conf\n" in gw.cli("replay", gw.directory / "stdout").stdout


def test_a_grant_has_the_last_word_under_another_conf(replay):
    grants = {"192.0.2.1": [], "192.0.2.2": [{"limit": "a", "rate": "4/hour"}],
              "192.0.2.3": [{"limit": "a", "units": 2}], "192.0.2.4": [{"limit": "b", "rate": "unlimited"}],
              "192.0.2.5": [{"limit": "a", "rate": "soon", "units": "-1"}, 7]}
    log = [line(second, address, grants=each) for second in range(5) for address, each in grants.items()]
    report = replay("limits: {a: {algorithm: fixed-window, rate: 1/hour}}", log)
    assert [refusals(report)["a", address] for address in grants] == [4, 1, 2, 4, 4]


def test_lines_are_put_in_order_however_they_are_mixed(replay):
    """Each address has one request a second, which is just its rate; so any disorder is refused or late."""
    lines = [line(second, f"192.0.2.{n}") for second in range(1000) for n in range(5)]
    shuffled = random.Random(1).sample(lines, len(lines))
    for log in (lines[::-1], shuffled, lines[1::2] + lines[::2]):
        report = replay("limits: {a: {rate: 1/s}}", log)
        assert (report["requests"], report["refused"], report.get("late")) == (5000, 0, None)


def test_members_may_come_in_any_order_with_any_spacing_and_escapes(replay):
    members = json.loads(line(0, path="/a", caller="c", caller_kind="key", user='"é\\',
                              attributes={"x": ["}"]}))
    texts = [json.dumps(members, separators=",:"), json.dumps(members, separators=(" ,\t", " : ")),
             json.dumps(members, sort_keys=True, ensure_ascii=False),
             json.dumps({"time\\": {"user": "]"}} | members, separators=",:")]
    plain = texts[0].replace(json.dumps(members["user"]), '"ana"')
    damaged = [plain[:cut] + "}" for cut in range(len(plain)) if plain[:cut].count('"') % 2]
    report = replay("""
        callers: {key: {from: bearer, lookup: registry}}
        limits: {a: {key: caller.user, rate: 1/hour}}""", [text + "\n" for text in texts + damaged])
    assert (refusals(report), report["unreadable"]) == ({("a", '"é\\'): 3}, len(damaged))


def test_tool_calls_are_replayed_under_the_nexo_conf(gateway, origin, redis):
    gw = gateway(patient((ROOT / "conf/nexo.yaml").read_text()) + "\naccess_log: stdout\n")
    token = create_token(gw, "ana", "--set", "company=acme")
    for number in range(8):
        call = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": {"name": "set_next_step"}}
        gw.post("/mcp", json=call, token=token)
    gw.statuses(40, target="/v1/deals", token=token)
    gw.statuses(22, target="/v1/deals", token="nxo_wrong")
    logged, report = assert_replay_agrees([gw])
    assert {name for name, *_ in logged} == {"credential", "auth-failures"}
    assert report["unjudged"] == {"running-exports": {"requests": 70, "needs": ["the jobs in answers"]}}


def test_a_report_says_who_was_refused_by_what(replay):
    conf = """limits:
  tight: {rate: 2/min}
  trial: {key: global, rate: 1/hour, shadow: true}
  roomy: {rate: 9999/min}
  models: {key: body.model, rate: 1/min}"""
    log = [*(line(n / 100) for n in range(1202)), *(line(20, f"2001:db8:{n // 3}::1") for n in range(3, 21)),
           "not a line\n", line(21, "192.0.2.9", status=429)]
    assert replay(conf, log, args=()) == textwrap.dedent("""\
        1,221 requests, from 2026-12-01T09:00:00Z to 2026-12-01T09:00:21Z
        1,206 would have been refused (98.8%); the log has 1 refusal
        1 line could not be read; the first is 0.log:1221

        tight refused 1,206 requests, under 7 keys
               1,200  address=192.0.2.1
                   1  address=2001:db8:1::/64
                   1  address=2001:db8:2::/64
                   1  address=2001:db8:3::/64
                   1  address=2001:db8:4::/64
                 ...

        trial (a shadow) would refuse 1,220 requests, under 1 key
               1,220  everyone

        Not judged, since the log lacks what they need:
          models, for 1,221 requests: body.model
        """)
    assert replay(conf, log[:3]) == {
        "requests": 3, "refused": 1, "unreadable": 0,
        "limits": {"tight": {"refused": 1, "keys": [{"key": {"address": "192.0.2.1"}, "refused": 1}]},
                   "trial": {"refused": 2, "shadow": True, "keys": [{"key": {}, "refused": 2}]},
                   "roomy": {"refused": 0, "keys": []}},
        "unjudged": {"models": {"requests": 3, "needs": ["body.model"]}}}


def test_the_clock_is_the_logs(replay):
    conf = """limits:
  monthly:
    algorithm: fixed-window
    rate: 2/month
    overrides: [{when: {address: 192.0.2.2}, rate: unlimited, until: 2026-12-02}]"""
    days = [0, 0.1, 0.2, 9, 9.1, 9.2, 31, 3000]
    log = [line(day * 86400, address) for day in days for address in ("192.0.2.1", "192.0.2.2")]
    assert refusals(replay(conf, log)) == {("monthly", "192.0.2.1"): 4, ("monthly", "192.0.2.2"): 1}


def test_a_slot_is_held_for_as_long_as_its_request_ran(replay):
    log = [line(10), line(100), line(0, ran=600), line(601), line(602, ran=1)]
    assert replay("limits: {slots: {algorithm: concurrency, max: 1}}", log)["refused"] == 2


def test_a_request_waits_its_turn(replay):
    log = [line(0)] * 10
    assert [replay(f"limits: {{a: {{rate: 1/s, wait: {wait}}}}}", log)["refused"]
            for wait in ("3500ms", "1h")] == [6, 0]


def test_several_logs_are_merged_whatever_their_order_and_compression(replay):
    seconds = [n * 1.5 for n in range(3000)]
    for start in range(0, len(seconds), 50):
        seconds[start:start + 50] = random.Random(start).sample(seconds[start:start + 50], 50)
    lines = [line(second) for second in seconds]
    logs = [lines[1500::2], gzip.compress("".join(lines[:1500]).encode()), lines[1501::2]]
    assert replay("limits: {a: {rate: 1/s}}", *logs) == {
        "requests": 3000, "refused": 0, "unreadable": 0, "limits": {"a": {"refused": 0, "keys": []}}}
    assert replay("limits: {a: {rate: 1/2s}}", *logs)["refused"] == 1500


def test_the_combined_format_gives_queries_agents_and_statuses(replay):
    brazil = timezone(timedelta(hours=-3))
    log = [combined(0, "/login", 401), combined(1, "/login", 200), combined(2, "/login", 401, zone=brazil),
           combined(3, "/login"), combined(4, "/?team=A"), combined(5, "/?team=a"),
           combined(6, agent=r"a \"bot\""), combined(7, agent=r"a \x22bot\x22").replace("\n", ' "extra"\n'),
           "api.example:443 " + combined(8), combined(9).replace("GET / HTTP/1.1", r"\x16\x03")]
    report = replay("""
        callers: {key: {from: bearer, lookup: registry}}
        routes: [{path: /**, require_caller: true}]
        limits:
          logins: {when: {path: /login}, rate: 2/hour, counts: {status: 401}}
          teams: {when: {query.team: "*"}, rate: 1/hour}
          bots: {when: {header.user-agent: 'a "bot"'}, rate: 1/hour}
          users: {key: caller.user, rate: 1/hour}
          hosts: {key: host, rate: 1/hour}
          slots: {algorithm: concurrency, max: 1}
    """, log)
    assert (report["requests"], report["unreadable"]) == (10, 0)
    assert refusals(report) == {(name, "192.0.2.1"): 1 for name in ("logins", "teams", "bots")}
    assert {name: (limit["requests"], *limit["needs"]) for name, limit in report["unjudged"].items()} == {
        "users": (10, "caller.user"), "hosts": (9, "host"), "slots": (10, "how long requests ran")}


def test_what_the_logging_conf_did_not_use_cannot_be_judged(replay):
    caller = {"caller": "1" * 32, "caller_kind": "key", "user": "ana"}
    log = [line(n, **caller, attributes={"plan": None, "roles": ["a", "pro"]}, charged={"old": 7})
           for n in range(3)]
    log.append(line(4, **caller, status=429, outcome="refused", limit="keys", upstream_status=None))
    report = replay("""
        callers: {key: {from: bearer, lookup: registry}}
        limits:
          plans: {key: caller.user, rate_by: caller.plan, rates: {pro: 1/hour}, rate: 9/hour}
          roles: {when: {caller.roles: pro}, rate: 2/hour}
          teams: {key: caller.team, rate: 1/hour}
          keys: {key: header.x-key, rate: 1/hour}
          old: {rate: 99/hour, counts: {json: /used}}
          new: {rate: 99/hour, counts: {json: /used}}
          all: {rate: 2/hour, shadow: true}
    """, log)
    assert refusals(report) == {("roles", "192.0.2.1"): 1, ("all", "192.0.2.1"): 1}
    assert {name: limit["requests"] for name, limit in report["unjudged"].items()} == {
        "plans": 1, "roles": 1, "teams": 4, "keys": 4, "new": 2}


def test_lines_as_they_are_really_saved_are_read_and_others_counted(replay):
    conf, good = "limits: {a: {rate: 1/hour}}", [line(0), combined(1)]
    saved = "\ufeff" + "\n\n".join(good).replace("\n", "\r\n").rstrip()
    shipped = [good[0].replace("09:00:00.000Z", "06:00:00.000-03:00"), good[1]]
    for variant in ([saved], [text.replace("\n", "\r") for text in good], shipped):
        assert replay(conf, variant) == replay(conf, good)
    bad = [good[0][:60] + "\n", good[1][:50] + "\n", "x" * 300000 + "\n", "\0\1\2\n", "{}\n",
           good[0].strip() + good[0],
           line(0, "localhost"), good[1].replace("Dec", "Dez"), "2027-01-01T00:00:00.000Z info ready\n"]
    report = replay(conf, [good[0], *bad, good[1]])
    assert (report["requests"], report["refused"], report["unreadable"]) == (2, 1, len(bad))
    assert replay(conf, [])["requests"] == 0


def test_a_file_that_cannot_be_read_is_named(replay, catraca):
    conf, packed = "limits: {a: {rate: 1/hour}}", gzip.compress("".join(map(line, range(999))).encode())
    assert "0.log: its gzip data is damaged or cut short" in replay(conf, packed[:-99], status=1)
    assert "UTF-8" in replay(conf, line(0).encode("utf-16"), status=1)
    assert "none.log: No such file" in replay(conf, args=["none.log"], status=1)
    assert ".: Is a directory" in replay(conf, args=["."], status=1)
    assert "Usage: catraca replay" in replay(conf, args=[], status=2)


def test_a_terminal_sees_progress_and_a_line_far_out_of_order_is_counted(replay, tmp_path):
    count = 132000
    assert replay("limits: {}", [combined(1)] * count + [combined(0)])["late"] == 1
    ours, theirs = pty.openpty()
    with (tmp_path / "0.log").open() as log:
        subprocess.run([BINARY, "replay", "-c", tmp_path / "try.yaml", "-"], stdin=log, stderr=theirs,
                       stdout=subprocess.DEVNULL, check=True, timeout=3 * PATIENCE)
    assert b"\r65,536 requests, 100%\r131,072 requests" in os.read(ours, 999)
    os.close(ours)
    os.close(theirs)
