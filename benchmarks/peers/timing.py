"""Timing commands from outside."""

import http.client
import os
import ssl
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Sample(NamedTuple):
    seconds: float
    # Of the whole machine: the operator, the hosts and etcd.
    processor_seconds: float
    peak_mib: float
    output: str
    began: float


def busy_seconds():
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def timed(*commands):
    """Run them at once, until all have ended. Any that fails ends the benchmark."""
    # The last command's SSH sessions may still be closing.
    time.sleep(0.1)
    with tempfile.TemporaryFile("w+") as log:
        busy, began = busy_seconds(), time.perf_counter()
        started = [subprocess.Popen(each, stdin=subprocess.DEVNULL, stdout=log, stderr=log) for each in commands]
        ended = [os.wait4(process.pid, 0) for process in started]
        seconds, busy = time.perf_counter() - began, busy_seconds() - busy
        log.seek(0)
        output = log.read()
    assert all(status == 0 for _, status, _ in ended), f"{commands}\n{output}"
    return Sample(seconds, busy, max(usage.ru_maxrss for _, _, usage in ended) / 1024, output, began)


def median(samples):
    return statistics.median(sample.seconds for sample in samples)


def first_write(address, identity, limit=90):
    """Act as a client that waits for a new cluster. Returns the time on `perf_counter` when its put is acknowledged."""
    deadline = time.monotonic() + limit
    context = None
    while time.monotonic() < deadline:
        with suppress(OSError, http.client.HTTPException):
            context = context or client_context(identity)
            connection = http.client.HTTPSConnection(address, 2379, timeout=10, context=context)
            connection.request("POST", "/v3/kv/put", '{"key": "aw==", "value": "dg=="}')
            if connection.getresponse().status == 200:
                return time.perf_counter()
        time.sleep(0.02)
    raise TimeoutError(f"{address} committed no write")


def client_context(identity):
    identity.stat()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(next(identity.parent.glob("*.crt"), identity.with_name("ca.crt")))
    context.load_cert_chain(identity)
    return context
