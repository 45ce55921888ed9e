"""What etcd answers to an administrator, with its own refusals."""

from msgspec.structs import replace

from etcdward.errors import FailedError, PassingError
from tests.simulation.etcd import majority, make_id
from tests.simulation.host import Peer

# etcd counts a peer as connected only after this long.
_STEADY_SECONDS = 5


def _refusal(text, kind=PassingError):
    return kind("etcd turned down the request", "Run the command again.", evidence=[f"etcdserver: {text}"])


class Requests:
    def __init__(self, etcd, host):
        if host.server is None:
            raise _refusal("not running")
        self.etcd, self.host, self.leader = etcd, host, etcd.leader_of(host)
        if self.leader is None or not etcd.admits_admin(host):
            raise _refusal("request timed out")
        self.log = self.leader.data.log
        if host.data.id not in self.log.voters:
            raise _refusal("rpc not supported for learner", FailedError)
        self.strict = host.server.command.flags.get("strict-reconfig-check") != "false"

    def _commit(self, **changes):
        self.etcd.commit(self.leader, **changes)
        # At once, since a leader that has removed itself leads no more.
        self.etcd.watch.acknowledged(self.leader, 0)

    def _peer(self, member_id):
        if peer := self.log.peer(member_id):
            return peer
        raise _refusal("member not found")

    def _update(self, peer, **changes):
        self._commit(members=tuple(replace(peer, **changes) if other is peer else other for other in self.log.members))

    def _steady_voters(self):
        since = self.etcd.now - _STEADY_SECONDS
        others = self.etcd.circle(self.host)[1:] if self.host.server.loaded_at <= since else []
        return {self.host.data.id, *(o.data.id for o in others if o.server.loaded_at <= since)} & set(self.log.voters)

    def _synced(self, member_id):
        return next(
            (o for o in self.etcd.circle(self.leader) if o.data.id == member_id and self.etcd.leader_of(o)), None
        )

    def prove_write(self):
        if any(kind == "CORRUPT" for kind, _ in self.log.alarms):
            raise _refusal("corrupt cluster", FailedError)
        if self.log.alarms:
            raise _refusal("mvcc: database space exceeded", FailedError)
        self._commit()

    def add_learner(self, name, peer_url):
        if self.strict and len(self._steady_voters()) < len(self.log.voters):
            raise _refusal("unhealthy cluster")
        if any(peer.url == peer_url for peer in self.log.members):
            raise _refusal("Peer URLs already exists")
        if any(peer.learner for peer in self.log.members):
            raise _refusal("too many learner members in cluster", FailedError)
        self._commit(members=(*self.log.members, Peer(make_id(peer_url, self.log.index), peer_url, learner=True)))

    def promote_learner(self, member_id):
        peer = self._peer(member_id)
        if not peer.learner or not self._synced(member_id):
            raise _refusal("can only promote a learner member which is in sync with leader")
        self._update(peer, learner=False)

    def remove_member(self, member_id):
        peer = self._peer(member_id)
        rest = tuple(other for other in self.log.members if other is not peer)
        if self.strict and not peer.learner:
            needed, steady = majority(len(self.log.voters) - 1), self._steady_voters()
            if sum(other.started and not other.learner for other in rest) < needed:
                raise _refusal("re-configuration failed due to not enough started members")
            connected = any(other.data.id == member_id for other in self.etcd.circle(self.host))
            if connected and len(steady - {member_id}) < needed:
                raise _refusal("unhealthy cluster")
        self.etcd.watch.removing(peer)
        self._commit(members=rest, barred=self.log.barred | {member_id})

    def update_peer_url(self, member_id, peer_url):
        if any(peer.url == peer_url and peer.id != member_id for peer in self.log.members):
            raise _refusal("Peer URLs already exists")
        # Most releases promote a learner by accident here.
        self._update(self._peer(member_id), url=peer_url, learner=False)

    def move_leader(self, member_id):
        heir = self._synced(member_id)
        if self.host is not self.leader or heir is None or member_id not in self.log.voters:
            raise _refusal("not leader, or bad leader transferee")
        self.etcd.hand_over(self.leader, heir)

    def disarm_alarms(self):
        self._commit(alarms=())

    def enable_downgrade(self, line):
        target = tuple(map(int, line.split(".")))
        if self.log.downgrading:
            raise _refusal("cluster has a downgrade job in progress", FailedError)
        if self.host.server.command.version < (3, 6) or self.log.line != (target[0], target[1] + 1):
            raise _refusal("invalid downgrade target version", FailedError)
        self._commit(line=target, downgrading=True)

    def cancel_downgrade(self):
        self._commit(downgrading=False)
