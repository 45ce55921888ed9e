"""Reading a manifest that etcdward rendered: one comment line, then JSON."""

from __future__ import annotations

import json
from typing import Any

from .. import files

_MOUNT_GUARD = "/required/mount"
_VOLUMES = {
    "containers": [{"volumeMounts": [{"name": str, "mountPath": str}]}],
    "volumes": [{"name": str, "hostPath": {"path": files.PATH}}],
}


def parse(text: str) -> dict[str, Any]:
    pod: dict[str, Any] = json.loads(text.partition("\n")[2])
    return pod


def command(pod: dict[str, Any]) -> list[str]:
    return [word.replace("$$", "$") for word in pod["spec"]["containers"][0]["command"]]


def environment(pod: dict[str, Any]) -> dict[str, str]:
    return {each["name"]: each["value"].replace("$$", "$") for each in pod["spec"]["containers"][0]["env"]}


def mount_markers(text: str) -> list[str]:
    """The folders by which the pod knows that its required mount is there. None in a manifest that was mangled."""
    pod = files.understood(text.partition("\n")[2], {"spec": _VOLUMES})
    if not pod:
        return []
    mounts = (each for container in pod["spec"]["containers"] for each in container["volumeMounts"])
    names = [each["name"] for each in mounts if each["mountPath"] == _MOUNT_GUARD]
    return [volume["hostPath"]["path"] for volume in pod["spec"]["volumes"] if volume["name"] in names]
