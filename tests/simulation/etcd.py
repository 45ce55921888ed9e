"""etcd on the simulated hosts: starting, peer links, elections, replication, and a client that never stops writing."""

import hashlib
from functools import lru_cache

from msgspec.structs import replace

from tests.simulation import tls
from tests.simulation.host import PKI, Data, Log, Peer

ELECTION_SECONDS = 1.3
# Values that parse and then fail: the first ends etcd at its start, the second leaves it running with no peers.
FATAL_FLAG = ("log-outputs", "/proc/nope/etcd.log")
ISOLATING_FLAG = ("cipher-suites", "TLS_RSA_WITH_RC4_128_SHA")
# With this, it starts well and panics some time later.
LATE_FLAG, LATE_SECONDS = ("experimental-compaction-sleep-interval", "-10ms"), 20
NEVER = float("inf")


def majority(count):
    return count // 2 + 1


@lru_cache(maxsize=256)
def split_url(url):
    scheme, _, authority = url.partition("://")
    return scheme, authority.rpartition(":")[0]


def make_id(*parts):
    return hashlib.sha1(repr(parts).encode()).hexdigest()[:16]


class Etcd:
    """Call `settle` after any change to a host. `watch` is told whatever the promises are about."""

    # Its users and roles, once a run has changed any.
    logins = None

    def __init__(self, hosts, now, rng, watch):
        self.hosts, self.now, self.rng, self.watch = hosts, now, rng, watch
        self.leaders, self.quorum, self.pids, self.written = [], False, 100, 0
        self.election_at, self.next_event = None, now
        # Logs that were saved, by name.
        self.snapshots = {}
        # What the destination has of the CA, as a restore would find it.
        self.saved_ca = {}

    def pass_time(self, seconds):
        end = self.now + seconds
        while self.next_event <= end:
            self.now = max(self.now, self.next_event)
            self.settle()
        self.now = end
        for leader in self.leaders:
            log = leader.data.log
            if not log.alarms:
                self.written += 1
                self.commit(leader, everywhere=False, writes=log.writes | 1 << self.written)
                self.watch.acknowledged(leader, 1 << self.written)

    def settle(self):
        for host in self.hosts.values():
            self._supervise(host)
        self._connect()
        while self._lead():
            self._connect()
        events = [self.election_at]
        for host in self.hosts.values():
            events += (host.boot_at, host.start_at)
            if server := host.server:
                events.append(server.synced_at if server.loaded else server.loaded_at)
                events.append(self._death_of(host)[0])
        self.next_event = min((at for at in events if at is not None and at > self.now), default=NEVER)
        self.watch.settled(self)

    def launch(self, host):
        self.pids += 1
        host.launch(self.now, self.pids, self.rng.choice((0, 0, 0, 0.3, 0.3, 2.5)))

    def _death_of(self, host):
        """When the running process will end, and its last words."""
        server = host.server
        if server.command.flags.get(LATE_FLAG[0]) == LATE_FLAG[1] or server.command.version in host.dying_versions:
            return server.loaded_at + LATE_SECONDS, "non-positive interval for NewTicker"
        return server.loaded_at + (host.killed_after or NEVER), ""

    def _supervise(self, host):
        if host.boot_at is not None and host.boot_at <= self.now:
            host.boot(self.now)
        if host.start_at is not None and host.start_at <= self.now:
            self.launch(host)
        if host.server and (death := self._death_of(host))[0] <= self.now:
            host.exit(self.now, death[1])
            if death[1] and self.watch.actor:
                self.watch.actor.surprised = True
        server = host.server
        if server and not server.loaded and server.loaded_at <= self.now:
            if fatal := self._load(host, server.command):
                host.exit(self.now, fatal)
            else:
                server.loaded, host.failures = True, 0
                line, snapshots = server.command.version[:2], server.command.flags.get("snapshot-count") == "1"
                host.data.oldest_writer = line if snapshots else min(line, host.data.oldest_writer or line)

    def _load(self, host, command):
        """Why etcd exits, if it does."""
        flags = command.flags
        if flags.get(FATAL_FLAG[0]) == FATAL_FLAG[1] or command.version in host.broken_versions:
            return "fatal error at start"
        if split_url(flags["listen-peer-urls"])[1] not in host.addresses:
            return "bind: cannot assign requested address"
        if host.free < 64_000_000 or host.read_only:
            return "read-only file system" if host.read_only else "no space left on device"
        if host.port_taken or flags["listen-peer-urls"].endswith(f":{host.taken_peer_port}"):
            return "bind: address already in use"
        if host.data is None:
            return self._bootstrap(host, command)
        if host.data.damaged:
            return "walpb: crc mismatch"
        if host.data.log.line and command.version[:2] < host.data.log.line:
            return "invalid downgrade; server version is lower than determined cluster version"
        if host.data.oldest_writer and command.version[1] - host.data.oldest_writer[1] > 1:
            return "unmarshal should never fail"
        return "the v2 store holds keys" if host.v2_keys and command.version >= (3, 6) else None

    def _bootstrap(self, host, command):
        flags = command.flags
        urls = dict(pair.split("=") for pair in flags.get("initial-cluster", "").split(",") if pair)
        own = flags["initial-advertise-peer-urls"]
        if urls.get(flags["name"]) != own:
            return "--initial-cluster does not hold this member's peer URL"
        answers = [o.data.log for o in self._up() for url in urls.values() if self._dials(host, o, url)]
        if flags["initial-cluster-state"] == "new":
            token = flags["initial-cluster-token"]
            members = tuple(Peer(make_id(url, token), url, name) for name, url in urls.items())
            log = Log(make_id(*sorted(peer.id for peer in members)), members)
            if any(peer.started and peer.id == make_id(own, token) for seen in answers for peer in seen.members):
                return "member has already been bootstrapped"
        else:
            if not answers:
                return "cannot fetch cluster info from peer urls"
            if sorted(peer.url for peer in answers[0].members) != sorted(urls.values()):
                return "error validating peerURLs: member count is unequal"
            if answers[0].line and command.version[:2] < answers[0].line:
                return "incompatible with current running cluster"
            log = Log(answers[0].cluster_id, answers[0].members)
        host.data = Data(next(peer.id for peer in log.members if peer.url == own), log)
        self.watch.started_empty(host, founding=flags["initial-cluster-state"] == "new")
        return None

    def _up(self):
        return [host for host in self.hosts.values() if host.server and host.server.loaded and not host.server.frozen]

    def _dials(self, source, target, url):
        ours, theirs = source.server.command.flags, target.server.command.flags
        if source.partitioned or target.partitioned or url != theirs["listen-peer-urls"]:
            return False
        scheme, address = split_url(url)
        if address not in target.addresses or "peer" in (*source.closed, *target.closed):
            return False
        if ISOLATING_FLAG[0] in ours or ISOLATING_FLAG[0] in theirs:
            return False
        return scheme == "http" or (
            tls.accepts(
                source.server.peer_trust, target.files.get(theirs["peer-cert-file"]), self.now + source.skew, address
            )
            and self.opens_peer_port(source, target, source.source)
        )

    def opens_peer_port(self, source, target, address=None):
        leaf = source.files.get(source.server.command.flags.get("peer-cert-file"))
        allowed = target.server.command.flags.get("peer-cert-allowed-cn")
        return tls.accepts(target.server.peer_trust, leaf, self.now + target.skew, address, allowed)

    def admits_admin(self, host):
        flags, trust = host.server.command.flags, host.server.client_trust
        # Under another tool's service, the agent lets itself in with the certificates that it finds.
        leaves = (flags.get("cert-file"), *(() if host.old and host.old.in_place else [f"{PKI}/admin.pem"]))
        return not trust or all(tls.accepts(trust, host.files.get(leaf), self.now + host.skew) for leaf in leaves)

    def fresh_connection(self, source, target, port):
        """How a new connection between two running members fails, in the agent's words, or None."""
        theirs, ours = target.server.command.flags, source.server.command.flags
        if source.partitioned or target.partitioned or port in target.closed or port in set(source.closed) & {"peer"}:
            return "unreachable"
        if port == "client":
            return None
        scheme, address = split_url(theirs["listen-peer-urls"])
        if scheme == "http":
            return None
        if not tls.accepts(
            source.server.peer_trust, target.files.get(theirs["peer-cert-file"]), self.now + source.skew, address
        ):
            return "server-certificate"
        return (
            None if "peer-cert-file" in ours and self.opens_peer_port(source, target, source.source) else "turned-away"
        )

    def _calls(self, source, target):
        peer = source.data.log.peer(target.data.id)
        return peer is not None and self._dials(source, target, peer.url)

    def _connect(self):
        """Either side's dial is enough: raft reads over a stream that it opens, and can send by plain requests."""
        up = self._up()
        for host in up:
            host.server.peers = ()
        removed = []
        for at, one in enumerate(up):
            for other in up[:at]:
                same = one.data.log.cluster_id == other.data.log.cluster_id
                if not (same and (self._calls(one, other) or self._calls(other, one))):
                    continue
                barred = [a for a, b in ((one, other), (other, one)) if a.data.id in b.data.log.barred]
                removed += barred
                if not barred:
                    one.server.peers += (other.name,)
                    other.server.peers += (one.name,)
        for host in removed:
            host.exit(self.now, "the member has been permanently removed from the cluster", failed=False)
        panicking = [host for host in up if host.server and self._is_ahead_of(host)]
        for host in panicking:
            host.exit(self.now, "tocommit(9) is out of range")
        if removed or panicking:
            self._connect()

    def _is_ahead_of(self, host):
        """Its leader counts on entries that it has lost."""
        peers = [self.hosts[name] for name in host.server.peers]
        return any(o.server and o.server.leader == o.name and o.data.log.term == host.data.forgot_in for o in peers)

    def circle(self, host):
        return [host, *(self.hosts[name] for name in host.server.peers)]

    def _backed(self, host, supporters):
        voters = host.data.log.voters
        return host.data.id in voters and sum(o.data.id in voters for o in supporters) >= majority(len(voters))

    def _lead(self):
        """True if a leader changed the membership or the version, so that all must be looked at again."""
        up = self._up()
        able = [host for host in up if self._backed(host, self.circle(host))]
        self.quorum = bool(able)
        self.leaders = [host for host in able if host.server.leader == host.name]
        led = {other.name for leader in self.leaders for other in self.circle(leader)}
        free = [host for host in up if host.name not in led]
        for host in free:
            host.server.leader = None
        self._elect([host for host in able if host in free], free)
        return any([self._replicate(leader) for leader in self.leaders])  # noqa: C419

    def _elect(self, candidates, free):
        def position(host):
            return host.data.log.term, host.data.log.index

        electable = [
            host
            for host in candidates
            if self._backed(host, [o for o in self.circle(host) if o in free and position(o) <= position(host)])
        ]
        if not electable:
            self.election_at = None
        elif self.election_at is None:
            self.election_at = self.now + ELECTION_SECONDS
        elif self.election_at <= self.now:
            self.election_at = None
            self.crown(self.rng.choice(electable))

    def crown(self, host):
        for other in self.circle(host):
            if other.server.leader is None:
                other.server.synced_at = self.now
            other.server.leader = host.name
        self.leaders = [leader for leader in self.leaders if leader.server and leader.server.leader == leader.name]
        self.leaders += [] if host in self.leaders else [host]
        self.commit(host, term=max(other.data.log.term for other in self.circle(host)) + 1)

    def _replicate(self, leader):
        log, circle = leader.data.log, self.circle(leader)
        members, changed = log.members, False
        for host in circle:
            server, peer = host.server, log.peer(host.data.id)
            if server.leader != leader.name:
                server.leader, server.synced_at = leader.name, self.now + self.rng.choice((0, 0, 0.2, 1.5))
            if peer and server.synced_at <= self.now:
                changed |= host.data.log.members != log.members
                host.data.log = log
                if not peer.started:
                    published = replace(peer, started=True, name=server.command.flags["name"])
                    members = tuple(published if other is peer else other for other in members)
        line, downgrading = log.line, log.downgrading
        # The cluster's version moves only when every member has said which it runs.
        if len(circle) == len(members):
            lines = [host.server.command.version[:2] for host in circle]
            downgrading = downgrading and max(lines) > line
            line = line if downgrading else max(line or (0, 0), min(lines))
        if (members, line, downgrading) == (log.members, log.line, log.downgrading):
            return changed
        self.commit(leader, members=members, line=line, downgrading=downgrading)
        return True

    def commit(self, leader, everywhere=True, **changes):
        """A client's write is acknowledged when a bare majority has it; the rest are an entry behind."""
        old = leader.data.log
        new, voters = replace(old, index=old.index + 1, **changes), old.voters
        needed = majority(len(voters))
        for host in self.circle(leader):
            if needed and host.data.id in voters:
                host.data.log, needed = new, needed - 1
            elif host.server.synced_at <= self.now:
                host.data.log = new if everywhere else old

    def leader_of(self, host):
        """None unless the member could answer a linearizable read."""
        server = host.server
        if server and server.loaded and not server.frozen and server.leader and server.synced_at <= self.now:
            return self.hosts[server.leader]
        return None

    def shut_down(self, host):
        """On SIGTERM a leader hands over first."""
        if host in self.leaders:
            heirs = [o for o in self.circle(host)[1:] if self.leader_of(o) and o.data.id in host.data.log.voters]
            if heirs:
                self.hand_over(host, heirs[0])
        host.stop()

    def hand_over(self, leader, heir):
        heir.data.log = leader.data.log
        if self._backed(heir, self.circle(heir)):
            leader.server.leader = heir.name
            self.crown(heir)
