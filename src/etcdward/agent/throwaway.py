"""An etcd on loopback that lives for one look at a copy of some data."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from . import data, files, logfile, logs, machine, probes, processes
from .failure import Failure
from .site import Site

# Loading 8 GiB from a slow disk.
_BOOT_SECONDS = 1200
_PR_SET_PDEATHSIG = 1


class Throwaway(NamedTuple):
    client_url: str
    metrics_url: str


@contextlib.contextmanager
def running(
    site: Site, program: str, data_dir: str, flags: Sequence[str] = (), scheme: str = "http"
) -> Iterator[Throwaway]:
    """Serve `data_dir`, a copy that the caller owns, until the block ends; then stop cleanly, so its database is whole.

    It runs as the service user, who must be able to enter the folders above.
    """
    client, peer, metrics = _free_ports(3)
    urls = Throwaway(f"{scheme}://127.0.0.1:{client}", f"http://127.0.0.1:{metrics}")
    argv = [
        program,
        "--name=throwaway",
        f"--data-dir={data_dir}",
        f"--listen-client-urls={urls.client_url}",
        f"--advertise-client-urls={urls.client_url}",
        f"--listen-peer-urls=http://127.0.0.1:{peer}",
        f"--listen-metrics-urls={urls.metrics_url}",
        # The data may be over any quota, and a lone member need not wait long to elect itself.
        "--quota-backend-bytes=-1",
        "--heartbeat-interval=20",
        "--election-timeout=200",
        "--logger=zap",
        *flags,
    ]
    child = _spawn(site, argv, data_dir)
    try:
        processes.wait_until(lambda: child.poll() is not None or _serves(urls.metrics_url), _BOOT_SECONDS)
        if child.poll() is not None or not _serves(urls.metrics_url):
            evidence = logs.telling_lines(logfile.tail(f"{data_dir}.log", None, 400)[0])
            raise Failure("etcd cannot start on this data", "Use another copy of it.", evidence)
        yield urls
    finally:
        child.terminate()
        try:
            child.wait(60)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
        files.unlink(f"{data_dir}.log")


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _spawn(site: Site, argv: list[str], data_dir: str) -> subprocess.Popen[bytes]:
    user, group = files.ids_of(site.user, site.user) if site.user else (None, None)
    if site.user:
        data.give_to(data_dir, site.user)
        os.chown(data_dir, *files.ids_of(site.user, site.user), follow_symlinks=False)
    prctl = ctypes.CDLL(None).prctl
    files.unlink(f"{data_dir}.log")
    with open(os.open(f"{data_dir}.log", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as log:
        return subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={"ETCD_UNSUPPORTED_ARCH": machine.arch()},
            user=user,
            group=group,
            extra_groups=[] if site.user else None,
            # It must not outlive an agent that is killed.
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )


def _serves(metrics_url: str) -> bool:
    try:
        return probes.request(metrics_url, "/health?exclude=NOSPACE&exclude=CORRUPT")[0] == 200
    except OSError:
        return False
