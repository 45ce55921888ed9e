"""Running the host's own programs."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from etcdward.agent.failure import Failure

# Observing a host starts no program, and need not wait for this import.
if TYPE_CHECKING:
    import subprocess

TIMED_OUT = 124
# A killed process is gone at once, unless it is stuck on a dead disk. Then no wait would be long enough.
_DEATH_SECONDS = 5

# A scheduled job sets this, so that its programs end with it. Those that stop or start etcd must not.
tether: Callable[[], Callable[[], object]] | None = None


def attempt(
    argv: Sequence[str],
    timeout: float,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    ids: tuple[int, int] | None = None,
    umask: int = -1,
    preexec: Callable[[], object] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run to the end or to the deadline, which reads as status TIMED_OUT. `ids` are the user and group to run as."""
    import subprocess

    # The watchdog has the environment of whoever started it, and etcdctl takes every such variable as a flag.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ETCDCTL_")}
    child = subprocess.Popen(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**inherited, **(env or {})},
        encoding="utf-8",
        errors="surrogateescape",
        user=ids[0] if ids else None,
        group=ids[1] if ids else None,
        extra_groups=[] if ids else None,
        umask=umask,
        preexec_fn=preexec or (tether() if tether else None),
    )
    try:
        output, errors = child.communicate(stdin, timeout=timeout)
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(argv, TIMED_OUT, "", f"timed out after {timeout:g} s")
    finally:
        end(child)
    return subprocess.CompletedProcess(argv, child.returncode, output, errors)


def end(child: subprocess.Popen[Any], grace: float = 0) -> None:
    """Close its pipes, and kill it unless it exits within `grace`. `with child` would wait without a deadline."""
    import subprocess

    for pipe in filter(None, (child.stdin, child.stdout, child.stderr)):
        with contextlib.suppress(BrokenPipeError):
            pipe.close()
    for seconds in (grace, _DEATH_SECONDS):
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(seconds)
        child.kill()


def run(argv: Sequence[str], remedy: str, timeout: float = 60) -> str:
    result = attempt(argv, timeout)
    if result.returncode:
        evidence = (result.stderr or result.stdout).splitlines()[-5:]
        raise Failure(f"`{shlex.join(argv)}` failed with status {result.returncode}", remedy, evidence)
    return result.stdout
