"""An outside judge for real etcd. It learns the truth with etcdctl alone, and then does only what `status` says."""

import json
import os
import re
import shlex
from base64 import b64decode
from collections import defaultdict

from tests.support.process import Process
from tests.support.waiting import wait_until

_MOST_COMMANDS = 3
# Looks in a row that must give the same first finding. An election or a start passes within fewer.
_STEADY_LOOKS = 3
# A busy machine can make one look of either side miss a member, but not this many.
_TRIES_TO_AGREE = 5
_NOT_FOR_REPAIR = {"drift", "not-adopted", "cloned-member"}
_DECISIONS = {"restore", "recover", "rotate-ca", "--keep-cluster"}


class Judge:
    """`files` are the CA, certificate and key of a client. Without them, it has one issued, as a user would."""

    def __init__(self, cluster, files=None, repairs=False):
        self.cluster, self.files = cluster, files
        # With this, `repair` stands in for each command that `status` advises.
        self.repairs = os.environ.get("ETCDWARD_TEST_REPAIR", "1" if repairs else "0") == "1"
        if files is None:
            self.get_new_files()
        # By cluster ID, the keys whose writing it acknowledged.
        self.acknowledged, self._written = defaultdict(set), 0
        self.truth()

    def get_new_files(self):
        files = self.cluster.json("cert", "issue", "judge", "--out", f"judge-{os.urandom(4).hex()}")
        self.files = [files[kind] for kind in ("ca", "cert", "key")]

    def etcdctl(self, name, *arguments, seconds=3):
        """Started, and not waited for."""
        host = self.cluster.setting(name, "address")
        url = f"{'https' if self.files else 'http'}://{host}:{self.cluster.setting(name, 'client_port', 2379)}"
        options = [f"--endpoints={url}", f"--dial-timeout={seconds}s", f"--command-timeout={seconds}s", "-w", "json"]
        options += [f"--{kind}={path}" for kind, path in zip(("cacert", "cert", "key"), self.files, strict=False)]
        program = self.cluster.mirror.programs() / "etcdctl"
        return Process([*self.cluster.launcher, program, *options, *arguments], env={"PATH": os.environ["PATH"]})

    def _on_each(self, *arguments):
        asked = {name: self.etcdctl(name, *arguments) for name in self.cluster.members}
        answered = {name: process for name, process in asked.items() if not process.wait(None).returncode}
        return {name: f"{process.json()['header']['cluster_id']:x}" for name, process in answered.items()}

    def truth(self):
        """By member, the cluster for which it answers a new client; and the clusters that took a write."""
        serving, self._written = self._on_each("get", "/judge/"), self._written + 1
        key = f"/judge/{self._written}"
        writing = set(self._on_each("put", key, "written").values()) if serving else set()
        for cluster_id in writing:
            self.acknowledged[cluster_id].add(key)
        return serving, writing

    def forget_writes(self):
        """A restore has announced their loss."""
        self.acknowledged.clear()

    def status(self):
        process = self.cluster.spawn("status", "--json").wait((0, 4))
        status = process.json()
        assert process.returncode == (0 if status["healthy"] else 4)
        for found in status["findings"]:
            assert found["command"] is None or f"etcdward {shlex.join(found['command'])}" in found["remedy"], found
        return status

    def _disagreement(self, status, serving, writing):
        codes = [found["code"] for found in status["findings"]]
        if len(set(serving.values())) > 1 and codes[:1] != ["two-clusters"]:
            return "two clusters serve"
        own = {name for name, cluster_id in serving.items() if cluster_id == status["cluster_id"]}
        said = {member["name"] for member in status["members"] if member["state"] == "serving"}
        unsure = {member["name"] for member in status["members"] if member["state"] == "unknown"}
        if own - unsure != said and "cloned-member" not in codes:
            return f"{sorted(own)} serve"
        if status["takes_writes"] not in (None, status["cluster_id"] in writing):
            return f"{sorted(writing)} take writes"
        return "not all is well" if status["healthy"] and not (writing and own == {*self.cluster.members}) else None

    def agreed_status(self):
        __tracebackhide__ = True
        for _ in range(_TRIES_TO_AGREE):
            status = self.status()
            if not (wrong := self._disagreement(status, *self.truth())):
                print(f"status: {json.dumps(status['findings'], indent=1)}")
                return status
        raise AssertionError(f"{wrong}, and status says {status}")

    def await_first(self, code):
        """The status in which this is the first finding."""
        __tracebackhide__ = True
        seen = []

        def is_first():
            seen[:] = self.status()["findings"]
            return seen and seen[0]["code"] == code and (status := self.agreed_status())["findings"] and status

        try:
            status = wait_until(is_first, f"{code} to come first")
        except AssertionError as error:
            raise AssertionError(f"{error}; status says {json.dumps(seen, indent=1)}") from None
        assert status["findings"][0]["code"] == code
        return status

    def _settled(self):
        firsts = []

        def steady():
            findings = self.status()["findings"]
            firsts.append(findings and (findings[0]["code"], findings[0]["command"]))
            # Only time shows that a member which kept exiting has stopped doing so.
            passing = findings and firsts[-1] in (("keeps-exiting", None), ("member-down", None))
            return not findings or (not passing and firsts[-_STEADY_LOOKS:].count(firsts[-1]) == _STEADY_LOOKS)

        wait_until(steady, "status to settle", interval=1)
        return self.agreed_status()

    def follow(self, code, *by_hand):
        """`code`, if given, must come first. Each of `by_hand` acts as a person, on a finding that has no command.

        Returns the status that it began with.
        """
        __tracebackhide__ = True
        first = status = self.await_first(code) if code else self._settled()
        commands, by_hand = [], list(by_hand)
        while not status["healthy"]:
            found = status["findings"][0]
            if found["command"]:
                commands.append(found["command"])
                assert len(commands) <= _MOST_COMMANDS, f"{commands} were not enough"
                if not (self.repairs and self._repair(status)):
                    self.run(found["command"], "end in an error" in found["remedy"])
            else:
                assert by_hand, f"it asks for a person, who has nothing to do: {found}"
                if self.repairs:
                    assert "Next: " in self.cluster.run("repair", expect=(1, 3)).stderr
                by_hand.pop(0)(found)
            status = self._settled()
        self.nothing_is_lost(status["cluster_id"])
        return first

    def _repair(self, status):
        """False if the first finding is not for `repair`, which must then leave it. Its exit 0 must be true."""
        first = status["findings"][0]
        is_its_job = first["code"] not in _NOT_FOR_REPAIR and _DECISIONS.isdisjoint(first["command"])
        needs_a_person = any(
            not found["command"] and "has to wait" not in found["remedy"] for found in status["findings"]
        )
        leads_to_a_person = first["code"] == "two-clusters" or "end in an error" in first["remedy"]
        sure = is_its_job and not needs_a_person and not leads_to_a_person
        if not self.cluster.run("repair", expect=0 if sure else (0, 1, 3)).returncode:
            serving, writing = self.truth()
            # The spec has the copy's address, and the member serves at its own.
            elsewhere = {first["host"]} if first["code"] == "cloned-member" else set()
            assert writing and {*serving, *elsewhere} == {*self.cluster.members}
        if not is_its_job:
            assert first["code"] in [found["code"] for found in self.status()["findings"]]
        return is_its_job

    def run(self, command, may_fail=False):
        __tracebackhide__ = True
        spec = command.index("-f")
        assert command[spec + 1] == str(self.cluster.spec_path)
        return self.cluster.run(*command[:spec], *command[spec + 2 :], expect=(0, 1, 3) if may_fail else 0)

    def accepting(self, words):
        """A person who reads what the remedy's command with these words loses, and runs it."""

        def decide(found):
            assert re.search("lose|lost|give up", found["remedy"]), found
            self.run(shlex.split(next(c for c in re.findall(r"`etcdward ([^`]+)`", found["remedy"]) if words in c)))

        return decide

    def nothing_is_lost(self, cluster_id):
        assert self.acknowledged[cluster_id]
        for name in self.cluster.members:
            held = self.etcdctl(name, "get", "--prefix", "/judge/", seconds=30).wait().json()["kvs"]
            assert not self.acknowledged[cluster_id] - {b64decode(kv["key"]).decode() for kv in held}, name
