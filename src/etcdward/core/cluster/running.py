"""What a member's process is running, as a configuration that could be started again."""

from functools import lru_cache

from msgspec.structs import replace

from etcdward.core.cluster.observed import Observed
from etcdward.core.observation import Facts, lasting
from etcdward.core.record import RunConfig
from etcdward.core.service.flags import reads_files_of
from etcdward.core.service.service import hot_files
from etcdward.protocol.facts import Process
from etcdward.protocol.version import Version

# These act once, or must never be saved.
_PASSING = ("--initial-cluster=", "--initial-cluster-token", "--initial-cluster-state=new", "--wal-dir")


# A plan asks this of the same few processes in every round.
@lru_cache(maxsize=256)
def _process_runs(process: Process, config: RunConfig) -> bool:
    """etcd reads --initial-* only when it has no data, so those make no difference to a running member."""
    member = config.member
    return (
        process.supervisor == member.supervisor
        and (member.folder is not None or process.user == member.user)
        and process.environment_mark == config.environment_mark
        and process.argv[:1] == (config.program,)
        and lasting(process.argv[1:]) == lasting(config.args)
    )


def runs(facts: Facts, config: RunConfig) -> bool:
    if facts.process is None or not _process_runs(facts.process, config) or facts.data.wal_dir != config.member.wal_dir:
        return False
    return all(entry.path in facts.files and facts.files[entry.path].text == entry.text for entry in hot_files(config))


def running_config(s: Observed, key: str) -> RunConfig | None:
    """None if no process runs, or if it is not one that etcdward's service files could have started."""
    facts, record = s.facts[key], s.record(key)
    process = facts.process
    if process is None:
        return None
    last = s.last_launch(key)
    for known in (s.good(key), record and record.good, last and last.config, record and record.previous):
        if known and runs(facts, known):
            return known
    version = Version.parse(process.argv[0].rpartition("/etcd-v")[2].partition("-linux-")[0])
    if version is None or process.supervisor is None or any("force-new-cluster" in arg for arg in process.argv):
        return None
    member = replace(
        s.hosts[key].member, supervisor=process.supervisor, data_dir=facts.data.path, wal_dir=facts.data.wal_dir
    )
    if record and record.good and not reads_files_of(process, member):
        member = replace(member, certificate_files=record.good.member.certificate_files)
    args = tuple(arg for arg in process.argv[1:] if not arg.startswith(_PASSING))
    config = RunConfig(member, version, facts.machine.arch, args, facts.machine.platform)
    return config if runs(facts, config) else None
