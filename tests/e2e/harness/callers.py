"""Registry tokens, and who the gateway takes a caller for."""

import hashlib
import json

TOKENS_KEY = "catraca:v1:{registry}:tokens"
OWNERS_KEY = "catraca:v1:{registry}:owners"


def sha256(token):
    return hashlib.sha256(token.encode()).hexdigest()


def caller_id(token):
    return sha256(token)[:32]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def token_command(gw, action, *args, input=""):
    """The output of a `catraca token` action that must succeed."""
    result = gw.cli(f"token {action}", *args, input=input)
    assert result.returncode == 0, result.stderr
    return result.stdout


def create_token(gw, user, *args):
    return token_command(gw, "create", "--user", user, *args).removesuffix("\n")


def identity(request):
    """What the upstream was told of a request's caller: `X-Catraca-User: ana` gives `{"user": "ana"}`."""
    names = (name for name in request.headers if name.replace("_", "-").startswith("x-catraca-"))
    return {name[len("x-catraca-"):]: request.headers[name] for name in names}


def outcome(gw, origin, token, target="/"):
    """The verified user, "unverified" for a request that passed without one, or the refusal's status."""
    status = gw.get(target, token=token).status
    return identity(origin.last).get("user", "unverified") if status == 200 else status
