"""An etcd that lives for one look at a copy of some data.

Any user of the host can connect to a loopback port, so it serves clients and peers on sockets inside its data folder.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from etcdward.agent.etcd import log_lines
from etcdward.agent.failure import Failure
from etcdward.agent.os import account, commands, custody, files, http, logfile, machine, processes
from etcdward.agent.os.children import die_with_parent
from etcdward.protocol import bolt
from etcdward.protocol.site import Site

# Loading 8 GiB from a slow disk.
_BOOT_SECONDS = 1200
# Its last commit, on a slow disk.
_STOP_SECONDS = 60
# etcd takes a socket's name only in the form of a host and port, and makes it in its working folder.
_CLIENT, _PEER = "127.0.0.1:1", "127.0.0.1:2"
_STARVED = ("out of memory", "cannot allocate memory", "no space left on device")


class BadData(Failure):
    """etcd itself turned the data down. Any other failure says nothing about the data."""


class Throwaway(NamedTuple):
    # For etcdctl, run by this agent's user.
    client_url: str
    metrics_url: str


@contextlib.contextmanager
def running(
    site: Site, program: str, data_dir: str, flags: Sequence[str] = (), scheme: str = "http"
) -> Iterator[Throwaway]:
    """Serve `data_dir`, a copy that the caller owns, until the block ends; then stop cleanly, so its database is whole.

    It runs as the service user, who need not be able to enter the folders above.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        metrics_url = f"http://127.0.0.1:{free.getsockname()[1]}"
    unix = "unixs" if scheme == "https" else "unix"
    argv = [
        program,
        "--name=throwaway",
        "--data-dir=/proc/self/cwd",
        f"--listen-client-urls={unix}://{_CLIENT}",
        f"--advertise-client-urls={unix}://{_CLIENT}",
        f"--listen-peer-urls=unix://{_PEER}",
        f"--listen-metrics-urls={metrics_url}",
        # The data may be over any quota, and a lone member need not wait long to elect itself.
        "--quota-backend-bytes=-1",
        "--heartbeat-interval=20",
        "--election-timeout=200",
        "--logger=zap",
        *flags,
    ]
    with contextlib.ExitStack() as cleanup:
        # This path is also short enough for a socket's, which holds only 107 bytes.
        folder = cleanup.enter_context(custody.pinned(data_dir))
        cleanup.callback(files.remove, site, [f"{folder}/{_CLIENT}", f"{folder}/{_PEER}"])
        # In memory, where neither a full disk nor the service user can get at it.
        log = cleanup.enter_context(files.in_memory()).fileno()
        child = _spawn(site, argv, folder, log)
        cleanup.callback(_stop, child)
        # If the host runs out of memory, this is the etcd to kill.
        with contextlib.suppress(OSError), open(f"/proc/{child.pid}/oom_score_adj", "w") as score:
            score.write("1000")
        processes.wait_until(lambda: child.poll() is not None or _serves(metrics_url), _BOOT_SECONDS)
        if child.poll() is not None or not _serves(metrics_url):
            raise why_not_serving(child.poll(), logfile.tail(f"/proc/self/fd/{log}", None, 400)[0])
        yield Throwaway(f"{unix}://{folder}/{_CLIENT}", metrics_url)


def why_not_serving(status: int | None, log: list[str]) -> Failure:
    evidence = log_lines.telling_lines(log)
    starved = any(sign in line for line in log for sign in _STARVED)
    if status is None or starved or status in (0, -signal.SIGKILL, -signal.SIGTERM):
        what = "did not load the data in time" if status is None else "was killed, or ran out of memory or disk"
        return Failure(f"a scratch etcd {what}", "Free memory and disk on the host, and try again.", evidence)
    return BadData("etcd cannot start on this data", "Use another copy of it.", evidence)


def switch_auth_off(data_dir: str) -> None:
    """Lets a scratch copy be read whatever its passwords were. No key, revision, hash or checksum changes."""
    try:
        with open(f"{data_dir}/member/snap/db", "r+b") as file:
            switch = bolt.Database(file.fileno()).find(b"auth", b"authEnabled")
            if switch and len(switch.value) == 1:
                os.pwrite(file.fileno(), b"\0", switch.offset)
    except bolt.DAMAGE as error:
        raise BadData("the database is damaged", "Use another copy of it.", [str(error)]) from None


def _spawn(site: Site, argv: list[str], folder: str, log: int) -> subprocess.Popen[bytes]:
    user, group = ids = account.ids_of(site.user, site.user)
    os.chmod(folder, 0o700)
    if site.user:
        custody.hand_over(folder, ids)
    return subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        cwd=folder,
        env={"ETCD_UNSUPPORTED_ARCH": machine.arch()},
        user=user if site.user else None,
        group=group if site.user else None,
        extra_groups=[] if site.user else None,
        preexec_fn=die_with_parent(),
    )


def _stop(child: subprocess.Popen[bytes]) -> None:
    child.terminate()
    commands.end(child, grace=_STOP_SECONDS)


def _serves(metrics_url: str) -> bool:
    try:
        return http.request(metrics_url, "/health?exclude=NOSPACE&exclude=CORRUPT")[0] == 200
    except OSError:
        return False
