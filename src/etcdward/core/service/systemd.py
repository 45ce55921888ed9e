"""The systemd unit of a member."""

import re
from posixpath import dirname

from etcdward.core.record import RunConfig
from etcdward.core.service.launcher import HEADER, launcher_files
from etcdward.protocol.facts import ENVIRONMENT_MARK
from etcdward.protocol.site import Entry
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member

WATCHES_FILES = False


def warnings(config: RunConfig) -> tuple[str, ...]:
    return ()


def paths(member: Member) -> tuple[str, ...]:
    return (f"/etc/systemd/system/{member.service}.service",)


def files(config: RunConfig) -> tuple[Entry, ...]:
    return (*launcher_files(config), Entry(paths(config.member)[0], "file", 0o644, "root", "root", _unit(config)))


def plain_files(config: RunConfig) -> tuple[Entry, ...]:
    """With etcd's whole command line in the unit. Without --initial-cluster, etcd itself does not start empty."""
    member = config.member
    words = [
        word if re.fullmatch(r"[\w=/.,:@+-]+", word) else quoted(word.replace("$", "$$"))
        for word in (config.program, *config.args)
    ]
    variables = (
        f"Environment={quoted(f'{name}={value}')}\n"
        for name, value in config.environment.items()
        if name != ENVIRONMENT_MARK
    )
    checks = (
        f"ExecStartPre=+/usr/bin/nsenter --target 1 --mount mountpoint -q {quoted(mount)}\n" for mount in member.mounts
    )
    start = "".join([*variables, *checks, "UMask=0077\nExecStart=", " \\\n    ".join(words), "\n"])
    return (Entry(paths(member)[0], "file", 0o644, "root", "root", _unit(config, start).removeprefix(f"{HEADER}\n")),)


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _unit(config: RunConfig, start: str | None = None) -> str:
    member = config.member
    launcher = layout_of(member).launcher
    log_dirs = [dirname(path) for path in (config.flag("log-outputs") or "").split(",") if path.startswith("/")]
    writable = dict.fromkeys([*member.data_folders, *log_dirs])
    used = [*writable, member.install_dir]
    uses_tmp = any(f"{path}/".startswith(("/tmp/", "/var/tmp/")) for path in used)
    # ReadWritePaths makes the data folder a mount point, even for a "+" command, so only init's view can be trusted.
    outside = "/usr/bin/nsenter --target 1 --mount " if member.mounts else ""
    start = start or f"ExecStartPre=+{outside}/bin/sh {launcher} check\nExecStart=/bin/sh {launcher}\n"
    return f"""{HEADER}
[Unit]
Description=etcd member {member.name}
Documentation=https://etcd.io/docs/
Wants=network-online.target
After=network-online.target local-fs.target remote-fs.target time-sync.target
RequiresMountsFor={" ".join(map(quoted, member.data_folders))}
# Never give up: whatever stopped etcd may pass.
StartLimitIntervalSec=0

[Service]
# Not notify: etcd reports ready only once it has a quorum, which would stall the boot.
Type=simple
User={member.user}
Group={member.user}
{start}SyslogIdentifier={member.service}
# Not always: a removed member exits 0, and must stay down.
Restart=on-failure
# A TERM that systemd did not send, such as the watchdog's, is no order to stay down.
RestartForceExitStatus=SIGTERM
RestartSec=100ms
# An open watch holds etcd's shutdown for about 8 s.
TimeoutStopSec=30
LimitNOFILE=65536
OOMScoreAdjust=-900

NoNewPrivileges=yes
CapabilityBoundingSet={"CAP_NET_BIND_SERVICE" if min(member.ports) < 1024 else ""}
AmbientCapabilities={"CAP_NET_BIND_SERVICE" if min(member.ports) < 1024 else ""}
ProtectSystem=strict
ReadWritePaths={" ".join(quoted(f"-{path}") for path in writable)}
# Not hidden: the data folder may be in /home, or be a link into it.
ProtectHome=read-only
PrivateTmp={"no" if uses_tmp else "yes"}
PrivateDevices=yes
ProtectKernelTunables=yes
ProtectKernelModules=yes
ProtectControlGroups=yes
RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX AF_NETLINK
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
LockPersonality=yes
SystemCallArchitectures=native

[Install]
WantedBy=multi-user.target
"""
