"""The plan says which changes would shut out clients that work today."""

import pytest
from msgspec.structs import replace

from etcdward.features.auth import steps as au
from etcdward.spec.model import Permission, Tls
from tests.simulation.scenarios import SECURE, THREE, founded, with_flags
from tests.unit.core.test_planning import cluster, look


def on_each(spec, **changes):
    return replace(spec, members=tuple(replace(member, **changes) for member in spec.members))


OPEN = replace(SECURE, tls=Tls(client_auth="none"))


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (THREE, with_flags(THREE, ("snapshot-count", "5000")), None),
        (THREE, with_flags(THREE, ("max-txn-ops", "1024")), None),
        (THREE, on_each(THREE, client_listen=("0.0.0.0",)), None),
        (THREE, on_each(SECURE, plaintext_port=2379), None),
        (SECURE, OPEN, None),
        (THREE, SECURE, "http://10.0.0.1:2379"),
        (THREE, on_each(THREE, client_port=4001), "http://10.0.0.1:2379"),
        (OPEN, SECURE, "without a certificate"),
        (SECURE, with_flags(SECURE, ("tls-min-version", "TLS1.3")), "version of TLS"),
        (THREE, with_flags(THREE, ("max-txn-ops", "64")), "from 128 to 64"),
        (with_flags(THREE, ("enable-v2", "true")), THREE, "v2 API"),
    ],
)
def test_settings_that_shut_clients_out_are_marked(before, after, words):
    plan = founded(before).copy(0).run(after, "plan")
    marked = [warning for step in plan.steps for warning in step.warnings]
    assert plan.changes
    assert set(marked) <= set(plan.warnings)
    assert words in " ".join(marked) if words else not marked


READ, BOTH = (au.grant_of(Permission("/service/", access)) for access in ("read", "readwrite"))
STATE = au.AuthState(enabled=True, roles={"app": frozenset([BOTH])})


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (au.SetPassword("a", STATE, "patroni"), "add a second user"),
        (au.RevokeRole("a", STATE, "patroni", "app"), "role app"),
        (au.RevokePermission("a", STATE, "app", BOTH), "/service/"),
        (au.GrantPermission("a", STATE, "app", READ), "only be able to read"),
        (au.GrantPermission("a", STATE, "other", READ), None),
        (au.AddUser("a", STATE, "patroni"), None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_changes_of_auth_that_shut_clients_out_are_marked_while_auth_is_on(step, words):
    s = look(cluster(THREE), THREE)
    on, off = (s.seeing(replace(s.observation, auth=replace(STATE, enabled=enabled))) for enabled in (True, False))
    assert words in next(step.lockouts(on)) if words else not tuple(step.lockouts(on))
    assert not tuple(step.lockouts(off))


def test_a_renewal_that_drops_a_name_says_so():
    sim = founded(on_each(SECURE, sans=("etcd.example.com",))).copy(0)
    assert "as etcd.example.com will refuse" in " ".join(sim.run(SECURE, "renew_certificates").warnings)
