"""Findings about a member's host: its disk, its ports, its files and its service."""

from collections.abc import Iterator

from etcdward.core.cluster import identity
from etcdward.core.cluster.condition import disk_is_full
from etcdward.core.cluster.situation import Situation
from etcdward.core.describe import finding
from etcdward.core.observation import Facts
from etcdward.core.remedies import APPLY, advised
from etcdward.core.reports import Finding
from etcdward.core.service.host import bundle_name
from etcdward.core.service.service import service_files
from etcdward.features.auth.steps import token_key_of
from etcdward.features.install.preflight import MIB
from etcdward.features.members.safety import is_copy
from etcdward.features.tls.plan import unused_files
from etcdward.features.watchdog import plan as watchdog
from etcdward.protocol.site import LEAST_FREE_BYTES
from etcdward.spec.layout import layout_of, leaf_files


def findings(s: Situation) -> Iterator[Finding]:
    yield from unfit_disks(s)
    if copied := identity.original_is_gone(s):
        yield finding(copied, "cloned-member")
    for key, facts in s.facts.items():
        name = s.hosts[key].member.name
        if key == name and is_copy(s, key):
            remedy = "To move the member there, run `{}`. Otherwise put its first address back in the spec."
            message = "its host in the spec is a copy of the host that it runs on"
            yield advised("cloned-member", message, ("apply", "--replace", name), name, (), remedy)
        if s.peer_on(key) is None or key in s.replaced:
            continue
        yield from _ports(name, facts)
        yield from (Finding(each.message, each.remedy, name, (), "obstacle") for each in facts.obstacles)
        if key not in s.old_services:
            yield from _foreign_service(s, key, facts)
            yield from watchdog.findings(s, key)
            if damage := tuple(_damage(s, key, facts)):
                message = "files that etcdward keeps on its host are missing, damaged or out of date"
                yield advised("damaged-files", message, APPLY, name, damage, "Run `{}`, which writes them again.")


def unfit_disks(s: Situation) -> Iterator[Finding]:
    return (found for key, facts in s.facts.items() if s.peer_on(key) for found in _disk(s, key, facts))


def _disk(s: Situation, key: str, facts: Facts) -> Iterator[Finding]:
    member, volume = s.hosts[key].member, facts.volume_in_use or facts.data_volume
    if facts.unmounted:
        message = f"{facts.unmounted}, the volume for its data, is not mounted"
        yield Finding(message, "Mount it on the host.", member.name, (), "disk-unusable")
    elif volume.read_only:
        message = f"{volume.mount}, the volume that holds its data, is read-only"
        remedy = "Look for disk errors with `dmesg` on the host, then mount it for writing again."
        yield Finding(message, remedy, member.name, (), "disk-unusable")
    elif disk_is_full(s, key):
        evidence = (f"{volume.mount} has {volume.free // MIB} MiB free, and etcd needs {LEAST_FREE_BYTES // MIB} MiB",)
        message = "the volume that holds its data is full, and etcd exits when it cannot write"
        wanted = filter(None, (facts.data_volume, facts.wal_volume))
        if all(each.mount != volume.mount and each.free >= LEAST_FREE_BYTES for each in wanted):
            yield advised("disk-full", message, APPLY, member.name, evidence, "Run `{}`, which moves the data.")
            return
        of_log = facts.data.wal_dir and volume.mount != facts.data_volume.mount
        setting, folder = ("wal_dir", facts.data.wal_dir) if of_log else ("data_dir", f"{facts.data.path}/member")
        remedy = (
            f"On the host, enlarge {volume.mount} or delete other files from it; leave {folder} alone. "
            f"Or set the member's `{setting}` in the spec to a folder on another volume, and apply."
        )
        yield Finding(message, remedy, member.name, evidence, "disk-full")


def _ports(name: str, facts: Facts) -> Iterator[Finding]:
    if facts.process is None and facts.taken_ports:
        evidence = tuple(taken.describe() for taken in facts.taken_ports)
        remedy = "On the host, stop and disable what holds them. Or give the member other ports in the spec, and apply."
        yield Finding("something else holds its ports", remedy, name, evidence, "port-taken")


def _foreign_service(s: Situation, key: str, facts: Facts) -> Iterator[Finding]:
    name, service = s.hosts[key].member.name, facts.foreign_service
    if facts.process and not facts.process.supervisor and (refusal := identity.cannot_take_back(s, key)):
        yield finding(refusal, "foreign-service")
    elif service:
        message = "another tool has put its service back, and that would run the member at the next start"
        if service.label:
            message = f"another tool's service runs this member: {service.label}"
        evidence = tuple(f"{path} is not etcdward's" for path in service.paths)
        remedy = "Run `{}`, which takes the member back. Then keep the other tool from managing etcd on this host."
        yield advised("foreign-service", message, APPLY, name, evidence, remedy)


def _damage(s: Situation, key: str, facts: Facts) -> Iterator[str]:
    """What would keep the member from starting again, and copies that the cluster counts on this host to have."""
    layout, config = layout_of(s.hosts[key].member), s.current(key)
    unused = unused_files(s, s.hosts[key].member, facts) if key in s.desired else ()
    yield from (f"{path}: {problem}" for path, problem in facts.damaged.items() if path not in unused)
    if not s.holds_own_data(key):
        return
    missing = [path for path in (layout.record,) if path not in facts.files]
    if s.trust.authority and s.spec.tls.mode == "auto" and not s.spec.tls.ca_key:
        paths = {
            other: layout_of(s.hosts[other].member).ca_key(s.trust.authority.signer.fingerprint) for other in s.facts
        }
        # Where no host has it, it may rightly be kept by another operator.
        if paths[key] not in facts.files and any(path in s.facts[other].files for other, path in paths.items()):
            missing.append(paths[key])
    yield from (f"{path}: it is missing" for path in missing if path not in facts.damaged)
    if config is None:
        return
    own = [role for role, file in leaf_files(config.member).items() if file.cert == layout.leaf(role)]
    if layout.token_key in (config.flag("auth-token") or "") and not token_key_of(facts, config.member):
        yield f"{layout.token_key}: it does not hold the key that signs login tokens"
    for role in (role for role in own if config.flag("cert-file") and role not in facts.leaves):
        yield f"{layout.leaf(role)}: it does not hold a certificate with its key"
    for role in (role for role in own if role in facts.leaves and s.trust.is_outdated(role, facts.leaves[role])):
        yield f"{layout.leaf(role)}: the other members do not trust its CA; has the host been rolled back?"
    for path in config.trust_files:
        if not path.endswith(bundle_name(facts.bundles.get(path, ()))):
            yield f"{path}: it does not hold the CAs that it was written with"
    if not s.installed(key, config):
        yield f"{config.program}: it is missing or altered"
    if facts.foreign_service:
        return
    for entry in service_files(config):
        # Stopping a static pod takes its manifest away.
        found = facts.files.get(entry.path)
        if (found or s.running(key)) and not (found and (found.text or "").strip()):
            yield f"{entry.path}: it is missing or empty"
    if s.running(key) and config.member.supervisor not in facts.enabled:
        yield "its service is disabled, so it would not start at boot"
