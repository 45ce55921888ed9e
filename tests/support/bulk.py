"""Filling a cluster with data that does not compress. Also runs as a script, inside a lab's network."""

import json
import os
import sys
from base64 import b64encode
from pathlib import Path

from tests.support.process import TIMEOUT, Process
from tests.support.writer_process import connect

# With its key, a value of this size fills two of the database's pages.
_VALUE_BYTES = 8000
_KEYS_PER_MEGABYTE = 122
# etcd keeps its last 5,000 requests in memory, so large ones would take as much of that as of the database.
_KEYS_PER_REQUEST = 16


def fill(cluster, megabytes):
    """Adds about that much to the database, under /bulk/. Auth must be off."""
    endpoint = json.dumps(list(cluster.endpoint(cluster.await_leader())))
    command = [*cluster.launcher, sys.executable, "-m", "tests.support.bulk", endpoint, megabytes]
    Process(command, cwd=Path(__file__).parents[2]).wait(timeout=TIMEOUT + megabytes)


def _put(key):
    value = os.urandom(_VALUE_BYTES)
    return {"requestPut": {"key": b64encode(key.encode()).decode(), "value": b64encode(value).decode()}}


if __name__ == "__main__":
    connection, run = connect(*json.loads(sys.argv[1])), os.urandom(4).hex()
    connection.timeout = 60
    numbers = range(int(sys.argv[2]) * _KEYS_PER_MEGABYTE)
    for first in numbers[::_KEYS_PER_REQUEST]:
        puts = [_put(f"/bulk/{run}/{number:09}") for number in numbers[first : first + _KEYS_PER_REQUEST]]
        connection.request("POST", "/v3/kv/txn", json.dumps({"success": puts}).encode())
        response = connection.getresponse()
        reply = response.read()
        assert response.status == 200, reply
