"""The fleet descriptor in conf/fleet."""

import re

import pytest
import yaml

from harness import ROOT, free_port, wait_until

pytestmark = pytest.mark.once

FLEET = ROOT / "conf/fleet"
SECRETS = {"ADMIN_TOKEN": "a-token-that-is-long-enough", "SESSION_SECRET": "s" * 32}


def fleet_environment():
    """catraca.env, less the addresses, which each scenario has its own of."""
    lines = re.findall(r"^(\w+)=(.*)$", (FLEET / "catraca.env").read_text(), re.MULTILINE)
    return {name: value for name, value in lines if name not in ("LISTEN", "UPSTREAM_URL", "REDIS_URL")}


@pytest.fixture
def member(gateway, redis):
    """Starts a gateway of the fleet, with these settings."""
    def start(settings, conf=FLEET / "catraca.yaml"):
        return gateway(conf, SECRETS | {"ADMIN_LISTEN": f"127.0.0.1:{free_port()}"} | settings)

    return start


@pytest.mark.parametrize("conf", ["conf/fleet/catraca.yaml", "conf/axuz.yaml"])
def test_without_redis_the_fleets_environment_gives_503_and_its_absence_a_pass(member, redis, origin, conf):
    strict, lenient = member(fleet_environment(), ROOT / conf), member({}, ROOT / conf)
    redis.kill()
    response = strict.post("/v1/things", token="axp_unknown")
    assert (response.status, response.headers["Retry-After"]) == (503, "60")
    assert origin.requests == []
    assert lenient.post("/v1/things", token="axp_unknown").status == 200


def test_the_mutation_setting_alone_closes_only_mutations(member, redis):
    gw = member(fleet_environment() | {"RATE_LIMIT_FAIL_CLOSED": None})
    redis.kill()
    assert [gw.get().status, gw.post().status] == [200, 503]
    redis.start()
    wait_until(lambda: gw.post().status == 200, "counting to resume")


def test_every_descriptor_reads_the_one_environment_file():
    assert "\nEnvironmentFile=/etc/catraca/catraca.env\n" in (FLEET / "catraca.service").read_text()
    compose = yaml.safe_load((FLEET / "compose.yaml").read_text())
    assert compose["services"]["gateway"]["env_file"] == "catraca.env"
    generated = yaml.safe_load((FLEET / "kustomization.yaml").read_text())["configMapGenerator"][0]
    pod = next(yaml.safe_load_all((FLEET / "kubernetes.yaml").read_text()))["spec"]["template"]["spec"]
    assert generated["envs"] == ["catraca.env"]
    assert {"configMapRef": {"name": generated["name"]}} in pod["containers"][0]["envFrom"]
