"""A member as a systemd service. Observing it starts no program."""

from __future__ import annotations

import os

from etcdward.agent.os import files
from etcdward.agent.os.commands import attempt, run
from etcdward.agent.os.processes import Process
from etcdward.protocol.facts import Trouble
from etcdward.protocol.site import Site

IS_INIT = True
LAUNCH_SECONDS = 45
PROGRAMS: tuple[str, ...] = ()
# Our command lines have all of these, and other tools' do not.
_ALWAYS_GIVEN = ("data-dir", "listen-metrics-urls", "initial-cluster-state", "enable-grpc-gateway")
# systemd's ID of the message "Scheduled restart job".
_RESTART_SCHEDULED = "5eb03494b6584870a536b337290809b3"


def _unit(site: Site) -> str:
    return f"{site.service}.service"


def _systemctl(site: Site, *arguments: str) -> str:
    return run(["systemctl", *arguments], f"See `systemctl status {site.service}` on the host.")


def available(site: Site) -> bool:
    return os.path.isdir("/run/systemd/system")


def holds(site: Site, process: Process) -> Process | None:
    """Any user can give a unit of their own the same name, and another tool can put its unit in place of ours."""
    named = process.unit == _unit(site) and "/user@" not in process.cgroup
    return process if named and all(process.flag(name) for name in _ALWAYS_GIVEN) else None


def obstacles(site: Site) -> list[Trouble]:
    return []


def wanted(site: Site) -> bool:
    state = _systemctl(site, "show", "--value", "--property=ActiveState", _unit(site)).strip()
    return state in ("active", "activating")


def revive(site: Site) -> None:
    """systemd restarts a crashed member within a second."""


def enabled(site: Site) -> bool:
    return os.path.islink(f"/etc/systemd/system/multi-user.target.wants/{_unit(site)}")


def load(site: Site) -> None:
    if not enabled(site):
        _systemctl(site, "enable", _unit(site))
    elif _systemctl(site, "show", "--value", "--property=NeedDaemonReload", _unit(site)).strip() != "no":
        _systemctl(site, "daemon-reload")


def unload(site: Site) -> None:
    files.remove(site, [f"/etc/systemd/system/multi-user.target.wants/{_unit(site)}", *site.supervisors["systemd"]])
    if available(site):
        _systemctl(site, "daemon-reload")
        attempt(["systemctl", "reset-failed", _unit(site)], 30)


def start(site: Site) -> bool:
    return attempt(["systemctl", "start", _unit(site)], 60).returncode == 0


def launching(site: Site) -> bool:
    state = _systemctl(site, "show", "--property=SubState,NRestarts", _unit(site)).split()
    return "SubState=running" in state and "NRestarts=0" in state


started_on_purpose = launching


def stop(site: Site) -> None:
    # A unit that requires etcd, as Patroni's often does, would be stopped too, and nothing would start it again.
    arguments = ("stop", "--job-mode=ignore-dependencies", _unit(site))
    # Status 5 means that there is no such unit, and so nothing to stop.
    if available(site) and attempt(["systemctl", *arguments], 60).returncode not in (0, 5):
        _systemctl(site, *arguments)


def exits(site: Site, since: float) -> list[float]:
    matches = [f"UNIT={_unit(site)}", f"MESSAGE_ID={_RESTART_SCHEDULED}"]
    argv = ["journalctl", "--quiet", "--boot", "--output=short-unix", f"--since=@{since:.6f}", *matches]
    return [float(line.split()[0]) for line in attempt(argv, 5).stdout.splitlines() if line[:1].isdigit()]


def log(site: Site, after: str | None, lines: int) -> tuple[list[str], str]:
    # The last words of a process that exits at once lose their unit, but keep their identifier.
    matches = [f"_SYSTEMD_UNIT={_unit(site)}", "+", f"UNIT={_unit(site)}", "+", f"SYSLOG_IDENTIFIER={site.service}"]
    since = f"--after-cursor={after}" if after else f"--lines={max(lines, 1)}"
    found = attempt(["journalctl", "--quiet", "--all", "--output=cat", "--show-cursor", since, *matches], 30)
    output = found.stdout.splitlines()
    cursor = output.pop()[len("-- cursor: ") :] if output and output[-1].startswith("-- cursor: ") else after or ""
    return output[-lines:] if lines else [], cursor
