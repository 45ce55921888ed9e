"""The product's promises, judged from the simulated hosts alone and never from what the planner believes."""

from tests.simulation.etcd import majority, split_url
from tests.simulation.host import SETTINGS, read_settings

# A cluster in an election is healthy. One that has had no leader for this long is not, even if it is about to have one.
_OUTAGE_SECONDS = 5


class Violation(BaseException):
    """Not an Exception, so that nothing in the product can catch it."""

    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


def require(condition, promise, detail):
    if not condition:
        raise Violation(promise, detail)


class Watch:
    def __init__(self):
        # The newest log that a leader has had, and the writes that the client was told are safe.
        self.log, self.acked = None, 0
        self.joined, self.names = frozenset(), {}
        self.led_at = 0.0
        self.had_quorum = self.had_leader = self.create_asked = self.ending = False
        # The operator whose operation is under way or was the last.
        self.actor = None

    def _answerable(self):
        """A fault that struck after the run began its last look is one that it cannot know of."""
        return self.actor is not None and not self.actor.surprised and not self.ending

    def acknowledged(self, leader, write):
        self.log = leader.data.log
        require(not self.acked & ~self.log.writes, "no write is lost", f"{leader.name} leads without them all")
        self.acked |= write

    def settled(self, etcd):
        require(len(etcd.leaders) <= 1, "no write is lost", "two members lead at once")
        for leader in etcd.leaders:
            self.acknowledged(leader, 0)
            self.joined |= {peer.id for peer in self.log.members if peer.started}
            lines = [host.server.command.version[1] for host in etcd.circle(leader)]
            require(max(lines) - min(lines) <= 1, "no write is lost", "members are more than one line apart")
        if etcd.leaders or self.had_leader:
            self.led_at = etcd.now
        healthy = self.had_quorum and etcd.now - self.led_at < _OUTAGE_SECONDS
        if healthy and not etcd.quorum and self._answerable():
            require(self.actor.asked("allow_downtime"), "quorum is kept", "the cluster lost its quorum")
        self.had_quorum, self.had_leader = etcd.quorum, bool(etcd.leaders)

    def started_empty(self, host, founding):
        promise = "empty is never taken for new"
        require(host.data.id not in self.joined, promise, f"{host.name} had joined, and started without its data")
        require(self.create_asked or not founding, promise, f"{host.name} founded a cluster without --create")
        ours = self.log is None or self.log.cluster_id == host.data.log.cluster_id
        require(ours, promise, f"{host.name} founded a second cluster")

    def _corrupt_voters(self):
        return {of for kind, of in self.log.alarms if kind == "CORRUPT" and of in self.log.voters} if self.log else ()

    def stopping(self, etcd, host, restarting):
        just_exited = host.exits and etcd.now - host.exits[-1] < _OUTAGE_SECONDS
        not_back = host.server is None or host.server.loaded_at >= self.led_at
        if restarting and not etcd.leaders and just_exited and not_back:
            # The cluster stopped while its own exit kept it away, and a restart with other settings is the cure.
            self.had_quorum = False
        if not (self._answerable() and etcd.leader_of(host) and host.data.id in self.log.voters):
            return
        if self.actor.asked("allow_downtime"):
            return
        sound = self._corrupt_voters() and not host.data.corrupt
        require(not sound, "corruption is contained", f"{host.name} was stopped while a corrupt member votes")
        up = {other.data.id for other in etcd.hosts.values() if etcd.leader_of(other)}
        alone = not restarting or up >= set(self.log.voters) or self.actor.asked("without")
        require(alone, "one voter down at a time", f"{host.name} was restarted while another voter was down")

    def touching_the_service(self, host):
        foreign = host.old and host.old.in_place and host.data and self.log.peer(host.data.id)
        require(not foreign, "another tool's service is only taken over", f"that of {host.name} was treated as ours")

    def launched(self, host):
        """Undoing a failed upgrade needs no leave; going back because a spec says so does."""
        before = self.actor.versions_found.get(host.name)
        older = host.server and before and host.data and self.actor.spec.version == host.server.command.version < before
        older = older and before not in host.dying_versions
        require(not older or self.actor.asked("allow_downgrade"), "losses are named", f"{host.name} was downgraded")

    def removing(self, peer):
        named = {*self.actor.asked("remove"), *self.actor.asked("replace")}
        name = peer.name or self.names.get(split_url(peer.url)[1])
        require(named & {name, peer.id}, "losses are named", f"{name} was removed unasked")

    def setting_aside(self, host, name, retiring, deleting=False):
        promise, data = "data is set aside, not deleted", host.data
        require(not deleting or self.actor.asked("delete_data"), promise, f"the data on {host.name} was deleted")
        if data and not self.ending:
            live = self.log and self.log.peer(data.id)
            require(not live, promise, f"{host.name} lost the data of a member that is still in the cluster")
            asked = retiring or name in self.actor.asked("replace")
            require(asked, "losses are named", f"the data on {host.name} was set aside unasked")

    def acting(self, operator, host, locked):
        require(locked, "one operator at a time", f"{operator.name} changed {host.name} without its lock")
        require(not operator.overtaken, "one operator at a time", f"{operator.name} went on after another had acted")
        self.actor = operator

    def can_boot(self, host):
        if host.data and self.log and self.log.peer(host.data.id) and host.ledger == host.data.id and not self.ending:
            missing = host.missing_for_start() or (not host.enabled and "an enabled service")
            require(not missing, "etcd does not need etcdward", f"{host.name} would not boot: it lacks {missing}")
        if SETTINGS in host.files:
            flags = read_settings(host.files[SETTINGS]).flags
            saved = "initial-cluster" in flags or flags.get("initial-cluster-state") != "existing"
            require(not saved, "empty is never taken for new", f"{host.name} has saved the flags of a first start")

    def beyond_repair(self, etcd):
        """Faults have destroyed the data of so many voters that only a restore would help."""
        holders = {host.data.id for host in etcd.hosts.values() if host.data and (host.powered or host.boot_at)}
        return self.log is not None and len(holders & set(self.log.voters)) < majority(len(self.log.voters))

    def matches(self, etcd, spec, promise="success is true", excused=()):
        require(etcd.leaders, promise, "there is no leader")
        log = etcd.leaders[0].data.log
        names = sorted(peer.name + " (learner)" * peer.learner for peer in log.members if peer.name not in excused)
        require(names == sorted(member.name for member in spec.members), promise, f"the members are {names}")
        require(not log.alarms, promise, "an alarm stands")
        require(log.line in (None, spec.version.line), promise, f"the cluster's version is {log.line}")
        scheme = "http" if spec.tls.mode == "off" else "https"
        for member in spec.members:
            host = next((host for host in etcd.hosts.values() if member.address in host.addresses), None)
            require(host, promise, f"no host has the address of {member.name}")
            require(etcd.leader_of(host) and etcd.admits_admin(host), promise, f"{member.name} does not serve")
            require(host.old is None, promise, f"{member.name} has not been taken over")
            command, url = host.server.command, f"{scheme}://{member.address}"
            wanted = {**dict(member.flags), "name": member.name, "advertise-client-urls": f"{url}:2379"}
            runs = command.version == spec.version and wanted.items() <= command.flags.items()
            require(runs and not host.data.corrupt, promise, f"{member.name} does not run as the spec says")
            known_at = log.peer(host.data.id).url
            require(known_at == f"{url}:{member.peer_port}", promise, f"{member.name} has another peer URL")

    def none_left_down(self, etcd, found_serving, unseen):
        for host in (etcd.hosts[name] for name in found_serving):
            is_member = host.data and self.log.peer(host.data.id) and host.powered and host.name not in unseen
            serves = etcd.leader_of(host) and etcd.admits_admin(host)
            require(serves or not is_member, "success is true", f"{host.name} was left not serving")

    def survives_a_power_cut(self, etcd, spec):
        self.actor, acked = None, self.acked
        for host in etcd.hosts.values():
            if host.powered:
                host.power_off(etcd.now + 1)
        etcd.settle()
        etcd.pass_time(30)
        self.matches(etcd, spec, "etcd does not need etcdward")
        for host in etcd.circle(etcd.leaders[0]):
            require(not acked & ~host.data.log.writes, "no write is lost", f"{host.name} lacks some")
