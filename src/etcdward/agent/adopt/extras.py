"""What an old unit, script or manifest does besides running etcd: each thing is either kept, or said to be lost."""

from __future__ import annotations

import re
from collections.abc import Iterator

from etcdward.agent.os import files, processes, yaml_subset
from etcdward.agent.os.processes import Process
from etcdward.agent.os.yaml_subset import Node
from etcdward.protocol.adopt import Extras, ServiceDefinition
from etcdward.protocol.values import replace

# These tune Go's runtime or the time zone. Any other variable may hold a secret, so only its name is told.
_KEPT_VARIABLES = r"GO(MAXPROCS|GC|MEMLIMIT|DEBUG|TRACEBACK)|TZ|SSL_CERT_(FILE|DIR)"
_USUAL_VARIABLES = (
    r"ETCD\w*|DAEMON_ARGS|PATH|HOME|(OLD)?PWD|USER|LOGNAME|SHELL|SHLVL|TERM|LANG\w*|LC_\w+|HOSTNAME|_|INVOCATION_ID"
    r"|JOURNAL_STREAM|NOTIFY_SOCKET|SYSTEMD_\w+|MEMORY_PRESSURE_\w+|KUBERNETES_\w+|MONIT_\w+|(PREV|RUN)LEVEL"
    r"|previous|runlevel|CONSOLE|INIT_VERSION|VERBOSE|\w+_DIRECTORY"
)
# Settings of a unit for which ours has its own.
_IN_OUR_UNIT = (
    r"(Description|Documentation|Type|NotifyAccess|User|Group|ExecStart|Environment(File)?|WorkingDirectory|Restart"
    r"|RestartSec|Timeout(Start|Stop)?Sec|StartLimit\w+|SyslogIdentifier|PermissionsStartOnly)=.*"
    r"|(After|Wants|WantedBy)=(\s*(network(-online)?|(local|remote)-fs|time-sync|multi-user)\.target)*"
    r"|LimitNOFILE=65536|OOMScoreAdjust=-900|NoNewPrivileges=(yes|true)"
)
_SCRIPT_TUNING = r"(?m)^[^#\n]*?(?<![\w-])(ulimit|nice|ionice|chrt|taskset|numactl|--nicelevel|--iosched|--procsched)\b"
# The parts of a pod, and of its container, for which ours has its own.
_IN_OUR_POD = {
    "containers": None,
    "volumes": None,
    "hostNetwork": None,
    "enableServiceLinks": None,
    "priorityClassName": "system-node-critical",
    "priority": "2000001000",
    "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
    "resources": {"requests": {"cpu": "100m", "memory": "100Mi"}},
    **dict.fromkeys(("name", "image", "imagePullPolicy", "command", "args", "env", "volumeMounts")),
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe")),
}


def of_service(definition: ServiceDefinition, process: Process) -> Extras:
    texts = (files.read_text(path) or "" for path in dict.fromkeys([definition.source, *definition.files]))
    if definition.kind == "static-pod":
        found = of_manifest(files.read_text(definition.source) or "", process)
    elif definition.kind == "systemd":
        found = Extras(lost=tuple(of_unit("\n".join(texts))))
    else:
        used = sorted(set(re.findall(_SCRIPT_TUNING, "\n".join(texts))))
        found = Extras(lost=(f"its init script uses {', '.join(used)}, and the new one will not",) if used else ())
    variables = processes.environment(process.pid)
    kept = {name: value for name, value in variables.items() if re.fullmatch(_KEPT_VARIABLES, name)}
    others = sorted(name for name in variables.keys() - kept if name and not re.fullmatch(_USUAL_VARIABLES, name))
    lost = [f"the variables {', '.join(others)}; put any that etcd needs in `environment`"] if others else []
    return replace(found, environment=kept, lost=(*found.lost, *lost))


def of_unit(text: str) -> Iterator[str]:
    lines = re.findall(r"(?m)^\s*(\w+)\s*=[ \t]*(.*?)\s*$", re.sub(r"\\\r?\n", " ", text))
    lost = (
        name if re.match(r"Exec|\w*Credential|StandardInput", name) else f"{name}={value}"
        for name, value in lines
        if not re.fullmatch(_IN_OUR_UNIT, f"{name}={value}")
    )
    if settings := ", ".join(dict.fromkeys(lost)):
        yield f"its unit sets {settings}; put what you need in a drop-in afterwards (systemctl edit)"


def _table(node: Node) -> dict[str, Node]:
    return node if isinstance(node, dict) else {}


def _tables(node: Node) -> list[dict[str, Node]]:
    return [*map(_table, node)] if isinstance(node, list) else []


def _texts(node: Node) -> dict[str, str]:
    return {name: value or "" for name, value in _table(node).items() if value is None or isinstance(value, str)}


def of_manifest(text: str, process: Process) -> Extras:
    try:
        pod = yaml_subset.parse(text)
    except ValueError as error:
        return Extras(lost=(f"its manifest's labels, annotations, mounts and limits, which cannot be read ({error})",))
    metadata, spec = _table(pod.get("metadata")), _table(pod.get("spec"))
    containers = sorted(_tables(spec.get("containers")), key=lambda each: "etcd" not in str(each.get("image")))
    container = next(iter(containers), {})
    lost = [f"its pod's other container, {each.get('name')}" for each in containers[1:]]
    # A port that is declared on the host's network only documents it.
    parts = ((name, value) for name, value in [*spec.items(), *container.items()] if value and name != "ports")
    if unlike := [name for name, value in parts if _IN_OUR_POD.get(name, "") not in (None, value)]:
        lost.append(f"its pod's own {', '.join(dict.fromkeys(unlike))}")
    sources = {
        each.get("name"): _table(each.get("hostPath")).get("path")
        for each in _tables(spec.get("volumes"))
        if isinstance(each.get("name"), str)
    }
    data, mounts = [process.flag(name) or "" for name in ("data-dir", "wal-dir")], []
    for mount in map(_texts, map(dict, _tables(container.get("volumeMounts")))):
        source, inside = sources.get(mount.get("name")), mount.get("mountPath")
        if any(f"{folder}/".startswith(f"{source}/") for folder in data):
            continue
        if inside and source == inside and "subPath" not in mount:
            mounts.append(inside)
        else:
            lost.append(f"its pod's mount at {inside}")
    if mounts and process.user == "root":
        lost.append(
            f"root's rights in its pod, where {', '.join(mounts)} will be read-only; use `etcdward ctl` for etcdctl"
        )
    return Extras(tuple(lost), {}, _texts(metadata.get("labels")), _texts(metadata.get("annotations")), tuple(mounts))
