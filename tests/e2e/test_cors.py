"""Browsers can read the gateway's own replies, and the quota headers on the upstream's."""

from harness import Reply, free_port

APP = {"Origin": "https://app.test"}
PREFLIGHT = APP | {"Access-Control-Request-Method": "GET", "Access-Control-Request-Headers": "authorization"}
CONF = """
cors: {origins: [https://app.test]}
callers:
  key: {from: bearer, lookup: none}
limits:
  per-token: {key: caller.id, rate: 1/hour}
"""
QUOTA = {"x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset", "ratelimit", "ratelimit-policy"}


def listed(response, name):
    return {item.strip().lower() for line in response.headers.all(name) for item in line.split(",")}


def test_a_browser_can_read_its_429(gateway):
    gw = gateway(CONF)
    assert gw.options("/", PREFLIGHT).status in (200, 204)
    assert gw.get("/", APP, token="a").status == 200
    response = gw.get("/", APP, token="a")
    assert response.status == 429
    assert response.headers["Access-Control-Allow-Origin"] == "https://app.test"
    assert listed(response, "Access-Control-Expose-Headers") >= QUOTA | {"retry-after", "x-request-id"}
    assert "origin" in listed(response, "Vary")


def test_a_browser_that_is_over_its_limit_still_gets_past_the_preflight(gateway):
    gw = gateway("cors: {origins: [https://app.test]}\nlimits: {per-address: {rate: 1/hour}}")
    gw.get()
    response = gw.options("/", PREFLIGHT)
    assert response.status in (200, 204)
    assert gw.get("/", APP, token="a").status == 429


def test_a_browser_can_read_a_502(gateway):
    response = gateway(f"{CONF}upstream: http://127.0.0.1:{free_port()}").get("/", APP)
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (502, "https://app.test")


def test_the_upstreams_own_cors_headers_are_added_to(gateway, origin):
    origin.on("*", Reply(headers={"Access-Control-Allow-Origin": "*",
                                  "Access-Control-Expose-Headers": "ETag"}))
    response = gateway(CONF).get("/", APP)
    assert response.headers["Access-Control-Allow-Origin"] == "*"
    assert listed(response, "Access-Control-Expose-Headers") >= QUOTA | {"etag"}


def test_an_answer_that_the_upstream_did_not_share_stays_unshared(gateway):
    assert "Access-Control-Allow-Origin" not in gateway(CONF).get("/", APP).headers


def test_headers_from_templates_are_exposed_too(gateway):
    gw = gateway("""
        cors: {origins: [https://app.test]}
        limits:
          per-address: {rate: 1/hour, headers: {X-Left: "{remaining}"}}
    """)
    for _ in range(2):
        assert "x-left" in listed(gw.get("/", APP), "Access-Control-Expose-Headers")


def test_other_origins_get_nothing(gateway):
    gw = gateway(CONF)
    gw.get()
    for other in "https://app.test.evil.test", "http://app.test", "null":
        response = gw.get("/", {"Origin": other})
        assert response.status == 429
        assert not [name for name in response.headers if name.startswith("access-control-")]


def test_a_star_lets_any_origin_read_but_not_with_cookies(gateway):
    gw = gateway(CONF.replace("https://app.test", "'*'"))
    gw.get()
    headers = gw.get("/", APP).headers
    assert headers["Access-Control-Allow-Origin"] == "*"
    assert "Access-Control-Allow-Credentials" not in headers
