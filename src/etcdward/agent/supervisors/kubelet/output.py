"""What a pod wrote, and what the kubelet said of it. Pods here have one container, named like the pod."""

from __future__ import annotations

import contextlib
import glob
import re
from collections.abc import Iterator
from datetime import datetime

from etcdward.agent.os import logfile, machine
from etcdward.agent.os.commands import attempt

# No such namespace exists, so a trial gets no mirror pod, whose removal would hold the kubelet up while etcd is down.
TRIAL_NAMESPACE = "etcdward-trial"
_LINE = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)?(Z|[+-]\d\d:\d\d) std\w+ \S+ (.*)")


def pod_folders(name: str) -> list[str]:
    """One for each version of the manifest. The kubelet deletes each a minute or so after its pod."""
    return [path for space in ("kube-system", TRIAL_NAMESPACE) for path in glob.glob(f"/var/log/pods/{space}_{name}-*")]


def written(name: str, since: float, lines: int) -> list[tuple[float, str]]:
    """The last lines of all its containers, with their times."""
    paths = [path for folder in pod_folders(name) for path in glob.glob(f"{folder}/{name}/*.log")]
    found = [line for path in paths for line in timed(logfile.tail(path, None, lines)[0])]
    return sorted((line for line in found if line[0] > since), key=lambda line: line[0])[-lines:]


def timed(lines: list[str]) -> Iterator[tuple[float, str]]:
    for match in filter(None, map(_LINE.fullmatch, lines)):
        second, fraction, zone, text = match.groups()
        # After a carriage return, what looks like the runtime's time is the container's own text.
        with contextlib.suppress(ValueError):
            yield datetime.fromisoformat(second + zone.replace("Z", "+00:00")).timestamp() + float(fraction or 0), text


def complaints(name: str, since: float) -> list[str]:
    """Why the kubelet could not start the container, where it logs to the journal."""
    if not machine.has_program("journalctl"):
        return []
    argv = ["journalctl", "--quiet", "--all", "--output=cat", f"--since=@{since:.6f}", "_COMM=kubelet"]
    return complaints_in(attempt([*argv, "_UID=0"], 30).stdout, name)


def complaints_in(journal: str, name: str) -> list[str]:
    patterns = (
        rf'failed to "StartContainer" for "{name}" with (?!CrashLoopBackOff)(.*?)"* pod=',
        rf'failed to "CreatePodSandbox" for "{name}-[^"]*" with (.*?)"* pod=',
        rf'MountVolume.SetUp failed for volume "{name}-\d+".*\) : (.*)',
        rf'"Could not process manifest file" err="(.*)" path="[^"]*/{name}\.yaml"',
    )
    text = journal.replace("\\", "")
    found = (reason for pattern in patterns for reason in re.findall(pattern, text))
    return ["kubelet: " + reason.replace('"', "") for reason in dict.fromkeys(found)]
