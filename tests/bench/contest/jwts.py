"""A gateway that verifies JWTs, and the tokens for it."""

import functools
import json
from dataclasses import dataclass

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from .contestants import Catraca
from .traffic import SESSION_SECRET, Traffic

KEY_MAKERS = {"HS256": SESSION_SECRET.encode, "RS256": lambda: rsa.generate_private_key(65537, 2048),
              "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
              "EdDSA": ed25519.Ed25519PrivateKey.generate}
CLAIMS = {"iss": "https://id.example.com/", "aud": "api", "scope": "read write", "exp": 4_000_000_000}


@functools.cache
def signing_key(algorithm):
    return KEY_MAKERS[algorithm]()


@functools.cache
def signed_tokens(algorithm, count):
    key = signing_key(algorithm)
    return [jwt.encode(CLAIMS | {"sub": f"user-{n}"}, key, algorithm) for n in range(count)]


@dataclass(frozen=True)
class Verifying(Catraca):
    """The first workload's conf, with `lookup: jwt`. Unless `warm`, each token comes once."""

    algorithm: str = "HS256"
    warm: bool = False

    @property
    def traffic(self):
        return Traffic(credential="Authorization: Bearer <value>", once=not self.warm,
                       values=lambda traffic: signed_tokens(self.algorithm, traffic.callers))

    def rules(self, stage):
        key = signing_key(self.algorithm)
        jwk = jwt.get_algorithm_by_name(self.algorithm).to_jwk(
            key if isinstance(key, bytes) else key.public_key())
        keys = stage.write("keys.json", json.dumps({"keys": [json.loads(jwk)]}))
        kind = {"from": "bearer", "lookup": "jwt", "jwt": {"jwks": str(keys), "audience": "api"}}
        return super().rules(stage) | {"callers": {"user": kind}}


VERIFYING = [Verifying("warm", "RS256, seen before", algorithm="RS256", warm=True),
             *(Verifying(name.lower(), f"{name}, first sight", algorithm=name) for name in KEY_MAKERS)]
