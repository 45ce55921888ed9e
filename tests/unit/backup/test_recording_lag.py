"""When `status` says that the recording of changes has fallen behind."""

from types import SimpleNamespace as Seen

import pytest

from etcdward.features.backup import recording
from etcdward.protocol.backup import BackupState, JobFailure, Recording

NOW = 10_000
REFUSED = JobFailure(NOW, "connection refused", "Mend the destination.")


@pytest.mark.parametrize(
    ("up_for", "known", "said"),
    [
        (5000, Recording(recorded=NOW, copied=NOW - 119), None),
        (5000, Recording(recorded=NOW - 600, copied=NOW), "recorded for 10"),
        (5000, Recording(recorded=NOW, copied=NOW - 600), "copied to the destination for 10"),
        # Every host has just booted, and has forgotten how far it had come.
        (20, Recording(recorded=NOW), None),
        (20, Recording(), None),
        (600, Recording(recorded=NOW), "copied to the destination for 10"),
        # Restarting the members does not hide a destination that has been dead for longer.
        (20, Recording(recorded=NOW, copied=NOW - 600, copy_problem=REFUSED), "copied to the destination for 10"),
    ],
)
def test_lag_counts_from_the_last_progress_or_from_when_the_members_came_up(up_for, known, said):
    facts = Seen(recording=known, process=True, process_started=NOW - up_for)
    spec = Seen(backup=Seen(continuous=True, to="s3:bucket"))
    observed = Seen(spec=spec, facts={"a": facts}, witness=facts, replaced={}, cluster=None, hosts_time=NOW)
    found = [finding.message for finding in recording.findings(observed, {"a": BackupState(since=1)})]
    assert [said in message for message in found] == [True] if said else not found
