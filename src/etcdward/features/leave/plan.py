"""Leaving a cluster that is well, with a way in and a note for whoever looks after it next."""

from etcdward.core.cluster.condition import why_not_serving
from etcdward.core.cluster.situation import Situation
from etcdward.core.outcomes import SETTLE_SECONDS, Blocked, Do, Outcome, Wait
from etcdward.core.record import RunConfig
from etcdward.core.service.service import plain_files, service_files
from etcdward.core.times import timestamp
from etcdward.features.auth.plan import hosts_with_password
from etcdward.features.auth.steps import ROOT
from etcdward.features.leave.steps import DeleteOwnLogin, LeaveHost
from etcdward.protocol.site import ADMIN_USER, Entry
from etcdward.spec.layout import layout_of, leaf_files

_AGAIN = "Run `etcdward repair`, and then this command again."


def _ours(s: Situation) -> list[str]:
    return [key for key in s.facts if s.is_ours(key) and s.spec.member(key)]


def all_is_well(s: Situation) -> Outcome | None:
    """Invariant: nothing is left that only etcdward could finish or mend."""
    for key in _ours(s):
        peer, config, is_begun = s.peer_on(key), s.current(key), not all(map(s.is_ours, s.facts))
        if not (peer and config):
            return Blocked("it does not run as a member of the cluster", _AGAIN, key)
        if not s.serving(peer):
            return Wait(
                "serving",
                f"{key} to serve",
                SETTLE_SECONDS,
                Blocked(f"not serving: {why_not_serving(s, peer)}", _AGAIN, key),
            )
        if s.unmet(key, service_files(config)) and not (is_begun or s.facts[key].foreign_service):
            return Blocked("its service files would not start it as it runs now", _AGAIN, key)
    return None


def give_up_own_login(s: Situation) -> Outcome | None:
    """Invariant: an administrator whom the user knows is left, since nobody knows the password that root was given."""
    state, host, users = s.observation.auth, s.delegate(), s.spec.auth.users if s.spec.auth else ()
    if state is None and _ours(s) and hosts_with_password(s):
        return Wait("logins", "etcd to list its users", SETTLE_SECONDS, Blocked("etcd's users cannot be read", _AGAIN))
    if not (state and host and _ours(s) and ADMIN_USER in state.users):
        return None
    roots = (user for user in users if ROOT in state.users.get(user.name, ()))
    left = [user for user in roots if user.password and user.name not in state.turned_away]
    if state.enabled and not left:
        remedy = 'Add a user with roles = ["root"] and a password to the spec, apply, and run this command again.'
        return Blocked("auth is on, and without etcdward's own login nobody could administer the cluster", remedy)
    return Do((DeleteOwnLogin(host),))


def leave_hosts(s: Situation) -> Outcome | None:
    configs = {key: config for key in _ours(s) if (config := s.current(key))}
    steps = []
    for key, config in configs.items():
        layout, plain = layout_of(config.member), plain_files(config)
        note = Entry(f"{layout.config_dir}/README", "file", 0o644, layout.root, layout.root, _note(s, key, config))
        stale = {entry.path for entry in service_files(config)} - {entry.path for entry in plain} if plain else set()
        steps.append(LeaveHost(key, (note, *plain), tuple(sorted(stale))))
    return Do(tuple(steps)) if steps else None


def _note(s: Situation, key: str, config: RunConfig) -> str:
    member, layout = config.member, layout_of(config.member)
    secure, leaves = config.flag("cert-file"), s.trust.leaves(key)
    ends = [leaf.certificate.not_after for role, leaf in leaves.items() if role != "admin"]
    own = leaf_files(member)
    signer = s.trust.authority.signer if s.trust.authority else None
    ca_key = layout.ca_key(signer.fingerprint) if signer else None
    places = {
        "Program": config.program,
        "Service": ", ".join(entry.path for entry in plain_files(config) or service_files(config)),
        "Data": ", ".join(member.data_folders),
        "Clients use": config.flag("advertise-client-urls"),
        "Members": ", ".join(f"{peer.name}={peer.peer_url}" for peer in s.peers),
        "Certificates": secure
        and ", ".join(dict.fromkeys(path for role in ("server", "peer") for path in (own[role].cert, own[role].key))),
        "They expire": ends and timestamp(min(ends)),
        "Trusted CAs": ", ".join(config.trust_files),
        "The CA's key": ca_key if ca_key in s.facts[key].files else None,
        "Old backups": layout.backup_dir,
    }
    return "\n".join(
        [
            f"This host runs the member {member.name} of the etcd cluster {s.spec.name}, with etcd {config.version}.",
            "etcdward no longer manages it. Nothing takes backups, renews certificates, or restarts etcd if it hangs.",
            "To have etcdward manage it again, run `etcdward adopt` with the members' hosts.",
            "",
            *(f"{label + ':':15}{text}" for label, text in places.items() if text),
            "",
        ]
    )


def warnings(s: Situation) -> tuple[str, ...]:
    ends = [leaf.certificate.not_after for key in _ours(s) for leaf in s.trust.leaves(key).values()]
    expiry = (
        f" The members' certificates expire at {timestamp(min(ends))}, and etcd then stops working." if ends else ""
    )
    return (
        f"From now on nothing takes backups, renews certificates, or restarts a member that hangs.{expiry}",
    ) * bool(_ours(s))
