"""The simulated agent has the interface of the real one."""

from inspect import signature

import pytest
from msgspec.structs import replace

from etcdward.protocol.operations import Changing
from etcdward.spec.model import Auth, Backup, Permission, Role, User, Watchdog
from tests.simulation.agent import Agent
from tests.simulation.scenarios import THREE, founded
from tests.simulation.world import Killed

AUTH = Auth(users=(User("app", ("reader",)),), roles=(Role("reader", (Permission("/app/", "read"),)),))
TENDED = replace(THREE, auth=AUTH, backup=Backup(), watchdog=Watchdog())


@pytest.mark.parametrize("operation", [name for name in dir(Changing) if not name.startswith("_")])
def test_each_operation_of_the_loop_is_simulated_with_the_same_parameters(operation):
    declared, simulated = getattr(Changing, operation), getattr(Agent, operation)
    assert simulated is not declared
    assert list(signature(simulated).parameters) == list(signature(declared).parameters)


def test_auth_backups_and_watchdogs_are_set_up_wherever_the_first_run_is_killed():
    whole = founded(THREE).copy(1)
    whole.run(TENDED, "apply")

    def kill(link, op, phase):
        raise Killed

    for point in [at for at, (_, phase) in enumerate(whole.points) if phase != "before"]:
        sim = founded(THREE).copy(1)
        sim.strikes = {point: kill}
        assert isinstance(sim.run(TENDED, "apply"), Killed)
        sim.watch.actor = None
        sim.run(TENDED, "apply")
        logins, hosts = sim.etcd.logins, sim.etcd.hosts.values()
        assert (logins.enabled, logins.users["app"], len(logins.roles["reader"])) == (True, {"reader"}, 1)
        assert all(logins.admits("etcdward:" + host.files["/etc/etcd/admin-password"].strip()) for host in hosts)
        assert all(host.watchdog_files and host.backups.settings.every == 3600 for host in hosts)
