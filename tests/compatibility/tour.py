"""The public surface that shows only in use: one member's life, from `init` to `destroy`."""

import json
import os
import re
import shlex
import signal
import sys
from collections import defaultdict
from unittest import mock

import etcdward
from tests.compatibility.integrations import ansible_module, salt_states
from tests.support.waiting import wait_until
from tests.support.watchdog import Watchdog, turn_on

TOURED = ("exit-codes", "json-fields", "plan-actions", "exceptions", "fleet-results", "on-event", "metrics")
# What lies below other fields depends on the moment, and is pinned by its type.
_ALWAYS_FILLED = {"error", "problems", "steps", "members", "certificates", "watchdogs", "manifest"}


def tour(cluster):
    """The pins under each of the names in TOURED. `cluster` is on loopback, with the one member `a`."""
    return _Tour(cluster).take()


def _fields(path, value):
    if isinstance(value, list) and value:
        yield from _fields(f"{path}[]", value[0])
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}", True
            if key in _ALWAYS_FILLED:
                yield from _fields(f"{path}.{key}", item)


class _Tour:
    def __init__(self, cluster):
        self.cluster, self.found = cluster, defaultdict(dict)
        self.events, self.metrics = cluster.folder / "events", cluster.folder / "metrics"

    def take(self):
        self.events.mkdir()
        self.metrics.mkdir()
        on_event = f"env | grep ^ETCDWARD_ >{shlex.quote(str(self.events))}/$ETCDWARD_EVENT"
        # With less patience, a busy machine's disk may count as stalled, and `status` would exit 4.
        turn_on(self.cluster, hang_seconds=3, on_event=on_event, metrics_dir=str(self.metrics))
        # `demo` accepts no other name.
        self.cluster.spec["name"] = "demo"
        self.cluster.spec["backup"] = {"enabled": True, "to": str(self.cluster.folder / "destination")}
        self.cluster.write_spec()
        # Salt, Ansible and the Python API run in this process.
        with mock.patch.dict(os.environ, self.cluster.environment, clear=True):
            self.before_it_exists()
            self.while_healthy()
            self.in_trouble()
            self.rebuilding()
        return dict(self.found)

    def run(self, line, case=None, expect=None):
        """Without -f, so that the spec's default name is pinned too."""
        words, _, rest = line.partition(" -- ")
        arguments = [*words.split(), "--json", *(["--", *rest.split()] if rest else [])]
        ran = self.cluster.started([sys.executable, "-m", "etcdward", *arguments]).wait(expect)
        print(ran)
        name = f"{line} ({case})" if case else line
        self.found["exit-codes"][name] = ran.returncode
        answer = ran.json() if ran.stdout else {}
        self.found["json-fields"].update(_fields(f"{name}: ", answer))
        if "error" in answer:
            self.found["json-fields"][f"{name}: .error.kind is {answer['error']['kind']}"] = True
        return answer

    def raised(self, case, call):
        try:
            call()
        except etcdward.EtcdwardError as error:
            kinds = [name for name in etcdward.__all__ if isinstance(error, getattr(etcdward, name))]
            self.found["exceptions"].update((f"{case} raises {kind}", True) for kind in kinds)
            self.found["exceptions"].update((f"{case} has .{key}", True) for key in vars(error) if key[0] != "_")

    def integrations(self, case, dry_run, **options):
        path = str(self.cluster.spec_path)
        salt = salt_states(test=dry_run)["etcdward.applied"](path, **options)
        ansible = ansible_module({"path": path, **options}, dry_run).result
        for tool, answer in (("salt", salt), ("ansible", ansible)):
            for key, value in answer.items():
                name = f"{tool} ({case}) {key}"
                if key != "warnings":
                    told = value if isinstance(value, bool | None) else type(value).__name__
                    self.found["fleet-results"][name] = told
                if isinstance(value, dict):
                    self.found["fleet-results"].update((f"{name}.{inner}", True) for inner in value)

    def before_it_exists(self):
        self.run("init 192.0.2.1 -f new.toml")
        self.run("no-such-command")
        (self.cluster.folder / "mistaken.toml").write_text("colour = 1\n")
        self.run("plan -f mistaken.toml")
        self.run("destroy --confirm other --yes")
        self.run("apply --yes", "no cluster")
        self.run("plan --check", "no cluster")
        self.raised("a mistaken spec", lambda: etcdward.Cluster.load(text="colour = 1"))
        self.raised("an unknown member", lambda: etcdward.Cluster.load(self.cluster.spec_path).stop("z"))
        self.raised("apply without create", etcdward.Cluster.load(self.cluster.spec_path).apply)
        self.integrations("refused", dry_run=False)
        self.integrations("would create", dry_run=True, create=True)
        self.run("apply --create", "no terminal")
        steps = self.run("apply --create --yes", expect=0)["steps"]
        self.found["plan-actions"].update((step["action"], True) for step in steps)

    def while_healthy(self):
        self.await_metric(r'backup_timestamp_seconds\{.*stage="copy".*\} [1-9]')
        self.await_metric(r'backup_timestamp_seconds\{.*stage="verify".*\} [1-9]')
        self.cluster.await_status()
        self.integrations("nothing to change", dry_run=False)
        for line in (
            *("demo .", "status", "plan --check", "can-stop a", "logs a", "env", "ctl -- put key value"),
            *("ctl -- no-such-command", "cert list", "cert issue web", "cert issue db --for patroni"),
            *("cert renew --yes", "backup now", "backup list", "backup verify", "backup fetch latest"),
            "defrag --allow-downtime --yes",
        ):
            self.run(line)
        watch = self.cluster.spawn("status", "--watch", "--json")
        wait_until(lambda: "\n" in watch.stdout, "a frame")
        watch.kill()
        self.found["json-fields"].update(_fields("status --watch: ", json.loads(watch.stdout.splitlines()[0])))

    def in_trouble(self):
        watchdog = Watchdog(self.cluster, "a")
        self.run("watchdog pause")
        self.cluster.kill("a")
        self.await_event("held-back")
        self.await_metric("watchdog_held_back")
        for line in ("status", "doctor", "ctl -- get key"):
            self.run(line, "member down")
        self.raised("ctl with no member", lambda: etcdward.Cluster.load(self.cluster.spec_path).ctl(["version"]))
        self.run("watchdog resume")
        self.await_event("revive")
        self.await_event("recovered")
        frozen = self.cluster.pid("a")
        self.cluster.kill("a", signal.SIGSTOP)
        self.await_event("restart")
        watchdog.await_new_etcd(frozen)
        self.cluster.await_status()

    def rebuilding(self):
        for line in (
            *("stop --allow-downtime --yes", "start --yes", "restart --allow-downtime --yes"),
            *("restore latest --prefix key --confirm demo --yes", "restore latest --confirm demo --yes"),
            "destroy --confirm demo --delete-data --yes",
        ):
            self.run(line)

    def await_event(self, event):
        file = self.events / event
        lines = wait_until(lambda: file.exists() and file.read_text().splitlines(), f"the event {event}")
        for name, _, value in (line.partition("=") for line in lines):
            if name in ("ETCDWARD_EVENT", "ETCDWARD_CONDITION", "ETCDWARD_CLUSTER", "ETCDWARD_MEMBER"):
                self.found["on-event"][f"{event}: {name}"] = value
            elif name in ("ETCDWARD_AT", "ETCDWARD_MESSAGE"):
                self.found["on-event"][f"{event}: {name}"] = bool(value)

    def await_metric(self, pattern):
        file = self.metrics / "etcdward-demo-a.prom"

        def written():
            text = file.read_text() if file.exists() else ""
            return re.search(f"^etcdward_{pattern}", text, re.MULTILINE) and text

        text = wait_until(written, f"the metric {pattern}")
        for name, labels in re.findall(r"^(\w+)\{(.*)\}", text, re.MULTILINE):
            self.found["metrics"][f"{name}{{{','.join(sorted(labels.split(',')))}}}"] = True
