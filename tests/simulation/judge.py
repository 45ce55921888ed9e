"""An outside judge. It learns the truth from the simulated hosts, and then does only what `status` says."""

import json
import re
import shlex
from random import Random

from etcdward.cli.main import cli
from etcdward.core.command import typed
from etcdward.errors import FailedError
from etcdward.features import planners
from tests.simulation import tls
from tests.simulation.disturbances import DISTURBANCES
from tests.simulation.host import RECORD, SETTINGS
from tests.simulation.promises import Violation, require
from tests.simulation.rebuild_promises import RebuildWatch
from tests.simulation.scenarios import SECURE, founded
from tests.simulation.world import Killed, address_of

TRUE, WORKS, NO_LOSS = "status is true", "advice works", "advice loses no write"
_MOST_COMMANDS = 3
# Long enough for a member that is killed every 25 s to show it, and for one that is left alone to prove steady.
_SETTLE_SECONDS = 70
_DECISIONS = {"restore", "recover", "rotate-ca", "--keep-cluster"}
_ELSEWHERE = "the spec does not have it on that host"
_METHODS = {("cert", "renew"): "renew_certificates", ("cert", "rotate-ca"): "rotate_ca"}


class _Books(RebuildWatch):
    """Two clusters may serve here, and not through etcdward's doing."""

    def settled(self, etcd):
        for leader in etcd.leaders:
            self.born.setdefault(leader.data.log.cluster_id, etcd.written + 1)
            self.acknowledged(leader, 0)

    def acknowledged(self, leader, write):
        log = leader.data.log
        acked = self.acked_by.get(log.cluster_id, 0)
        require(not acked & ~log.writes, NO_LOSS, f"{leader.name} leads without its cluster's writes")
        self.acked_by[log.cluster_id], self.log = acked | write, log

    def forgive(self, cluster_id):
        self.acked_by[cluster_id] = 0

    def setting_aside(self, host, name, retiring, deleting=False):
        require(not deleting, "data is set aside, not deleted", f"the data on {host.name} was deleted")

    def can_boot(self, host):
        """Here the disturbances see to it that some cannot."""


def _is_hampered(host):
    return bool(host.closed or host.probe_fails or host.killed_after or host.port_taken)


def as_call(words):
    """The method and options that the real command line makes of these arguments."""
    depth = 2 if words[0] in ("cert", "backup", "watchdog") else 1
    command = cli.commands[words[0]] if depth == 1 else cli.commands[words[0]].commands[words[1]]
    # click keeps the help option that it builds first, so the settings must be those of a real run.
    given = command.make_context(words[depth - 1], list(words[depth:]), **cli.context_settings).params
    options = {"member" if name == "members" else name: value for name, value in given.items() if value}
    return _METHODS.get(tuple(words[:2]), words[0]), options


class Trial:
    """`blows` are pairs of a disturbance's name and a host's."""

    def __init__(self, *blows, seed=1, rules=planners.RULES, before=SECURE, repairs=False):
        self.repairs = repairs
        self.spec, self.sim, self.retired = before, founded(before).copy(seed, rules), []
        self.sim.etcd.snapshots = {}
        self.sim.watch = self.sim.etcd.watch = _Books(self.sim.watch, self.sim.etcd)
        self.blows, self.firsts, self.decisions = [], [], 0
        for name, host in blows:
            self.sim.tell(f"DISTURBANCE {name} on {host}")
            self.blows.append((DISTURBANCES[name], self.sim.host(host)))
            DISTURBANCES[name].strike(self, self.sim.host(host))
            self.wait(3)
        self._unmended = [blow for blow in self.blows if blow[0].mend]
        self.wait(_SETTLE_SECONDS)

    def wait(self, seconds):
        self.sim.shake()
        self.sim.pass_time(seconds / 2)
        self.sim.pass_time(seconds / 2)

    def attempt(self, *words):
        return self.sim.run(self.spec, *as_call(words))

    def run(self, *words):
        outcome = self.attempt(*words)
        require(not isinstance(outcome, BaseException), WORKS, f"`{typed(words)}` ended in: {outcome}")
        return outcome

    def decide(self, *words):
        """A person has read what it loses, and goes ahead."""
        self.run(*words)
        self.decisions += 1

    def kill_at(self, op, *words):
        point = self.sim.point

        def until(link, reached, phase):
            if reached == op:
                raise Killed
            point(link, reached, phase)

        self.sim.point = until
        assert isinstance(self.attempt(*words), Killed)
        del self.sim.point

    def generation_on(self, host):
        return json.loads(host.files[RECORD])["charter"]["serial"] // 1_000_000

    def _hosts(self):
        hosts = self.sim.etcd.hosts.values()
        return {member.name: next(h for h in hosts if member.address in h.addresses) for member in self.spec.members}

    def _serves(self, host):
        return bool(self.sim.etcd.leader_of(host) and self.sim.etcd.admits_admin(host))

    def _is_sound(self):
        etcd, hosts = self.sim.etcd, self._hosts().values()
        if len(etcd.leaders) != 1 or etcd.leaders[0].data.log.alarms or not all(map(self._serves, hosts)):
            return False
        pairs = [(one, other) for one in hosts for other in hosts if one is not other]
        shut_out = any(etcd.fresh_connection(*pair, port) for pair in pairs for port in ("peer", "client"))
        hidden = any(disturbance.stands(self, host) for disturbance, host in self.blows)
        return not (shut_out or hidden or any(host.data.corrupt for host in hosts))

    def agrees(self, status):
        etcd, hosts = self.sim.etcd, self.sim.etcd.hosts.values()
        codes = [finding.code for finding in status.findings]
        require(self._is_sound() or not status.healthy, TRUE, "it says healthy")
        if len({host.data.log.cluster_id for host in hosts if etcd.leader_of(host) and not host.probe_fails}) > 1:
            require(codes[0] == "two-clusters", TRUE, f"two clusters serve, and it begins with {codes[0]}")
        if "cloned-member" in codes:
            return
        # A member that is still on its former host is shown with that host's address.
        shown = {each.name: host for each in status.members for host in hosts if each.address in host.addresses}
        placed = self._hosts() | shown
        own = {name: h for name, h in placed.items() if h.data and h.data.log.cluster_id == status.cluster_id}
        for member in status.members:
            serves = member.name in own and self._serves(own[member.name])
            require(member.state == "unknown" or serves == (member.state == "serving"), TRUE, f"{member}")
        writes = any(self._serves(host) and not etcd.leader_of(host).data.log.alarms for host in own.values())
        require(status.takes_writes in (writes, None), TRUE, f"it says that takes_writes is {status.takes_writes}")

    def status(self):
        status = self.sim.run(self.spec, "status")
        require(not isinstance(status, BaseException), TRUE, f"it ended in: {status}")
        for finding in status.findings:
            self.sim.tell(
                f"  [{finding.code}] {finding.host}: {finding.message} {finding.evidence} -> {finding.remedy}"
            )
            named = finding.command is None or typed(finding.command) in finding.remedy
            require(named, WORKS, "the remedy does not name its command")
        self.agrees(status)
        return status

    def follow(self):
        commands = 0
        while not (status := self.status()).healthy:
            first = status.findings[0]
            self.firsts.append(first)
            require(len(self.firsts) < 12, WORKS, "it does not end")
            if self.repairs and self._repaired(status):
                commands = 0
            elif first.command:
                commands += 1
                require(commands <= _MOST_COMMANDS, WORKS, "three commands were not enough")
                self._run_unattended(first, status)
            else:
                commands = 0
                self._by_hand(first)
            self.wait(_SETTLE_SECONDS)
        self._no_retired_ca_is_trusted()
        return self

    def _run_unattended(self, finding, status):
        """No data that holds an acknowledged write may go out of use, unless the cluster that is left has it too."""
        stopped = [host for host in self._hosts().values() if not self._serves(host)]
        outcome = self.attempt(*finding.command)
        if isinstance(outcome, BaseException):
            # It may fail where it said so, or where only a start could bring etcd's own complaint to light.
            known = " ".join(line for each in status.findings for line in each.evidence)
            news = "etcd exited" in str(outcome) and outcome.evidence[-1] not in known
            excused = (isinstance(outcome, FailedError) and news) or "end in an error" in finding.remedy
            # Nothing shows a closed port, or a probe that fails, while no member runs there.
            unseen = [blow for blow in self._unmended if _is_hampered(blow[1]) and blow[1] in stopped]
            require(excused or unseen, WORKS, f"`{typed(finding.command)}` ended in: {outcome}")
            if unseen:
                self._mend(unseen[0])
        self._nothing_went_out_of_use()

    def _repaired(self, status):
        """Whether the first finding's advice is out of date. `repair` must end a finding that needs no person."""
        first, settings, moves = status.findings[0], self._settings(), self._yet_to_move()
        outcome = self.sim.run(self.spec, "repair")
        # A restore that was cut off has set the old data aside already.
        if "unfinished" not in [each.code for each in status.findings]:
            self._nothing_went_out_of_use()
        require(self._settings() <= settings, WORKS, "repair applied a change from the spec")
        if not isinstance(outcome, BaseException):
            staying = [host for name, host in self._hosts().items() if name not in moves]
            require(all(map(self._serves, staying)), TRUE, "repair succeeded, and a member is down")
        self.wait(_SETTLE_SECONDS)
        left = [(each.code, each.host, each.command) for each in self.status().findings]
        gone = (first.code, first.host) not in [each[:2] for each in left]
        is_a_change = first.code == "drift" or first.host in moves
        is_its_job = first.command and not is_a_change and _DECISIONS.isdisjoint(first.command)
        require(gone or not is_its_job or self._unmended, WORKS, f"repair left {first.code}, and ended in: {outcome}")
        return (first.code, first.host, first.command) not in left

    def _yet_to_move(self):
        """Moving a member to a copy of its host is a change in the spec."""
        urls = " ".join(peer.url for peer in self.sim.watch.log.members)
        return {m.name for m in self.spec.members if m.address != address_of(m.name) and f"/{m.address}:" not in urls}

    def _settings(self):
        """Those that members run, and those that they last served with."""
        hosts = self.sim.etcd.hosts.values()
        texts = [" ".join(host.server.command.argv) for host in hosts if host.server]
        texts += [text for host in hosts for path, text in host.files.items() if path in (RECORD, SETTINGS)]
        return {found for text in texts for found in re.findall(r"--(?:max-txn-ops|snapshot-count)=\d+", text)}

    def _nothing_went_out_of_use(self):
        books, hosts = self.sim.watch, self.sim.etcd.hosts.values()
        in_use = [host.data.log for host in hosts if host.data]
        for cluster_id, acked in books.acked_by.items():
            if not self.decisions or cluster_id == books.log.cluster_id:
                require(any(not acked & ~log.writes for log in in_use), NO_LOSS, f"cluster {cluster_id} lost some")

    def _by_hand(self, finding):
        """Only what no command could have done, or what gives something up and says so."""
        blows = sorted(self._unmended, key=lambda blow: blow[0].code != finding.code)
        if blows:
            self._mend(blows[0])
            return
        if _ELSEWHERE in finding.message:
            self.run(*shlex.split(re.findall("`etcdward (apply [^`]+)`", self.attempt("apply").remedy)[0]))
            return
        commands = re.findall(r"`etcdward ((?:apply|stop|recover|restore) [^`]+)`", finding.remedy)
        costs = re.search("lose|lost|give up", finding.remedy)
        require(commands and costs, WORKS, "it asks for a person, who has nothing to do or to decide")
        # Going back to a cluster that is still there loses less than a backup does.
        self.decide(*shlex.split(min(commands, key=lambda command: "restore latest" in command)))

    def _mend(self, blow):
        self._unmended.remove(blow)
        self.sim.tell(f"a person mends {blow[0].code} on {blow[1].name}")
        blow[0].mend(self, blow[1])
        self.wait(_SETTLE_SECONDS)

    def _no_retired_ca_is_trusted(self):
        for host in self._hosts().values():
            trusted = tls.public_part(host.server.peer_trust or "")
            require(not any(ca in trusted for ca in self.retired), WORKS, f"{host.name} trusts a CA that was retired")

    def story(self):
        return "\n".join(f"{seconds:8.2f} s  {text}" for seconds, _, text in self.sim.story)


def judged(*blows, **options):
    trial = Trial.__new__(Trial)
    try:
        trial.__init__(*blows, **options)
        return trial.follow()
    except Exception as error:
        raise Violation("no traceback", f"{error!r}\n{trial.story()}") from error
    except Violation as violation:
        violation.add_note(trial.story())
        raise


def pair(seed):
    """One that is about the whole cluster comes first. Two lost disks may take the only copies of a write with them."""
    rng = Random(seed)
    first = rng.choice(list(DISTURBANCES))
    costly = DISTURBANCES[first].costs_data
    second = rng.choice([name for name, d in DISTURBANCES.items() if not (d.whole or (d.costs_data and costly))])
    return (first, rng.choice("abc")), (second, rng.choice("abc"))
