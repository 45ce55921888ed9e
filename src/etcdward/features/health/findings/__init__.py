"""What needs attention, causes first, each with a way on that has been tried against the planner and the gate."""

from collections.abc import Iterator

from etcdward.core.cluster.condition import sound_voters
from etcdward.core.cluster.observed import quorum_of
from etcdward.core.cluster.situation import Situation
from etcdward.core.remedies import waiting
from etcdward.core.reports import Finding
from etcdward.features.backup import plan as backups
from etcdward.features.health.findings import certificates, cluster, hosts, members
from etcdward.features.health.findings.vetting import vetted
from etcdward.features.health.reports import CODES


def findings(s: Situation) -> list[Finding]:
    ranked = sorted(_all(s), key=lambda found: CODES.index(found.code))
    return vetted(s, [waiting(each) if _explained(s, each, ranked[:at]) else each for at, each in enumerate(ranked)])


def _explained(s: Situation, found: Finding, earlier: list[Finding]) -> bool:
    """Nobody is sent to look for a cause when one has been found."""
    if found.command:
        return False
    if found.code == "no-quorum":
        return bool(earlier) and len(sound_voters(s)) >= quorum_of(len(s.voters))
    unknown_cause = found.code in ("certificate-mismatch", "keeps-exiting", "member-down")
    return unknown_cause and any(cause.host == found.host for cause in earlier)


def _all(s: Situation) -> Iterator[Finding]:
    yield from cluster.two_clusters(s)
    if foremost := cluster.overriding(s):
        yield foremost
        yield from hosts.unfit_disks(s)
        return
    yield from cluster.findings(s)
    yield from certificates.findings(s)
    yield from hosts.findings(s)
    yield from members.findings(s)
    yield from () if s.old_services else backups.findings(s)
