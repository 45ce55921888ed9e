"""Writing a first spec: for `init`, and for the demo."""

import os
import re
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from etcdward.errors import RefusedError, SpecError, UsageError
from etcdward.spec.file import load_spec
from etcdward.spec.file.template import spec_text
from etcdward.spec.model import Spec
from etcdward.spec.version_table import DEFAULT_VERSION

LOOPBACK = "127.0.0.1"
_PORT_KEYS = ("client_port", "peer_port", "metrics_port")


def write_new(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise RefusedError(f"{path} exists already", "Edit it, or name another file with -f.") from None
    except OSError as error:
        raise RefusedError(f"cannot write {path}: {error.strerror}", "Name another place with -f.") from None


def source_setting(source: str) -> str:
    """Paths on the command line start at the working folder, and those in a spec at its own."""
    return source if re.fullmatch(r"upstream|apt|path|\w+://.*", source) else os.path.abspath(source)


def _write(path: Path, text: str) -> Spec:
    """A spec that does not load is not left behind."""
    write_new(path, text)
    try:
        return load_spec(path)
    except SpecError as error:
        path.unlink()
        remedy = "Correct the arguments. No file was written."
        raise UsageError("these arguments do not make a valid spec", remedy, evidence=error.evidence) from None


def write_spec(
    path: Path,
    addresses: Sequence[str],
    *,
    name: str = "main",
    version: str | None = None,
    source: str = "upstream",
    ssh_user: str | None = None,
    ssh_config: str | None = None,
) -> Spec:
    """With no `addresses`, one member on this machine: a service where we are root under systemd, else a process."""
    members: list[dict[str, Any]] = []
    for index, given in enumerate(addresses):
        address = given.strip().rpartition("@")[2]
        login = {"ssh": given.strip()} if "@" in given else {}
        members.append({"name": chr(ord("a") + index), "address": address, **login})
    supervisor = "auto" if addresses or (os.geteuid() == 0 and Path("/run/systemd/system").is_dir()) else "process"
    config = ssh_config and os.path.abspath(ssh_config)
    members = members or [{"name": "a", "address": LOOPBACK}]
    text = spec_text(
        name,
        version or str(DEFAULT_VERSION),
        source_setting(source),
        members,
        supervisor=supervisor,
        ssh_user=ssh_user,
        ssh_config=config,
    )
    return _write(path, text)


def write_demo_spec(path: Path) -> tuple[Spec, str]:
    """The spec, and where its etcd comes from."""
    from etcdward.core.releases.fetch import find_local_release

    source, version, origin = find_local_release()
    ports = iter(_free_ports(9))
    members = [{"name": name, "address": LOOPBACK, **{key: next(ports) for key in _PORT_KEYS}} for name in "abc"]
    return _write(
        path, spec_text("demo", str(version), source.kind, members, supervisor="process", folder="members")
    ), origin


def _free_ports(count: int) -> list[int]:
    """Below the range that outgoing connections draw from, so that none is taken while a member restarts."""
    found: list[int] = []
    with ExitStack() as held:
        for port in range(23790 + os.getpid() % 500 * 10, 32000):
            try:
                held.enter_context(socket.socket()).bind((LOOPBACK, port))
            except OSError:
                continue
            found.append(port)
            if len(found) == count:
                return found
    raise RefusedError("there are no free ports on loopback", "Stop some of the programs that listen there.")
