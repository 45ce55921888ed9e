"""What the steps of a restore or a recovery are expected to do to the hosts."""

from msgspec.structs import replace

from etcdward.model.layout import layout_of
from etcdward.model.observation import Facts
from etcdward.model.rebuild import ActivateData, AdoptAuthority, FenceMembers, RebuildStep, StageData
from etcdward.planning.observed import Observed
from etcdward.protocol.facts import Data, FileFact, Staged


def predict(s: Observed, step: RebuildStep, hosts: dict[str, Facts]) -> dict[str, Facts]:
    """The facts of each host that the step changes."""
    key, facts, member = step.host, hosts[step.host], s.hosts[step.host].member
    match step:
        case AdoptAuthority() if step.record.cluster.authority:
            layout = layout_of(member)
            path = layout.ca_key(step.record.cluster.authority.signer.fingerprint)
            files = {**facts.files, path: FileFact("file", 0o600, layout.root, layout.root)}
            return {key: replace(facts, record=step.record, files=files)}
        case StageData():
            return {key: replace(facts, staged=Staged(step.procedure.token, f"restored-{key}", "restored"))}
        case FenceMembers():
            return {
                name: replace(
                    hosts[name],
                    process=None,
                    health=None,
                    replaced=None,
                    exits=None,
                    data=Data("absent", s.hosts[name].member.data_dir),
                )
                for name in step.hosts
            }
        case ActivateData() if facts.staged:
            data = Data("present", member.data_dir, facts.staged.member_id, facts.staged.cluster_id)
            return {key: replace(facts, staged=None, data=data)}
    return {}
