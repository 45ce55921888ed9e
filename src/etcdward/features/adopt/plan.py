"""Taking over a running cluster: one member at a time, as it is, and back to its old service if it fails."""

from collections.abc import Iterator

from msgspec.structs import replace

from etcdward.core.cluster.condition import why_not_serving
from etcdward.core.cluster.identity import unreachable_host
from etcdward.core.cluster.records import wanted_cluster_record, wanted_record
from etcdward.core.cluster.situation import Situation
from etcdward.core.observation import OLD_SERVICE_BUNDLE, Facts
from etcdward.core.outcomes import LOADING_FACTOR, SETTLE_SECONDS, Blocked, Do, Outcome, Wait
from etcdward.core.record import Authority, Peer, RunConfig
from etcdward.features.adopt.describing import address_faults, client_listeners
from etcdward.features.adopt.steps import FinishTakeover, GiveBack, ImportAuthority, NoteOldService, TakeOver
from etcdward.features.backup.plan import snapshot_once
from etcdward.features.install.preflight import Fault, refusal_of
from etcdward.features.members import starting
from etcdward.features.members.membership import hand_over
from etcdward.features.members.rollout import next_in_turn
from etcdward.spec.layout import layout_of

_LATER = "Take the cluster over as `etcdward adopt` described it; then make this change, and apply again."


def cluster_found(s: Situation) -> Blocked | None:
    """A spec that was written to adopt a cluster never founds an empty one in its place."""
    if s.spec.adopt is None or s.cluster is not None:
        return None
    evidence = tuple(
        f"{m.name}: etcd is {'' if f.process else 'not '}running on {f.data.path}, "
        + (f"which holds cluster {f.data.cluster_id}" if f.data.cluster_id else "which holds no data")
        for m, f in s.present
    )
    remedy = "Start it with its present service, or run `etcdward adopt` again. For a new cluster, delete [adopt]."
    return Blocked(f"no host runs cluster {s.spec.adopt.cluster_id}, which the spec adopts", remedy, None, evidence)


def _label(s: Situation, key: str) -> str:
    return s.old_services[key].label or "its old service"


def finish(s: Situation) -> Outcome | None:
    """Once it is on record as having served under our service."""
    steps = tuple(FinishTakeover(key) for key in s.old_services if s.good(key))
    return Do(steps) if steps else None


def give_back(s: Situation) -> Outcome | None:
    """Whoever stopped it, and whenever: a member that has yet to serve under our service returns to the old one."""
    for key, old_service in s.old_services.items():
        facts, peer = s.facts[key], s.peer_on(key)
        ours = facts.process is not None and facts.process.supervisor is not None
        if not old_service.noted or not s.holds_own_data(key) or peer is None:
            continue
        undone = _undone(s, key)
        if facts.process is None and undone:
            remedy = "Its files are back in place. See its log on the host, start it there, and apply again."
            return Blocked(f"{_label(s, key)} does not start etcd again", remedy, key, kind="failed")
        if facts.process is None:
            return Do((GiveBack(key, _label(s, key), "etcd exited" if s.last_launch(key) else "etcd is not running"),))
        if s.last_launch(key) and not ours and not undone:
            return Do((GiveBack(key, _label(s, key), "the takeover broke off"),))
        if ours and s.serving(peer) and s.running(key) is None:
            return Do((GiveBack(key, _label(s, key), "something on the host overrides our settings"),))
    return None


def _undone(s: Situation, key: str) -> GiveBack | None:
    """The last thing that this run did to the member, if that was to give it back."""
    last = next(
        (step for step in reversed(s.history) if isinstance(step, GiveBack | TakeOver) and step.host == key), None
    )
    return last if isinstance(last, GiveBack) else None


def as_it_is(s: Situation) -> Blocked | None:
    """Clients and the members still to move must notice nothing but a restart."""
    faults = [(member.name, *fault) for member, facts in s.present for fault in _faults(s, member.name, facts)]
    return refusal_of(faults)


def _faults(s: Situation, key: str, facts: Facts) -> Iterator[Fault]:
    peer, old_service, desired = s.peer_on(key), s.old_services.get(key), s.desired[key]
    if old_service is None:
        if not s.record(key) and facts.data.state != "absent" and facts.data.cluster_id == s.cluster_id:
            yield f"no etcd is running on {facts.data.path}", "Start it with its present service, and apply again."
        return
    yield from ((obstacle.message, obstacle.remedy) for obstacle in old_service.obstacles)
    if peer is None or not s.holds_own_data(key) or key in s.request.replace:
        note = layout_of(desired.member).takeover_note
        remedy = (
            f"To rebuild it, stop and remove its old service, delete {note} "
            f"if that is there, move {facts.data.path}/member away, and run `etcdward apply --replace {key}`."
        )
        yield "it cannot be taken over with its own data, and its service is not ours to replace", remedy
        return
    peer_url = desired.member.url(s.trust.peer_scheme, desired.member.peer_port)
    if s.witness and peer_url not in peer.peer_url.lower().split(","):
        yield f"its peer URL is {peer.peer_url}, and the spec would make it {peer_url}", _LATER
    layout = layout_of(desired.member)
    if not s.record(key) and any(path.startswith(layout.pki_dir) for path in facts.files):
        remedy = f'Set config_dir to a folder that does not exist yet, such as "/etc/etcdward/{s.spec.name}-new".'
        yield f"{layout.pki_dir} is in use already", remedy
    if facts.process and facts.process.settings:
        yield from address_faults(dict(facts.process.settings), peer_url)
        yield from _client_faults(s, facts, desired)
        yield from _version_faults(s, facts)


def _client_faults(s: Situation, facts: Facts, desired: RunConfig) -> Iterator[Fault]:
    assert facts.process
    member, secured = desired.member, s.spec.tls.mode != "off"
    served = {("https" if secured else "http", member.client_port), ("http", member.plaintext_port)}
    used = client_listeners(dict(facts.process.settings or ()))
    if closed := [url for url in used if (url.scheme, url.port) not in served]:
        yield f"its clients use {closed[0]}, which the spec would close", _LATER
    elif secured and not (facts.process.flag("cert-file") or facts.process.flag("peer-cert-file")):
        yield "it runs without TLS, and the spec would turn TLS on", _LATER


def _version_faults(s: Situation, facts: Facts) -> Iterator[Fault]:
    """The old service can come back only while the cluster stays on its line."""
    lines = [health.version.line for key in s.facts if (health := s.health(key))]
    if facts.health and s.spec.version.line != max(lines):
        yield f"it runs etcd {facts.health.version}, and the spec asks for {s.spec.version}", _LATER
    elif facts.health and s.spec.version < facts.health.version and not s.request.allow_downgrade:
        remedy = "If your spec is out of date, update it. To go back, add --allow-downgrade."
        yield f"it runs etcd {facts.health.version}, and the spec asks for {s.spec.version}", remedy


def note_old_services(s: Situation) -> Outcome | None:
    """On every host before any has a record, so that a record without a note always means a member of ours."""
    steps = tuple(
        NoteOldService(key, _label(s, key)) for key, old_service in s.old_services.items() if not old_service.noted
    )
    if steps and (unreachable := unreachable_host(s)):
        return replace(unreachable, after_repairs=False)
    # The first record must list every member, and only a quorum can tell who they are.
    if (steps or not any(map(s.record, s.facts))) and not s.witness:
        evidence = tuple(f"{peer.name}: {why_not_serving(s, peer)}" for peer in s.peers)
        remedy = "Only a cluster that works can be taken over. Repair it with its present tool first."
        refusal = Blocked("no member is in touch with a quorum", remedy, None, evidence)
        return Wait("leader", "a leader", SETTLE_SECONDS, refusal)
    return Do(steps) if steps else None


def import_authority(s: Situation) -> Outcome | None:
    if s.spec.tls.mode != "auto" or s.trust.authority:
        return None
    trusted = {ca for key in s.old_services for ca in s.facts[key].bundles.get(OLD_SERVICE_BUNDLE, ())}
    if len(trusted) != 1:
        remedy = 'Use tls.mode = "external" with the present certificates, as `etcdward adopt` would write it.'
        return Blocked(f"the members trust {len(trusted)} CAs, and etcdward can adopt only one", remedy)
    key_path = s.spec.adopt.ca_key if s.spec.adopt else None
    if not (key_path or s.spec.tls.ca_key):
        remedy = 'Give it as tls.ca_key, or keep tls.mode = "external" until after the takeover.'
        return Blocked("the spec does not say where the key of the cluster's CA is", remedy)
    key, signer = min(s.old_services), trusted.pop()
    record = wanted_record(s, key, wanted_cluster_record(s, authority=Authority(signer), adopted_ca=signer.fingerprint))
    return Do((ImportAuthority(key, record, signer, key_path),))


def await_members(s: Situation) -> Outcome | None:
    waiting = [peer for peer in s.peers if peer.name in s.facts and not s.leaving(peer) and not s.serving(peer)]
    for peer in waiting:
        if peer.name in s.old_services and (process := s.facts[peer.name].process) and process.supervisor:
            return _await_or_give_back(s, peer)
    if waiting:
        return starting.await_serving(s, waiting)
    for key in s.old_services:
        if s.done(TakeOver, key) and (undone := _undone(s, key)):
            reason = f"it did not serve under etcdward ({undone.cause}), so {undone.old_service} runs it again"
            remedy = "Correct the spec, or the host, and apply again. The members after it were not touched."
            return Blocked(reason, remedy, key, kind="failed", quote_log=True)
    return None if s.witness and s.leader else starting.await_members(s)


def _await_or_give_back(s: Situation, peer: Peer) -> Wait:
    key, why = peer.name, why_not_serving(s, peer)
    loading = s.facts[key].silence == "loading"
    seconds = s.request.timeout * (LOADING_FACTOR if loading else 1)
    back = GiveBack(key, _label(s, key), f"it did not serve within {seconds:g} s ({why})")
    return Wait("loading" if loading else "serving", f"{key} to serve ({why})", seconds, Do((back,)), key)


def snapshot_first(s: Situation) -> Outcome | None:
    return snapshot_once(s, "takeover")


def take_next(s: Situation) -> Outcome:
    peer = next_in_turn(s, [peer for key in s.old_services if (peer := s.peer_on(key))])
    return hand_over(s, peer) or Do((TakeOver(peer.name, s.desired[peer.name], _label(s, peer.name)),))
