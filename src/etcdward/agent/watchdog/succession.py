"""Telling a replaced cluster that it was replaced, and being told.

The notice goes to the old member's peer port, which is known to be open and lets in only the cluster's own peers. It
is a raft message that asks for nothing, from a member that does not exist. etcd takes it only if it names etcd's own
cluster ID, and counts it in its metrics under the sender's ID, where that host's watchdog finds it.

So no member acts on silence, or on what it finds at an address: only on word from its successor.
"""

from __future__ import annotations

import contextlib
import os
import re
import threading
import time

from etcdward.agent.etcd import data, probes
from etcdward.agent.os import files, http
from etcdward.agent.os.http import Identity
from etcdward.protocol.protobuf import varint
from etcdward.protocol.site import Site
from etcdward.protocol.stored import RecordedCluster, RecordWithCluster, generation_of

# The upper half of the sender's ID. The lower half is the generation of the cluster that sends it.
_SENDER = 0xE7CD0BAD
_NOTICE = re.compile(rf'\netcd_network_peer_received_bytes_total\{{From="{_SENDER:x}([0-9a-f]{{8}})"\}}')
# With a connection's time limit and the other watchdog's next look, this stays well under 15 s.
_EVERY_SECONDS = 4.0


def _recorded_cluster(site: Site) -> RecordedCluster | None:
    record = files.load(site.record, RecordWithCluster)
    return record.cluster if record and record.cluster.cluster_id else None


def _generation(cluster: RecordedCluster) -> int:
    return generation_of(cluster.serial, cluster.adopted_at)


def noticed(metrics: str) -> int:
    """The latest generation that has said it replaces this cluster, or 0."""
    return max((int(generation, 16) for generation in _NOTICE.findall(metrics)), default=0)


def overrules(site: Site, generation: int) -> bool:
    """False on doubt, and if the operator has chosen this cluster since."""
    cluster, home = _recorded_cluster(site), data.location(site)
    own = data.identity(home).cluster_id if data.wal_files(home) else None
    if cluster is None or own is None:
        return False
    return generation > _generation(cluster) if own == cluster.cluster_id else generation >= _generation(cluster)


class Notifier:
    """Never waits: an address that is gone for good answers nothing."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._due = 0.0
        self._calls: dict[str, threading.Thread] = {}

    def tick(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _EVERY_SECONDS - 1
        cluster = None if os.path.lexists(self._site.replaced) else _recorded_cluster(self._site)
        self._calls = {url: call for url, call in self._calls.items() if call.is_alive()}
        for url in {url for old in (cluster.replaced if cluster else ()) for url in old.peer_urls} - set(self._calls):
            self._calls[url] = threading.Thread(target=self._call, args=(url, cluster), daemon=True)
            self._calls[url].start()

    def _call(self, url: str, cluster: RecordedCluster) -> None:
        own = self._site.leaf_files(self._site.certificate_files)
        leaf = own.get("peer-client", own["peer"])
        identity = (leaf.cert, leaf.key) if os.path.exists(leaf.cert) else None
        with contextlib.suppress(OSError, UnicodeError):
            found = probes.members_at(url, identity)
            if found.cluster_id and any(old.cluster_id == found.cluster_id for old in cluster.replaced):
                # It may have gained members that the record never knew.
                for each in dict.fromkeys([url, *(member.peer_url.split(",")[0] for member in found.members)]):
                    with contextlib.suppress(OSError):
                        notify(each, identity, found.cluster_id, _generation(cluster))


def notify(url: str, identity: Identity, cluster_id: str, generation: int) -> None:
    """Field 3 is the sender. With no type and no recipient, raft drops it."""
    message = b"\x18" + varint(_SENDER << 32 | generation)
    headers = f"X-Etcd-Cluster-ID: {cluster_id}\r\nX-Server-Version: 3.4.0\r\nX-Min-Cluster-Version: 3.0.0\r\n"
    http.request(url, "/raft", identity, message, headers=headers, until=http.END_OF_HEADERS)
