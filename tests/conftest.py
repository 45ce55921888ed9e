"""Fixtures for every test folder; docs/development.md shows their use. This file must load on Python 3.9."""

import itertools
import os
import sys
from contextlib import ExitStack

import pytest

from etcdward.protocol import values_on_host
from tests.support.cluster import LabCluster, LoopbackCluster
from tests.support.lab import Lab
from tests.support.mirror import load_mirror
from tests.support.ports import Ports
from tests.support.s3 import S3
from tests.support.writer import GENTLE

# The run on Python 3.9 has the protocol's values as a host has them.
if sys.version_info < (3, 11):
    sys.modules["etcdward.protocol.values"] = values_on_host


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if (found := item.get_closest_marker("long_except")) and found.args[0] not in item.callspec.id:
            item.add_marker(pytest.mark.long)


@pytest.fixture(scope="session")
def mirror():
    return load_mirror()


@pytest.fixture(scope="session")
def cache_home(tmp_path_factory):
    """One XDG_CACHE_HOME for the run and all its workers, so that each release is fetched once."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "xdg-cache"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def free_port():
    """`free_port()` gives a loopback port that no other test will take until this one ends."""
    ports = Ports()
    yield ports.take
    ports.release()


@pytest.fixture
def s3(tmp_path):
    with S3(tmp_path / "s3") as server:
        yield server


@pytest.fixture
def lab():
    with Lab(cheap_ssh=True) as lab:
        yield lab


@pytest.fixture
def loopback_cluster(tmp_path, mirror, cache_home):
    """`loopback_cluster(members="abc", version=None)` gives a cluster that is declared but not yet created."""
    yield from _factory(LoopbackCluster, tmp_path / "loopback", mirror, cache_home)


@pytest.fixture
def lab_cluster(tmp_path, mirror, cache_home, lab):
    """`lab_cluster(members="abc", version=None, kind="systemd")` does the same on hosts that it boots."""
    yield from _factory(LabCluster, tmp_path / "lab", mirror, cache_home, lab)


def _factory(cluster_type, stem, *shared):
    folders = (f"{stem}-{number}" for number in itertools.count(1))
    with ExitStack() as stack:

        def make(*args, **options):
            cluster = stack.enter_context(cluster_type(next(folders), *shared, *args, **options))
            cluster.writer_pace = GENTLE
            return cluster

        yield make
