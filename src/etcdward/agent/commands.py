"""Running the host's own programs."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence

from .failure import Failure

# A scheduled job sets this, so that its programs end with it. Those that stop or start etcd must not.
tether: Callable[[], Callable[[], object]] | None = None


def attempt(
    argv: Sequence[str],
    timeout: float,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    ids: tuple[int, int] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run to the end or to the deadline; a timeout reads as exit status 124. `ids` are the user and group to run as."""
    # The watchdog has the environment of whoever started it, and etcdctl takes every such variable as a flag.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ETCDCTL_")}
    try:
        return subprocess.run(
            argv,
            input=stdin,
            capture_output=True,
            timeout=timeout,
            env={**inherited, **(env or {})},
            encoding="utf-8",
            errors="surrogateescape",
            user=ids[0] if ids else None,
            group=ids[1] if ids else None,
            extra_groups=[] if ids else None,
            preexec_fn=tether() if tether else None,
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(argv, 124, "", f"timed out after {timeout:g} s")


def run(argv: Sequence[str], remedy: str, timeout: float = 60) -> str:
    result = attempt(argv, timeout)
    if result.returncode:
        evidence = (result.stderr or result.stdout).splitlines()[-5:]
        raise Failure(f"`{shlex.join(argv)}` failed with status {result.returncode}", remedy, evidence)
    return result.stdout
