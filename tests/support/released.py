"""The code of past releases, taken from git's history."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.mirror import CHECKOUT
from tests.support.prerequisites import missing

# One folder for each release, named after its commit.
PINS = CHECKOUT / "tests/compatibility/releases"
RELEASES = sorted(path.parent.name for path in PINS.glob("*/surface"))


def unpack(commit, folder):
    """Returns what to put on PYTHONPATH."""
    try:
        archive = subprocess.run(["git", "-C", CHECKOUT, "archive", commit], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        missing(f"this needs git, and a clone with the commit {commit}: try git fetch --unshallow")
    Path(folder).mkdir(parents=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return Path(folder, "src")


@contextmanager
def running_release(cluster, commit):
    """Within the block, the cluster's commands run that commit's etcdward."""
    source, today = unpack(commit, cluster.folder / commit), cluster.environment
    cluster.environment = today | {"PYTHONPATH": str(source)}
    # The fixtures set this table, which the first release did not have.
    cluster.spec.pop("rollout", None)
    try:
        yield source
    finally:
        cluster.environment = today
