"""Making a CA, moving its key and replacing certificates."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.runner import Runner
from etcdward.core.service import host
from etcdward.core.step import Step
from etcdward.core.x509 import pki
from etcdward.errors import RefusedError
from etcdward.features.tls.keyring import Keyring
from etcdward.features.tls.own_certificates import OwnFiles
from etcdward.features.tls.steps import (
    CopyAuthorityKey,
    CreateAuthority,
    InstallCertificates,
    IssueCertificates,
    RevokeCertificates,
    WithdrawAuthorityKey,
)
from etcdward.spec.layout import layout_of


def prepare(step: Step, s: Situation, runner: Runner) -> None:
    if isinstance(step, CopyAuthorityKey | WithdrawAuthorityKey | IssueCertificates | RevokeCertificates):
        runner.shared(Keyring).get(s, step.authority.signer)


def take(step: Step, s: Situation, runner: Runner) -> None:
    key, member = step.host, s.hosts[step.host].member
    agent, keyring = runner.agents.on(key), runner.shared(Keyring)
    match step:
        case CreateAuthority():
            agent.write_files(keyring.create(s, step))
        case RevokeCertificates(authority=authority):
            _spare_the_members(s, step.serials)
            ca, serials = authority.signer, (*authority.revoked, *step.serials)
            listed = pki.revocation_list(serials, ca, keyring.get(s, ca), s.hosts_time)
            agent.write_files([host.record_file(member, step.recorded(listed, s.observation.now))])
        case CopyAuthorityKey():
            agent.write_files([keyring.key_entry(s, key, step.authority.signer)])
        case WithdrawAuthorityKey():
            keyring.secure_outside(s, step.authority.signer)
            agent.remove_files([layout_of(member).ca_key(step.authority.signer.fingerprint)])
        case IssueCertificates() | InstallCertificates():
            if isinstance(step, IssueCertificates):
                leaves = keyring.issue(s, step)
            else:
                leaves = [host.leaf_file(member, role, runner.shared(OwnFiles).texts[key, role]) for role in step.roles]
            if step.prove:
                agent.replace_certificates(leaves, host.bundle(member, s.trust.wanted["client"]).path)
            else:
                agent.write_files(leaves)
        case _:
            raise NotImplementedError(step)


def _spare_the_members(s: Situation, serials: tuple[str, ...]) -> None:
    """The restarts would cut that member off while they take the others down."""
    for key in s.facts:
        if any(pki.serial_of(leaf.certificate.pem) in serials for leaf in s.trust.leaves(key).values()):
            remedy = "If a host's keys have leaked, replace the CA with `etcdward cert rotate-ca`."
            raise RefusedError("that certificate is the member's own, and cannot be revoked", remedy, host=key)
