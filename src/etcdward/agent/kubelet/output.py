"""What a pod wrote, and what the kubelet said of it. Pods here have one container, named like the pod."""

from __future__ import annotations

import glob
import re
from datetime import datetime

from .. import logfile, machine
from ..commands import attempt

_LINE = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)?(Z|[+-]\d\d:\d\d) std\w+ \S+ (.*)")


def pod_folders(name: str) -> list[str]:
    """One for each version of the manifest. The kubelet deletes each a minute or so after its pod."""
    return glob.glob(f"/var/log/pods/kube-system_{name}-*")


def written(name: str, since: float, lines: int) -> list[tuple[float, str]]:
    """The last lines of all its containers, with their times."""
    found = []
    for folder in pod_folders(name):
        for path in glob.glob(f"{folder}/{name}/*.log"):
            for match in filter(None, map(_LINE.fullmatch, logfile.tail(path, None, lines)[0])):
                second, fraction, zone, text = match.groups()
                moment = datetime.fromisoformat(second + zone.replace("Z", "+00:00")).timestamp()
                found.append((moment + float(fraction or 0), text))
    return sorted((line for line in found if line[0] > since), key=lambda line: line[0])[-lines:]


def complaints(name: str, since: float) -> list[str]:
    """Why the kubelet could not start the container, where it logs to the journal."""
    if not machine.has_program("journalctl"):
        return []
    argv = ["journalctl", "--quiet", "--all", "--output=cat", f"--since=@{since:.6f}", "_COMM=kubelet"]
    return complaints_in(attempt(argv, 30).stdout, name)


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
