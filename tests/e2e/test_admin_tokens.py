"""The token registry through the admin API."""

import json

import pytest

from harness import in_parallel, wait_until
from harness.admin import ADMIN_TOKEN, start_with_admin, with_admin
from harness.callers import caller_id, create_token, json_lines, outcome, token_command

pytestmark = pytest.mark.once

CONF = """
store: {url: '${REDIS_URL}', timeout: 10s}
callers:
  personal:
    from: bearer
    prefix: pt_
    lookup: registry
    max_per_user: 3
    attributes:
      company: {required: true}
      quota: {min: 1, max: 1000, default: 60, mutable: true}
limits:
  token: {key: caller.id, rate: 60/s, rate_from: caller.quota}
"""
ANA = {"user": "ana", "attributes": {"company": "acme"}}


def create(admin, expect=201, **changes):
    return admin.call("POST", "/v1/tokens", json=ANA | changes, expect=expect)


def listed(admin, **query):
    page = admin.call("GET", "/v1/tokens", query)
    rest = listed(admin, **query | {"cursor": page["next"]}) if page["next"] else set()
    return {record["id"] for record in page["tokens"]} | rest


def test_a_token_is_created_updated_and_revoked(gateway, origin, redis):
    gw, admin = start_with_admin(gateway, CONF)
    record = create(admin, expires="90d")
    token, path = record.pop("token"), f"/v1/tokens/{record['id']}"
    assert (record["id"], record["attributes"]) == (caller_id(token), {"company": "acme", "quota": 60})
    assert outcome(gw, origin, token) == "ana"
    assert admin.call("GET", path) == record == json.loads(token_command(gw, "show", token))

    changed = admin.call("PATCH", path, json={"attributes": {"quota": 900}, "expires": None})
    assert (changed["attributes"]["quota"], changed["expires"]) == (900, None)
    wait_until(lambda: gw.get("/", token=token).headers["X-RateLimit-Limit"] == "900", "the new quota")

    assert admin.call("DELETE", f"/v1/tokens/{token}")["revoked"]
    wait_until(lambda: outcome(gw, origin, token) == 401, "the revocation")
    assert [line.split()[3] for line in gw.log_lines(f"admin: .* {record['id']}")] == [
        "created", "updated", "revoked"]
    assert token not in gw.log


def test_tokens_are_listed_by_filter_and_by_page(gateway, redis):
    gw, admin = start_with_admin(gateway, CONF)
    live, revoked = caller_id(create_token(gw, "ana", "--set", "company=acme")), create(admin)["id"]
    admin.call("DELETE", f"/v1/tokens/{revoked}")
    others = [{"token": f"pt_{n}", "user": f"user{n}", "company": "acme"} for n in range(700)]
    token_command(gw, "import", input=json_lines(others))
    assert listed(admin, user="ana") == {live}
    assert listed(admin, user="ana", kind="personal", all="true") == {live, revoked}
    assert admin.call("GET", "/v1/tokens")["next"]
    assert listed(admin) == {live} | {caller_id(other["token"]) for other in others}
    for query in [{"usr": "ana"}, {"user": ""}, {"all": "maybe"}, {"cursor": "nowhere"}]:
        admin.call("GET", "/v1/tokens", query, expect=400)


def test_a_bad_request_is_named_and_changes_nothing(gateway, redis):
    gw, admin = start_with_admin(gateway, CONF)
    record = create(admin)
    path = f"/v1/tokens/{record['id']}"
    for method, target, body, detail in [
        ("POST", "/v1/tokens", "", "not JSON"),
        ("POST", "/v1/tokens", '{"user": "ana",\n"user": "bia"}', "line 2"),
        ("POST", "/v1/tokens", "[" * 60_000, "not JSON"),
        ("POST", "/v1/tokens", "[]", "object"),
        ("POST", "/v1/tokens", '{"user": "ana"}', "company"),
        ("POST", "/v1/tokens", json.dumps(ANA | {"expries": "1d"}), "expries"),
        ("PATCH", path, '{"attributes": {"quota": 1001}}', "1000"),
        ("PATCH", path, '{"attributes": {"quota": 5, "company": "other"}}', "company"),
    ]:
        assert detail in admin.call(method, target, body=body, expect=400)["detail"]
    assert admin.call("GET", "/v1/tokens", {"all": "true"})["tokens"] == [
        {name: value for name, value in record.items() if name != "token"}]
    for method in ["GET", "PATCH", "DELETE"]:
        admin.call(method, "/v1/tokens/" + "0" * 32, json={"expires": "1d"}, expect=404)


def test_a_body_may_be_saved_with_a_byte_order_mark(gateway, redis):
    gw, admin = start_with_admin(gateway, CONF)
    body = "\ufeff" + json.dumps(ANA, indent=2).replace("\n", "\r\n")
    assert admin.call("POST", "/v1/tokens", body=body, expect=201)["user"] == "ana"


def test_creations_at_once_do_not_pass_max_per_user(gateway, redis):
    gw, admin = start_with_admin(gateway, CONF)
    statuses = in_parallel(10, lambda _: admin.post("/v1/tokens", json=ANA, token=ADMIN_TOKEN).status)
    assert sorted(statuses) == [201] * 3 + [409] * 7
    assert "3" in create(admin, expect=409)["detail"]


def test_the_registry_follows_reloads_and_outages(gateway, redis, redis_servers):
    gw, admin = start_with_admin(gateway, CONF.partition("callers:")[0])
    assert "lookup: registry" in create(admin, expect=404)["detail"]
    gw.reload(with_admin(CONF))
    assert create(admin)["token"].startswith("pt_")
    gw.reload(with_admin(CONF.replace("pt_", "new_")))
    assert create(admin)["token"].startswith("new_")
    elsewhere = redis_servers()
    gw.reload(with_admin(CONF + f"registry: {{url: '{elsewhere.url}'}}"))
    only = create(admin)["id"]
    assert listed(admin) == {only}
    elsewhere.kill()
    create(admin, expect=503)
