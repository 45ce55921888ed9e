"""A pod's first start, made by the host's own etcd so that no manifest ever holds the flags that start it empty."""

from __future__ import annotations

import os
import subprocess

from etcdward.agent.etcd import endpoints, probes
from etcdward.agent.os import commands, http, processes
from etcdward.agent.os.processes import Process
from etcdward.agent.supervisors.kubelet import manifest

# Ends its process group when its input closes, so etcd cannot outlive the agent, however that dies. etcd is built to
# survive KILL, whereas on TERM a leader waits seconds to hand over to founders that are stopping too.
_TETHERED = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&-'
# A joining member asks each peer for the membership, 10 s at most, and may then be sent a snapshot.
_SEED_SECONDS = 90
# It is killed as its input closes, but keeps its data locked until a write under way has reached the disk.
_END_SECONDS = 60


def run(pod: manifest.Pod, bootstrap: list[str], log: str) -> None:
    environment, identity = manifest.environment(pod), pod["spec"]["securityContext"]
    argv = [environment["ETCDWARD_PROGRAM"], *manifest.command(pod)[1:], *bootstrap]
    with open(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as output:
        child = subprocess.Popen(
            ["/bin/sh", "-c", _TETHERED, "sh", *argv],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            user=identity["runAsUser"],
            group=identity["runAsGroup"],
            extra_groups=[],
            umask=0o077,
            start_new_session=True,
        )
    metrics = endpoints.local_url(Process(child.pid, argv, "", ""), "metrics")
    try:
        processes.wait_until(lambda: child.poll() is not None or _has_saved_entries(metrics), _SEED_SECONDS)
    finally:
        commands.end(child, grace=_END_SECONDS)


def _has_saved_entries(metrics: str) -> bool:
    """The log file exists a moment before the membership is in it. A founder gets this far without a quorum."""
    try:
        gauges = probes.parse_metrics(http.request(metrics, "/metrics")[2])
    except OSError:
        return False
    return bool(gauges.get("committed") and gauges.get("applied"))
