"""Finding every member of a running cluster, from any of its hosts."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from msgspec.structs import replace

from etcdward.core.hosts.remote import remote
from etcdward.core.hosts.world import Link, World
from etcdward.errors import EtcdwardError, RefusedError, UsageError
from etcdward.features.adopt.describing import urls
from etcdward.protocol.adopt import Survey
from etcdward.protocol.facts import LiveMember
from etcdward.protocol.operations import Operations
from etcdward.protocol.version import Version
from etcdward.spec.file.values import is_loopback
from etcdward.spec.model import LOCAL, Member, Ssh
from etcdward.spec.version_table import LINES

# A login through a slow bastion, and then probes of several etcds that time out.
_SECONDS = 45.0


class Discovery(ExitStack):
    """`missing` are the members that were not found running, each with the reason."""

    def __init__(self, world: World, ssh: Ssh) -> None:
        super().__init__()
        self._world, self._ssh = world, ssh
        self._links: dict[str, Link] = {}
        self.missing: list[tuple[LiveMember, str]] = []

    def on(self, host: str) -> Operations:
        if host not in self._links:
            self._links[host] = self._world.connect(Member(host, host, host), self._ssh)
            self.callback(self._links[host].close)
        return remote(host, partial(self._links[host].call, patience=lambda: _SECONDS))

    def _survey(self, host: str) -> list[Survey]:
        return [replace(survey, ssh=host) for survey in self.on(host).survey()]

    def _survey_or_reason(self, host: str) -> list[Survey] | str:
        try:
            return self._survey(host)
        except EtcdwardError as error:
            return f"{host}: {error.message}"

    def members(self, hosts: Sequence[str], port: int | None) -> list[Survey]:
        named = list(dict.fromkeys(LOCAL if is_loopback(host) else host for host in hosts))
        surveys = [survey for found in self._world.each(self._survey, named) for survey in found]
        witness = _witness(named, surveys, port)
        assert witness.health
        roster, cluster_id = witness.health.members or (), witness.health.cluster_id
        found = _by_id(surveys, cluster_id)
        # The others are tried with the login that was given for the first.
        login = named[0].rpartition("@")[0] + "@" if "@" in named[0] else ""
        absent = {live: login + url.host for live in roster if live.id not in found for url in urls(live.peer_url)[:1]}
        dialled = [host for host in dict.fromkeys(absent.values()) if host not in named and not is_loopback(host)]
        answers = dict(zip(dialled, self._world.each(self._survey_or_reason, dialled), strict=True))
        found = (
            _by_id([s for answer in answers.values() if isinstance(answer, list) for s in answer], cluster_id) | found
        )
        for live in (live for live in roster if live.id not in found):
            answer = answers.get(absent.get(live, ""))
            self.missing.append((live, answer if isinstance(answer, str) else "it is not running, or does not answer"))
        return sorted((found[live.id] for live in roster if live.id in found), key=lambda s: s.settings["name"])


def _by_id(surveys: Sequence[Survey], cluster_id: str | None) -> dict[str, Survey]:
    return {s.health.member_id: s for s in reversed(surveys) if s.health and s.health.cluster_id == cluster_id}


def _sketch(survey: Survey) -> str:
    cluster = f"cluster {survey.health.cluster_id}" if survey.health and survey.health.cluster_id else "no answer"
    line = f"{survey.ssh}: etcd (pid {survey.pid}) at {survey.settings['listen-client-urls']}: {cluster}"
    return "; ".join([line, *survey.ignored])


def _witness(hosts: Sequence[str], surveys: Sequence[Survey], port: int | None) -> Survey:
    """A member of the one cluster that is meant."""
    meant = [
        s for s in surveys if port is None or any(url.port == port for url in urls(s.settings["listen-client-urls"]))
    ]
    host = hosts[0] if len(hosts) == 1 else None
    if not meant:
        where = "" if port is None else f" on client port {port}"
        remedy = "Start it with its present service, or name another host. For a new cluster: etcdward init ADDRESS..."
        raise RefusedError(f"no etcd is running{where}", remedy, host=host, evidence=[*map(_sketch, surveys)])
    for survey in meant:
        refuse_unless_supported(survey)
    answering = [s for s in meant if s.health and s.health.members]
    if len({s.health.cluster_id for s in answering if s.health}) > 1:
        remedy = "Name the hosts of one, or choose it by its client port with --port."
        raise UsageError("these hosts run more than one cluster", remedy, evidence=[*map(_sketch, meant)])
    if not answering:
        remedy = "Check its log, and that a client certificate and key lie in the folder of its own certificate."
        raise RefusedError("etcd does not say who its members are", remedy, host=host, evidence=[*map(_sketch, meant)])
    return max(answering, key=lambda s: s.health is not None and s.health.quorate)


def refuse_unless_supported(survey: Survey) -> None:
    version, oldest = Version.parse((survey.version or "").partition("-")[0]), min(LINES)
    if version is None or version.line in LINES:
        return
    if version.line > oldest:
        raise RefusedError(f"etcd {version} is newer than this etcdward knows", "Upgrade etcdward.", host=survey.ssh)
    lines = [f"3.{minor}" for minor in range(version.minor + 1 if version.major == 3 else 0, oldest[1] + 1)]
    remedy = (
        f"Save a snapshot, then upgrade it with its present tool to the last patch of {', then '.join(lines)}: one "
        "line at a time, and one member at a time. Then adopt again."
    )
    raise RefusedError(
        "etcd {} is older than {}.{}, the oldest that etcdward runs".format(version, *oldest), remedy, host=survey.ssh
    )
