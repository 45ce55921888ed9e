"""The CA's key, wherever it is kept, and the steps that need it."""

import threading
from pathlib import Path

from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.service import host
from etcdward.core.x509 import pki
from etcdward.errors import RefusedError
from etcdward.features.tls.steps import CreateAuthority, IssueCertificates
from etcdward.protocol.certificates import Certificate
from etcdward.protocol.site import Entry
from etcdward.spec.layout import layout_of
from etcdward.spec.secrets import read_secret, write_private


class Keyring:
    def __init__(self, agents: Agents) -> None:
        self._agents, self._secret = agents, agents.spec.tls.ca_key
        self._keys: dict[str, pki.Key] = {}
        self._outside: str | None = None
        self._lock = threading.Lock()

    def _outside_text(self) -> str:
        """What tls.ca_key holds. A file that is not there yet is one that we are to make."""
        secret = self._secret
        if self._outside is None and secret:
            missing = secret.kind == "file" and not Path(secret.value).exists()
            self._outside = (
                "" if missing else read_secret(secret, "tls.ca_key", str(Path(self._agents.spec.path).parent))
            )
        return self._outside or ""

    def _keep_outside(self, key: pki.Key, need: str) -> None:
        if not self._secret or self._secret.kind != "file":
            remedy = "Have it print that key in PEM form, after any it prints now; or use a file, which etcdward fills."
            raise RefusedError(f"tls.ca_key does not hold {need}", remedy)
        self._outside = f"{self._outside_text()}\n{pki.key_text(key)}".lstrip()
        write_private(Path(self._secret.value).resolve(), self._outside)

    def find(self, s: Situation, ca: Certificate, elsewhere: str | None = None) -> pki.Key | None:
        """`elsewhere` is where another tool keeps it on the hosts. Call this before hosts act in parallel."""
        saved = s.request.rebuild.ca_key if s.request.rebuild else None
        key = self._keys.get(ca.fingerprint) or pki.key_of(ca, f"{self._outside_text()}\n{saved or ''}")
        for name, facts in s.facts.items():
            path = layout_of(s.hosts[name].member).ca_key(ca.fingerprint)
            if key is None and path in facts.files:
                key = pki.key_of(ca, self._agents.on(name).read_secret(path) or "")
        for name in s.facts:
            if key is None and elsewhere:
                key = pki.key_of(ca, self._agents.on(name).read_secret(elsewhere) or "")
        if key:
            self._keys[ca.fingerprint] = key
        return key

    def get(self, s: Situation, ca: Certificate) -> pki.Key:
        key = self.find(s, ca)
        if key is None:
            where = "tls.ca_key does not hold" if self._secret else "no host that can be reached has"
            member = s.spec.members[0]
            path = layout_of(member).ca_key(ca.fingerprint)
            back = "" if self._secret else f", or to keep it on the hosts again, copy it to {path} on {member.name}"
            remedy = f"Point tls.ca_key at it{back}. If it is lost, make a new CA: etcdward cert rotate-ca"
            raise RefusedError(f"{where} the key of the cluster's CA", remedy)
        return key

    def key_entry(self, s: Situation, name: str, ca: Certificate) -> Entry:
        return host.ca_key_file(s.hosts[name].member, ca, pki.key_text(self.get(s, ca)))

    def secure_outside(self, s: Situation, ca: Certificate) -> None:
        with self._lock:
            if pki.key_of(ca, self._outside_text()) is None:
                self._keep_outside(self.get(s, ca), "the key of the cluster's CA, so the hosts keep theirs")

    def _fresh_key(self, old: Certificate | None) -> pki.Key:
        if not self._secret:
            return pki.new_key()
        # Keys are only ever added, so the last is the newest: one that a killed run added, or the user's choice.
        keys, current = pki.read_keys(self._outside_text()), old and pki.key_of(old, self._outside_text())
        # But a file that lacks the current key is from before it, and its keys may have been retired for a reason.
        outdated = old is not None and current is None and self._secret.kind == "file"
        if keys and not outdated and not (current and current.public_key() == keys[-1].public_key()):
            return keys[-1]
        key = pki.new_key()
        self._keep_outside(key, "a new private key for the CA")
        return key

    def create(self, s: Situation, step: CreateAuthority) -> list[Entry]:
        """The key, and then the record that names it."""
        now, old = s.hosts_time, step.replaces.signer if step.replaces else None
        old_key = self.find(s, old) if old else None
        key = self._fresh_key(old)
        signer = pki.create_ca(s.spec.name, key, now)
        self._keys[signer.fingerprint] = key
        bridge = pki.cross_sign(signer, key, old, old_key, now) if old and old_key and old.not_after > now else None
        authority = replace(step.succeeded_by(signer), bridge=bridge)
        cluster = replace(step.record.cluster, authority=authority, serial=step.record.cluster.serial + 1, written=now)
        record = host.record_file(s.hosts[step.host].member, replace(step.record, cluster=cluster))
        return [record] if self._secret else [self.key_entry(s, step.host, signer), record]

    def issue(self, s: Situation, step: IssueCertificates) -> list[Entry]:
        key, member = self.get(s, step.authority.signer), s.hosts[step.host].member
        return [
            host.leaf_file(
                member,
                order.role,
                "".join(
                    pki.issue(order.common_name, order.sans, step.authority, key, s.hosts_time, s.spec.tls.seconds)
                ),
            )
            for order in step.orders
        ]
