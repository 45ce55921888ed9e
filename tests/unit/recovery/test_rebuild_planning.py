"""Which failures of a scratch etcd say that a survivor's data is lost. The rest of recovery is in the simulation."""

import signal

import pytest

from etcdward.agent.etcd.throwaway import BadData, why_not_serving


@pytest.mark.parametrize(
    ("status", "log", "lost"),
    [
        (1, ['{"level":"fatal","msg":"discovery failed","error":"walpb: crc mismatch"}'], True),
        (2, ["panic: freepages: failed to get all reachable pages"], True),
        (None, [], False),
        (-signal.SIGKILL, [], False),
        (2, ["fatal error: runtime: out of memory"], False),
        (1, ['{"level":"fatal","msg":"failed to open WAL","error":"no space left on device"}'], False),
    ],
)
def test_data_counts_as_lost_only_if_etcd_turned_it_down(status, log, lost):
    assert isinstance(why_not_serving(status, log), BadData) == lost
