"""The manifest of a member that the kubelet runs. It is JSON under a comment: YAML that the agent can read too."""

import json
import re
from posixpath import dirname

from etcdward.core.record import RunConfig
from etcdward.core.service.launcher import HEADER
from etcdward.protocol.site import Entry
from etcdward.protocol.version import Version
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member

WATCHES_FILES = True
MANIFESTS = "/etc/kubernetes/manifests"
DEFAULT_IMAGE = "gcr.io/etcd-development/etcd:v{version}"
_READYZ_SINCE = {(3, 4): Version(3, 4, 29), (3, 5): Version(3, 5, 11)}


def warnings(config: RunConfig) -> tuple[str, ...]:
    if min(config.member.ports) >= 1024:
        return ()
    return ("a pod that is not root can bind a port below 1024 only if net.ipv4.ip_unprivileged_port_start allows it",)


def paths(member: Member) -> tuple[str, ...]:
    """The manifest, where it is kept while the member is stopped, and that of an image's trial."""
    name, config_dir = _pod_name(member), layout_of(member).config_dir
    return f"{MANIFESTS}/{name}.yaml", f"{config_dir}/stopped-pod.yaml", f"{MANIFESTS}/trial-{name}.yaml"


def files(config: RunConfig) -> tuple[Entry, ...]:
    text = f"{HEADER}\n{json.dumps(_pod(config), indent=2, ensure_ascii=False)}\n"
    return (Entry(paths(config.member)[0], "file", 0o600, "root", "root", text),)


def _pod_name(member: Member) -> str:
    """A DNS label, with room for a volume's suffix."""
    return re.sub("[^a-z0-9]", "-", member.service.lower())[:50].rstrip("-")


def _literal(text: str) -> str:
    """The kubelet expands $(NAME) in commands and variables."""
    return text.replace("$", "$$")


def _pod(config: RunConfig) -> dict[str, object]:
    member, name = config.member, _pod_name(config.member)
    user, group = config.platform.ids or (-1, -1)
    environment = {
        # By these the agent knows the process, and the release that it stands for.
        "ETCDWARD_MANIFEST": paths(member)[0],
        "ETCDWARD_PROGRAM": config.program,
        "ETCDWARD_IMAGE": (member.image or DEFAULT_IMAGE).replace("{version}", str(config.version)),
        **config.environment,
    }
    volumes = {f"{name}-{number}": volume for number, volume in enumerate(_volumes(config))}
    container = {
        "name": name,
        "image": environment["ETCDWARD_IMAGE"],
        "imagePullPolicy": "IfNotPresent",
        "command": ["etcd", *map(_literal, config.args)],
        "env": [{"name": key, "value": _literal(value)} for key, value in environment.items()],
        "resources": {"requests": {"cpu": "100m", "memory": "100Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": key, **mount} for key, (_, mount) in volumes.items()],
        **_probes(config),
    }
    spec = {
        "hostNetwork": True,
        # With no API server to look the class up, the kubelet goes by the number.
        "priorityClassName": "system-node-critical",
        "priority": 2000001000,
        # A Service called etcd would give it ETCD_* variables.
        "enableServiceLinks": False,
        # An open watch holds etcd's shutdown for about 8 s.
        "terminationGracePeriodSeconds": 30,
        "securityContext": {"runAsUser": user, "runAsGroup": group, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [{"name": key, "hostPath": source} for key, (source, _) in volumes.items()],
    }
    labels = {"component": "etcd", **dict(member.pod.labels), "app.kubernetes.io/managed-by": "etcdward"}
    client_url = (config.flag("advertise-client-urls") or "").split(",")[0]
    annotations = {key: value.replace("{client_url}", client_url) for key, value in member.pod.annotations}
    # The agent fills in the time, so that each start is a new pod, with no crash back-off left from the last.
    annotations["etcdward/started"] = ""
    metadata = {"name": name, "namespace": "kube-system", "labels": labels, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _volumes(config: RunConfig) -> list[tuple[dict[str, str], dict[str, object]]]:
    """Folders rather than files, since certificates are replaced by rename."""
    member = config.member
    writable = dict.fromkeys(member.data_folders, True)
    for arg in config.args:
        if not arg.startswith("--data-dir="):
            for folder in map(dirname, re.findall("[=,](/[^,]+)", arg)):
                writable[folder] = writable.get(folder, False) or arg.startswith("--log-outputs=")
    volumes = [
        ({"path": folder, "type": "Directory"}, {"mountPath": folder, "readOnly": not may_write})
        for folder, may_write in writable.items()
        if folder not in ("/", "/dev")
    ]
    # With no type, one that is missing does not keep etcd from starting.
    volumes += [
        ({"path": path}, {"mountPath": path, "readOnly": True}) for path in member.pod.mounts if path not in writable
    ]
    volumes.append(_guard("data", f"{member.data_dir}/member/wal"))
    for name, mount in (("mount", member.require_mount), ("wal-mount", member.require_wal_mount)):
        # A pod cannot ask whether a folder is a mount point. The agent makes this one on it while it is one.
        volumes += [_guard(name, f"{mount}/.{member.service}-mounted")] if mount else []
    return volumes


# Invariant: no container starts, and nothing is created, while the path is missing.
# The kubelet checks a volume's type once for the pod, after which the runtime makes any folder that has gone.
# A subPath it looks up for each container.
def _guard(name: str, path: str) -> tuple[dict[str, str], dict[str, object]]:
    return {"path": path, "type": "Directory"}, {"mountPath": f"/required/{name}", "subPath": ".", "readOnly": True}


# Invariant: the kubelet kills only a frozen member, and only where no watchdog would.
# Every health URL fails or hangs in some state that a restart makes worse; /metrics hangs only when etcd is frozen.
def _probes(config: RunConfig) -> dict[str, object]:
    def probe(path: str, period: int, failures: int) -> dict[str, object]:
        request = {"host": "127.0.0.1", "port": config.member.metrics_port, "path": path}
        return {"httpGet": request, "periodSeconds": period, "timeoutSeconds": 10, "failureThreshold": failures}

    has_readyz = config.version >= _READYZ_SINCE.get(config.version.line, config.version)
    probes: dict[str, object] = {"readinessProbe": probe("/readyz" if has_readyz else "/health", 10, 3)}
    if not config.member.watchdog:
        # The port opens once the data is loaded, and no load is too long: this waits for a year.
        probes["startupProbe"] = probe("/metrics", 10, 365 * 8640)
        probes["livenessProbe"] = probe("/metrics", 10, 6)
    return probes
