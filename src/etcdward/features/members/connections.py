"""What the hosts' new connections to each other show, laid at the door of the member that is at fault."""

from collections import Counter
from typing import NamedTuple

from etcdward.core.cluster.observed import Observed
from etcdward.core.cluster.situation import Situation
from etcdward.features.install.preflight import dialled_ports, dialling_leaf, dialling_path, unlisted_sources
from etcdward.protocol.facts import Connection
from etcdward.spec.layout import leaf_files


class Failed(NamedTuple):
    source: str
    target: str
    tried: Connection

    def describe(self) -> str:
        who = "a new client" if self.source == self.target else self.source
        what = {
            "server-certificate": f"{who} does not accept the certificate of {self.target} at {self.tried.url}",
            "turned-away": f"{self.target} turns {who} away at {self.tried.url}",
        }
        return f"{what.get(self.tried.failure or '', f'{who} cannot reach {self.tried.url}')}: {self.tried.problem}"


class Fault(NamedTuple):
    code: str
    host: str
    message: str
    evidence: tuple[str, ...]


def failures(s: Observed) -> list[Failed]:
    """Between members that answer their own hosts. One that does not has a finding of its own."""
    hosts = {peer.id: key for peer in s.peers if (key := s.host_of(peer)) and s.health(key) and key not in s.replaced}
    return [
        Failed(key, hosts[tried.member_id], tried)
        for key in hosts.values()
        for tried in s.facts[key].connections
        if tried.failure and tried.member_id in hosts and _counts(s, key, hosts[tried.member_id], tried)
    ]


def _counts(s: Observed, source: str, target: str, tried: Connection) -> bool:
    if tried.port == "peer" or source == target:
        return True
    # Each host checks its own member's certificate, so between hosts only the way there is in question.
    member, peer = s.hosts[target].member, s.peer_on(target)
    open_to_hosts = member.client_port in dialled_ports(member) and target not in s.old_services
    return tried.failure == "unreachable" and open_to_hosts and peer is not None and s.serving(peer)


def refuses_clients(s: Observed, key: str) -> bool:
    return any(failed.source == failed.target == key for failed in failures(s))


def faults(s: Situation) -> list[Fault]:
    found = []
    for port, ports in (("peer", "peer ports"), ("client", "client ports")):
        closed = [f for f in failures(s) if (f.tried.failure, f.tried.port) == ("unreachable", port)]
        for key, own in _by_culprit(closed).items():
            inward = all(failed.target == key for failed in own)
            message = f"it runs, but other members cannot reach its {port} port"
            message = message if inward else f"it is cut off from other members' {ports}"
            found.append(Fault(f"{port}-unreachable", key, message, tuple(failed.describe() for failed in own)))
    for key, own in _by_culprit([f for f in failures(s) if f.tried.failure != "unreachable"]).items():
        message = "new connections to or from it fail in the TLS handshake"
        turned_away = any((f.source, f.tried.failure, f.tried.port) == (key, "turned-away", "peer") for f in own)
        if turned_away and (missing := unlisted_sources(s.facts[key], dialling_leaf(s.trust.leaves(key)))):
            path = dialling_path(leaf_files(s.trust.reader(key)).values())
            message = f"it connects to its peers from {', '.join(missing)}, which its certificate {path} does not name"
        found.append(Fault("certificate-mismatch", key, message, tuple(failed.describe() for failed in own)))
    return found


def _by_culprit(left: list[Failed]) -> dict[str, list[Failed]]:
    """A member that is at one end of most failures is the likely cause of them, whichever end that is."""
    grouped = {}
    while left:
        involved = Counter(key for failed in left for key in {failed.source, failed.target})
        suspected = Counter(f.source if f.tried.failure == "turned-away" else f.target for f in left)
        key = max(sorted(involved), key=lambda key: (involved[key], suspected[key]))
        grouped[key] = [failed for failed in left if key in (failed.source, failed.target)]
        left = [failed for failed in left if failed not in grouped[key]]
    return grouped


def remedy(s: Observed, fault: Fault) -> str:
    """What a person has to do."""
    if fault.code != "certificate-mismatch":
        port = fault.code.partition("-")[0]
        number = getattr(s.hosts[fault.host].member, f"{port}_port")
        need = " Clients, and the scheduled defragmentation, need it." if port == "client" else ""
        return f"Open port {number} between the members' hosts, in their firewalls and the network's.{need}"
    if fault.host in s.old_services or s.spec.tls.on_hosts:
        return "Issue its certificate again as you did before etcdward; etcd reads it without a restart."
    if s.spec.tls.mode == "auto":
        return f"Compare the hosts' clocks with `etcdward doctor`, and see `etcdward logs {fault.host}`."
    return "Have the certificate issued again, put it where the spec's [tls] table says, and run `etcdward apply`."
