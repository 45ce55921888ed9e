"""Loopback ports that stay free while a test stops and starts what listens on them."""

import random
import socket
from pathlib import Path

FIRST_PORT = 12000
# `etcdward demo` picks its own ports from here up, and knows nothing of our claims.
DEMO_PORTS = 23790


class Ports:
    """Hands out ports below the ephemeral range, where no outgoing connection can take them.

    A port is claimed by binding an abstract socket named after it. Every test process on the machine
    sees the claim, and it ends with its owner.
    """

    def __init__(self):
        self._claims = []

    def take(self):
        ephemeral = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
        candidates = range(FIRST_PORT if ephemeral > FIRST_PORT + 1000 else 1024, min(ephemeral, DEMO_PORTS))
        for port in random.SystemRandom().sample(candidates, min(200, len(candidates))):
            claim = socket.socket(socket.AF_UNIX)
            try:
                claim.bind(f"\0etcdward-test-port-{port}")
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
            except OSError:
                claim.close()
                continue
            self._claims.append(claim)
            return port
        raise AssertionError(f"no free port below the ephemeral range, which starts at {ephemeral}")

    def release(self):
        while self._claims:
            self._claims.pop().close()
