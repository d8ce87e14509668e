"""`catraca token`, and the registry's promise that nothing in it is lost."""

import json
import re
from pathlib import Path

import pytest

from harness import in_parallel
from harness.callers import (OWNERS_KEY, TOKENS_KEY, caller_id, create_token, identity, json_lines, outcome,
                             sha256, token_command)

CONF = """
store: {url: "${REDIS_URL}", timeout: 5s}
callers:
  personal:
    from: bearer
    prefix: pt_
    lookup: registry
    max_per_user: 3
    attributes:
      company: {required: true}
      plan: {default: free, mutable: true}
      quota: {min: 1, max: 1000, default: 60}
"""
ACME = ("--set", "company=acme")
GOOD = {"token": "pt_good", "user": "ana", "company": "acme"}
VERSION_1 = Path(__file__).parent / "registry_v1"

pytestmark = pytest.mark.once


@pytest.fixture
def gw(gateway, redis):
    return gateway(CONF, start=False)


def records(gw, action, *args):
    return [json.loads(line) for line in token_command(gw, action, *args).splitlines()]


def listed(gw, *args):
    return sorted(record["id"] for record in records(gw, "list", "--json", *args))


def stored(redis):
    return redis.client.hgetall(TOKENS_KEY), redis.client.zrange(OWNERS_KEY, 0, -1)


def refusal(gw, action, *args, input=""):
    result = gw.cli(f"token {action}", *args, input=input)
    assert result.returncode and not result.stdout
    return result.stderr


def test_create_prints_the_token_alone_and_keeps_its_digest(gw):
    token = create_token(gw, "Zoë", *ACME, "--expires", "2099-01-31T12:00:00-03:00")
    assert re.fullmatch("pt_[0-9a-f]{48}", token)
    for name in token, caller_id(token), sha256(token).upper():
        [record] = records(gw, "show", name)
        assert record.pop("created")
        assert record == {"id": caller_id(token), "sha256": sha256(token), "kind": "personal", "user": "Zoë",
                          "attributes": {"company": "acme", "plan": "free", "quota": 60},
                          "expires": "2099-01-31T15:00:00.000Z", "revoked": None}


def test_create_refuses_what_the_kind_does_not_allow(gw, redis):
    assert "`company` is required" in refusal(gw, "create", "--user", "ana")
    assert "control character" in refusal(gw, "create", "--user", "a\nb", *ACME)
    for option, value, message in [
            ("--set", "quota=0", "at least 1"), ("--set", "quota=1001", "at most 1000"),
            ("--set", "quota=1.5", "whole number"), ("--set", "colour=red", "no attribute `colour`"),
            ("--set", "company=other", "given twice"), ("--set", "plan=" + "x" * 1025, "1024 bytes"),
            ("--kind", "staff", "these do: personal"), ("--expires", "90", "such as 90d")]:
        assert message in refusal(gw, "create", "--user", "ana", *ACME, option, value)
    assert not redis.client.keys()


def test_only_mutable_attributes_change(gw):
    token = create_token(gw, "ana", *ACME, "--expires", "90d")
    assert "not `mutable`" in refusal(gw, "update", token, "--set", "plan=pro", "--set", "quota=5")
    assert records(gw, "show", token)[0]["attributes"]["plan"] == "free"
    [record] = records(gw, "update", token, "--set", "plan=pro", "--expires", "never")
    assert (record["attributes"]["plan"], record["expires"]) == ("pro", None)
    assert records(gw, "update", token, "--unset", "plan")[0]["attributes"]["plan"] == "free"


def test_list_shows_live_tokens_and_prune_forgets_the_rest(gw):
    ana, revoked, bob = (caller_id(create_token(gw, user, *ACME)) for user in ("ana", "ana", "bob"))
    token_command(gw, "revoke", revoked)
    assert "already revoked" in refusal(gw, "update", revoked, "--set", "plan=pro")
    assert listed(gw) == sorted([ana, bob])
    assert listed(gw, "--user", "ana", "--all") == sorted([ana, revoked])
    assert token_command(gw, "list", "--user", "bob").splitlines()[1].split()[:4] == [
        bob, "personal", "bob", "never"]
    token_command(gw, "prune")
    assert listed(gw, "--all") == sorted([ana, bob])
    assert "no such token" in refusal(gw, "revoke", revoked)


def test_creations_at_the_same_moment_cannot_pass_the_cap(gw):
    results = in_parallel(8, lambda _: gw.cli("token create", "--user", "ana", *ACME))
    tokens = [result.stdout.strip() for result in results if result.returncode == 0]
    assert len(tokens) == 3
    assert sum("max_per_user" in result.stderr for result in results) == 5
    create_token(gw, "bob", *ACME)
    token_command(gw, "revoke", tokens[0])
    create_token(gw, "ana", *ACME)


def test_an_expired_token_is_outside_the_cap_until_it_is_renewed(gw):
    token_command(gw, "import", input=json_lines([GOOD | {"expires": "2020-01-01"}]))
    for _ in range(3):
        create_token(gw, "ana", *ACME)
    assert "max_per_user" in refusal(gw, "update", "pt_good", "--expires", "90d")


def test_export_and_import_carry_the_whole_registry(gw, redis):
    many = [{"token": f"pt_{number}", "user": "many", "attributes": {"quota": 9}} for number in range(1200)]
    token_command(gw, "import", "--as-is", input=json_lines(many))
    token_command(gw, "revoke", create_token(gw, 'a "b" \\ {c} 😀', *ACME, "--expires", "90d"))
    assert len(listed(gw, "--user", "many")) == 1200
    backup = token_command(gw, "export")
    assert len(backup.splitlines()) == 1201
    redis.client.flushall()
    assert "no registry" in refusal(gw, "export")
    assert "--as-is" in refusal(gw, "import", input=backup)
    token_command(gw, "import", "--as-is", input=backup)
    assert token_command(gw, "export") == backup


def test_an_old_export_brings_no_revoked_token_back(gw):
    revoked, kept = (create_token(gw, "ana", *ACME) for _ in range(2))
    backup = token_command(gw, "export")
    token_command(gw, "revoke", revoked)
    assert "unchanged 2" in gw.cli("token import", input=backup).stderr
    assert listed(gw) == [caller_id(kept)]


@pytest.mark.parametrize("line, message", [
    ('{"token": "pt_secret", ', "not valid JSON"),
    ('{"token": pt_secret}', "not valid JSON"),
    ("pt_secret,bob", "one whole JSON object"),
    ({"user": None}, "`user` is required"),
    ({"user": "bob "}, "a space at its start or end"),
    ({"token": "secret"}, "starts with `pt_`"),
    ({"sha256": "00" * 32}, "exactly one of"),
    ({"quota": 5000}, "at most 1000"),
    ({"expire": "90d"}, "unknown member `expire`"),
    ({"expires": "01/02/2030"}, "`expires` must be"),
    ({"version": 2}, "format version 2"),
    ({"token": "pt_good"}, "line 1 has the same token, with another `user`"),
    ({"token": "pt_held"}, "already, with another `user`"),
    ({"user": "ana"}, "max_per_user"),
], ids=str)
def test_a_bad_line_names_itself_and_nothing_changes(gw, redis, line, message):
    held = [GOOD | {"token": token} for token in ("pt_held", "pt_held2")]
    token_command(gw, "import", input=json_lines(held))
    before = stored(redis)
    if isinstance(line, dict):
        line = json.dumps({"token": "pt_secret", "user": "bob", "company": "acme"} | line)
    said = refusal(gw, "import", input=f"{json.dumps(GOOD)}\n\n{line}\n")
    assert re.search(f"line 3: .*{re.escape(message)}", said) and "secret" not in said
    assert stored(redis) == before


def test_import_reads_a_file_as_windows_saves_it(gw, tmp_path):
    path = tmp_path / "tokens.jsonl"
    by_digest = {"sha256": sha256("pt_b").upper(), "user": 7, "company": 1, "quota": 9.0, "revoked": False}
    lines = f"\n {json.dumps(GOOD)} \n\n{json.dumps(by_digest)}"
    path.write_text(lines, "utf-16")
    assert "save the file as UTF-8" in refusal(gw, "import", path)
    path.write_text(lines, "utf-8-sig", newline="\r\n")
    token_command(gw, "import", path)
    assert listed(gw) == sorted(map(caller_id, ["pt_good", "pt_b"]))
    assert records(gw, "show", "pt_b")[0]["attributes"] == {"company": "1", "plan": "free", "quota": 9}


def test_a_command_says_when_redis_is_away(gw, redis):
    redis.kill()
    assert f"Redis at {redis.url}" in refusal(gw, "create", "--user", "ana", *ACME)


@pytest.mark.parametrize("source", ["keys.json", "export.jsonl"])
def test_a_version_1_registry_opens_whole(gw, origin, redis, source):
    """These files are what users hold. They are never to be changed."""
    if source == "keys.json":
        keys = json.loads((VERSION_1 / source).read_text())
        redis.client.hset(TOKENS_KEY, mapping=keys["tokens"])
        redis.client.zadd(OWNERS_KEY, dict.fromkeys(keys["owners"], 0))
    else:
        token_command(gw, "import", VERSION_1 / source)
    exported = (VERSION_1 / "export.jsonl").read_text().splitlines()
    assert records(gw, "export") == list(map(json.loads, exported))
    assert len(listed(gw, "--user", "ana", "--all")) == 5
    assert "max_per_user" in refusal(gw, "create", "--user", "ana", *ACME)
    gw.start()
    tokens = ["pt_revoked", "pt_expired", "pt_unknown", "pt_zoe", "pt_lasting", "pt_expiring", "pt_updated"]
    assert [outcome(gw, origin, token) for token in tokens] == [401] * 3 + ["Zo%C3%AB"] + ["ana"] * 3
    assert identity(origin.last) == {"kind": "personal", "id": caller_id("pt_updated"), "user": "ana",
                                     "company": "acme", "plan": "pro", "quota": "1000"}
