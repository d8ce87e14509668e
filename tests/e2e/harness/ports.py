"""Ports that no other scenario can take, even while their server is down."""

import random
import socket

BELOW_EPHEMERAL = range(11000, 32000)
_claims = []


def free_port():
    """A loopback port that is this scenario's until it ends.

    The claim is an abstract Unix socket, which every test process on the machine sees.
    """
    while True:
        port = random.SystemRandom().choice(BELOW_EPHEMERAL)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0e2e-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        return port


def release_ports():
    while _claims:
        _claims.pop().close()
