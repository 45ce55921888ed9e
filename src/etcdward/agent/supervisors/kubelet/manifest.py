"""Reading a manifest that etcdward rendered: one comment line, then JSON."""

from __future__ import annotations

import json
from typing import Any

from etcdward.protocol.limits import AbsolutePath
from etcdward.protocol.values import convert

_MOUNT_GUARDS = ("/required/mount", "/required/wal-mount")
Pod = dict[str, Any]


def parse(text: str) -> Pod:
    pod: Pod = json.loads(text.partition("\n")[2])
    return pod


def command(pod: Pod) -> list[str]:
    return [word.replace("$$", "$") for word in pod["spec"]["containers"][0]["command"]]


def environment(pod: Pod) -> dict[str, str]:
    return {each["name"]: each["value"].replace("$$", "$") for each in pod["spec"]["containers"][0]["env"]}


def mount_markers(text: str) -> list[str]:
    """The folders by which the pod knows that its required mount is there. None in a manifest that was mangled."""
    try:
        spec = parse(text)["spec"]
        mounts = (each for container in spec["containers"] for each in container["volumeMounts"])
        names = [each["name"] for each in mounts if each["mountPath"] in _MOUNT_GUARDS]
        paths = [volume["hostPath"]["path"] for volume in spec["volumes"] if volume["name"] in names]
        return convert(paths, list[AbsolutePath])
    except (ValueError, LookupError, TypeError, RecursionError):
        return []
