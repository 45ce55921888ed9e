"""Things worth saying that stop nothing."""

from collections.abc import Iterator

from etcdward.core.cluster.probation import running_probation
from etcdward.core.cluster.situation import Situation
from etcdward.core.reports import Event, Finding
from etcdward.core.service.service import service_warnings
from etcdward.core.steps import LaunchStep
from etcdward.core.times import timestamp
from etcdward.features.recovery.checks import costs
from etcdward.features.replaced import plan as succession
from etcdward.features.tls import revoking
from etcdward.features.versions.plan import other_versions
from etcdward.spec import version_rules
from etcdward.spec.version_table import SAFE_DEFRAGMENTATION

DAY = 86400


def warnings(s: Situation) -> tuple[str, ...]:
    found = [str(problem) for problem in s.spec.warnings]
    found += [*costs(s), *revoking.warnings(s)]
    others = [] if s.request.keeps_settings or s.request.targets or s.request.defragment else other_versions(s)
    if others or s.unfounded:
        found += version_rules.version_warnings(s.spec.version)
    for running in others:
        found += version_rules.change_warnings(running, s.spec.version)
    found += [f"{key}: {text}" for key, config in s.desired.items() for text in service_warnings(config)]
    found += defragmentation_warnings(s) if s.request.defragment or s.spec.defrag else ()
    if s.old_services and s.spec.auth and s.observation.auth is None:
        found.append(
            "etcd's users and roles can be read only once etcdward's release is on the hosts. The plan takes those "
            "in the spec to be as it has them; any that differ are changed too."
        )
    if s.request.keep_cluster and not s.replaced and len(s.facts) < len(s.hosts):
        found.append(
            "No host that can be reached has the other cluster, so nothing is recorded that would stop it. Keep its "
            "hosts off until you have rebuilt their members with `etcdward apply --replace NAME`."
        )
    if not s.request.keep_cluster and s.request.replace & s.replaced.keys() and (loss := succession.writes_since(s)):
        found.append(f"The data on {', '.join(s.replaced)} is of the other cluster, and is set aside. {loss}")
    found += [
        f"{name} is left out, and has none of the changes made without it. Run `etcdward apply` when its host is back."
        for name in s.absent
        if not s.request.repair
    ]
    for key, host in s.hosts.items():
        if not host.trouble or host.lost_midway or s.spec.member(key):
            continue
        peer = s.peer(host.member.name) if host.member.name in s.facts else None
        if peer and s.host_of(peer) == peer.name and s.holds_own_data(peer.name):
            found.append(
                f"{peer.name} has its data at a new address, and nothing answers at {host.member.address}. If the new "
                "host is a copy, the first must never start again: two members would have one ID."
            )
        else:
            found.append(
                f"{key} cannot be reached, so its service, keys and data stay on it. Once removed, the member cannot "
                "rejoin. If the host may be in other hands, change the CA: etcdward cert rotate-ca"
            )
    return tuple(dict.fromkeys(found))


def defragmentation_warnings(s: Situation) -> list[str]:
    running = {health.version for key in s.facts if (health := s.health(key))}
    return [
        f"In etcd {version}, a member that is sent a raft snapshot while it defragments can be corrupted. "
        "Upgrade when you can."
        for version in sorted(running or {s.spec.version})
        if version not in SAFE_DEFRAGMENTATION
    ]


def reminders(s: Situation) -> tuple[str, ...]:
    """What the operator still has to do, now that the run is over."""
    found = filter(None, (ca_reminder(s), _stale_logins(s)))
    return tuple(f"{each.message[0].upper()}{each.message[1:]}. {each.remedy}" for each in found)


def _stale_logins(s: Situation) -> Finding | None:
    """A simple token names a raft index, and etcd waits to reach that index before it even refuses the token."""
    has_jwt = all(dict(member.flags).get("auth-token", "").startswith("jwt") for member in s.spec.members)
    if s.request.rebuild and not has_jwt and any(auth and auth.enabled for auth in (s.spec.auth, s.observation.auth)):
        message = "etcd may never answer a client that logged in before the cluster was rebuilt"
        return Finding(message, "Restart every client that logs in with a password, such as Patroni or APISIX.")
    return None


def ca_reminder(s: Situation) -> Finding | None:
    authority = s.trust.authority if s.spec.tls.mode == "auto" else None
    if authority and authority.retiring:
        remedy = (
            "Give every client new files (etcdward cert issue NAME), then drop it: etcdward cert rotate-ca --finish"
        )
        return Finding("the old CA is still trusted", remedy)
    if authority and authority.signer.not_after - s.hosts_time < 365 * DAY:
        return Finding("the CA expires within a year", "Replace it: etcdward cert rotate-ca")
    return None


def closing_words(s: Situation) -> Iterator[Event]:
    yield from (Event("warning", reminder) for reminder in reminders(s))
    begun = [found.until for key in s.facts if s.done(LaunchStep, key) and (found := running_probation(s, key))]
    if begun and s.spec.watchdog.enabled:
        until = timestamp(max(begun))
        yield Event("note", f"Until {until}, a member that keeps exiting goes back to its earlier settings by itself.")
