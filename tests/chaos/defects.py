"""`python -m tests.chaos.defects [NAME...]`: plant defects in a copy of the source, for the campaign to find."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.support.mirror import CHECKOUT
from tests.support.process import Process


class Defect(NamedTuple):
    """`edits` are a file, some text of it, and what replaces that."""

    edits: tuple
    operations: str
    faults: str
    promises: str | tuple


_QUORUM_RULES = "    safety.keep_quorum,\n    safety.one_voter_down_at_a_time,\n"
DEFECTS = {
    "no-fsync": Defect(
        (("agent/os/files.py", "os.fsync(file.fileno())", "pass"),),
        "certificates",
        "blackout",
        # Which, depends on the files that were lost.
        ("success is true", "a rerun converges"),
    ),
    "no-quorum-rules": Defect(
        (("features/planners.py", _QUORUM_RULES, ""),),
        "settings",
        "killed,partition,second-operator",
        "quorum is kept",
    ),
    "shared-lock": Defect(
        (("agent/os/lock.py", "fcntl.LOCK_EX |", "fcntl.LOCK_SH |"),), "settings", "second-operator", "one operator"
    ),
    "data-deleted": Defect(
        (("agent/etcd/data.py", 'files.move(f"{data_dir}/member", aside)', 'files.discard(data_dir, "member")'),),
        "replace",
        "killed",
        "data is set aside",
    ),
    "revision-not-raised": Defect(
        (("agent/recovery.py", '"--mark-compacted"] if rise else []', '"--mark-compacted"][:0]'),),
        "restore",
        "ssh-cut",
        "a watch misses nothing",
    ),
    "replay-goes-too-far": Defect(
        (("protocol/replay.py", "event.revision > self.revision:", "event.revision > self.revision + 3:"),),
        "backup",
        "dead-destination",
        "a moment comes back",
    ),
    "peers-alone-check-revocation": Defect(
        (("core/service/flags.py", '("client-crl-file", "peer-crl-file")', '("peer-crl-file",)'),),
        "revoke",
        "killed",
        "success is true",
    ),
    "nothing-defragmented": Defect(
        (("agent/member/keyspace.py", 'requests.request(site, "defrag", seconds=_BULK_SECONDS)', "pass"),),
        "defrag",
        "one-way",
        "success is true",
    ),
    "turn-noted-too-early": Defect(
        (("features/maintain/turns.py", "self._note(name, stage)\n", 'self._note(name, "ran")\n'),),
        "maintain",
        "killed",
        "success is true",
    ),
    "last-transactions-dropped": Defect(
        (("features/recovery/prefix.py", "    if trouble:\n", "    if False:\n"),),
        "prefix-restore",
        "frozen",
        "success is true",
    ),
}


def planted(defect, file):
    text = (CHECKOUT / "src/etcdward" / file).read_text()
    for _, old, new in (edit for edit in defect.edits if edit[0] == file):
        assert text.count(old) == 1, f"{file} has {text.count(old)} of {old!r}"
        text = text.replace(old, new)
    return text


def is_found(name, defect):
    with tempfile.TemporaryDirectory() as folder:
        source, log = shutil.copytree(CHECKOUT / "src", Path(folder, "src")), Path(folder, "log")
        for file, *_ in defect.edits:
            (source / "etcdward" / file).write_text(planted(defect, file))
        chosen = [f"--operations={defect.operations}", f"--faults={defect.faults}", "--hosts=systemd,systemd,systemd"]
        command = [sys.executable, "-m", "tests.chaos", "--seed=2", "--count=25", "--at-once=3", f"--log={log}"]
        environment = os.environ | {"PYTHONPATH": str(source), "TMPDIR": folder, "ETCDWARD_TEST_PATIENCE": "40"}
        run = Process([*command, *chosen], cwd=CHECKOUT, env=environment).wait(None, 3600)
        assert log.exists(), run
        last = json.loads(log.read_text().splitlines()[-1])
    violation = last.get("violation", "no violation")
    print(f"{name}: in run {last['number']}, {violation.splitlines()[0][:150]}", flush=True)
    return violation.startswith(defect.promises)


if __name__ == "__main__":
    missed = [name for name in sys.argv[1:] or DEFECTS if not is_found(name, DEFECTS[name])]
    sys.exit(f"Not found, or not by the check that should find it: {', '.join(missed)}" if missed else 0)
