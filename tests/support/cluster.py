"""A cluster under test, driven through the real command line: on loopback, or on lab hosts."""

import os
import shlex
import signal
import sys
from base64 import b64decode
from pathlib import Path

from tests.support.ports import Ports
from tests.support.process import TIMEOUT, Process, command_line, end, end_processes_of
from tests.support.toml import to_toml
from tests.support.waiting import wait_until
from tests.support.writer import MEASURING, Endpoint, Writer

ASKS_FIRST = {"apply", "stop", "start", "restart", "restore", "recover", "defrag", "destroy"}
ASKS_FIRST |= {"cert renew", "cert revoke", "cert rotate-ca", "repair", "maintain", "leave"}
WRITES_THE_SPEC = {"init", "adopt", "demo"}
KEEPS_CLIENT_SETTINGS = {"stop", "start", "restart", "defrag", "maintain"}
# etcdctl's own limits are 2 s and 5 s, and a member that has just started can take 7 s to serve.
_PATIENT = {"--dial-timeout": "ETCDCTL_DIAL_TIMEOUT", "--command-timeout": "ETCDCTL_COMMAND_TIMEOUT"}


class Cluster:
    """Edit `spec`, then `run` a command. Nothing exists until the test runs `apply --create`."""

    launcher = ()
    writer_pace = MEASURING

    def __init__(self, folder, mirror, cache, version=None):
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.spec_path = self.folder / "etcdward.toml"
        self.mirror = mirror
        etcd = {"version": version or mirror.newest, "source": str(mirror.path)}
        self.spec = {"name": "test", "etcd": etcd, "defaults": {}, "members": {}}
        # Most tests kill members and expect them to stay down; those about the watchdog turn it on.
        self.spec["watchdog"] = {"enabled": False}
        self.spec["backup"] = {"enabled": False}
        self.spec["rollout"] = {"soak": "0s"}
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("ETCD")}
        self.environment |= {"XDG_CACHE_HOME": str(cache), "XDG_STATE_HOME": str(self.folder / "state")}
        # An installed package has its bytecode; compiling it anew would double the cost of every command.
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self._written = None
        self._settings = None
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
        end_processes_of(self.folder)

    @property
    def members(self):
        return list(self.spec["members"])

    def setting(self, name, key, default=None):
        """A member's key in the spec, or the one in [defaults]."""
        return {**self.spec.get("defaults", {}), **self.spec["members"].get(name, {})}.get(key, default)

    def drop_member(self, name):
        """Take a member out of the spec, and return its table. Its host stays."""
        return self.spec["members"].pop(name)

    def write_spec(self):
        """Write `spec` if it has changed, so a file that the test or `init` wrote is otherwise kept."""
        if (text := to_toml(self.spec)) != self._written:
            self.spec_path.write_text(text)
            self._written = text

    def spawn(self, *arguments, yes=True, env=None, input=b""):
        """Start etcdward with `-f`, and `--yes` where it would ask. Returns a `Process`."""
        words = [str(word) for word in arguments]
        if words[0] in WRITES_THE_SPEC:
            self._written = to_toml(self.spec)
        self.write_spec()
        options = [] if words[0] == "demo" else ["-f", self.spec_path]
        if {words[0], " ".join(words[:2])} & ASKS_FIRST:
            self._settings = self._settings if words[0] in KEEPS_CLIENT_SETTINGS else None
            options += ["--yes"] if yes else []
        cut = words.index("--") if "--" in words else len(words)
        command = [*self.launcher, sys.executable, "-m", "etcdward", *words[:cut], *options, *words[cut:]]
        self._started.append(Process(command, env=self.environment | (env or {}), cwd=self.folder, input=input))
        return self._started[-1]

    def started(self, command):
        """Any other program. What it leaves running ends with the test."""
        return Process(command, env=self.environment, cwd=self.folder)

    def run(self, *arguments, expect=0, timeout=TIMEOUT, **options):
        """Run etcdward to its end, and fail on another exit code or a traceback."""
        __tracebackhide__ = True
        process = self.spawn(*arguments, **options).wait(expect, timeout)
        # pytest shows this, the story so far, if the test fails later.
        print(f"$ etcdward {shlex.join(map(str, arguments))}\n{process.output}")
        return process

    def json(self, *arguments, **options):
        __tracebackhide__ = True
        return self.run(*arguments, "--json", **options).json()

    def await_status(self, condition=lambda status: status["healthy"]):
        """The first JSON status that is healthy, or that meets the condition. A single look may meet an election."""
        __tracebackhide__ = True
        seen = []

        def met():
            seen[:] = [self.spawn("status", "--json").wait((0, 4))]
            status = seen[0].json()
            assert seen[0].returncode == (0 if status["healthy"] else 4)
            return condition(status) and status

        try:
            return wait_until(met, "status to show it")
        finally:
            print(f"$ etcdward status --json\n{''.join(process.output for process in seen)}")

    def client_settings(self, refresh=False):
        """The variables that `etcdward env` exports, kept until the next command that changes the cluster."""
        if refresh or self._settings is None:
            words = shlex.split(self.spawn("env").wait().stdout, comments=True)
            self._settings = dict(word.split("=", 1) for word in words if "=" in word)
        return self._settings

    def endpoint(self, name):
        settings = self.client_settings()
        scheme = settings["ETCDCTL_ENDPOINTS"].partition("://")[0]
        address = self.setting(name, "address")
        host = f"[{address}]" if ":" in address else address
        files = (settings.get(f"ETCDCTL_{kind}") for kind in ("CACERT", "CERT", "KEY"))
        return Endpoint(f"{scheme}://{host}:{self.setting(name, 'client_port', 2379)}", *files)

    def endpoints(self):
        return [self.endpoint(name) for name in self.members]

    def etcdctl(self, *arguments, member=None, expect=0, env=None, input=b""):
        """Run the mirror's own etcdctl against every member, or one. It is patient unless `expect` is None."""
        __tracebackhide__ = True
        settings = {"PATH": os.environ["PATH"], **self.client_settings()}
        if expect is not None:
            given = {str(argument).partition("=")[0] for argument in arguments}
            settings |= {variable: "30s" for flag, variable in _PATIENT.items() if flag not in given}
        if member:
            settings["ETCDCTL_ENDPOINTS"] = self.endpoint(member).url
        command = [*self.launcher, self.mirror.programs() / "etcdctl", *arguments]
        return Process(command, env=settings | (env or {}), input=input).wait(expect)

    def keys(self, prefix="", member=None):
        """Keys and values. With `member`, that member's own copy, read without asking the leader."""
        local = ["--consistency=s"] if member else []
        reply = self.etcdctl("get", "--prefix", prefix, "-w", "json", *local, member=member).json()
        return {b64decode(kv["key"]).decode(): b64decode(kv.get("value", "")).decode() for kv in reply.get("kvs", ())}

    def leader(self):
        """The name of the member that says it leads, or None."""
        for name in self.members:
            asked = self.etcdctl("endpoint", "status", "-w", "json", "--command-timeout=2s", member=name, expect=None)
            status = None if asked.returncode else asked.json()[0]["Status"]
            if status and status.get("leader") == status["header"]["member_id"]:
                return name
        return None

    def await_leader(self):
        return wait_until(self.leader, "a leader")

    def writer(self, endpoints=None):
        """`with cluster.writer() as writer:` puts keys throughout the block."""
        return Writer(endpoints or self.endpoints(), self.launcher, self.writer_pace)

    def pids(self):
        return {name: self.pid(name) for name in self.members}


class LoopbackCluster(Cluster):
    """Members are plain processes on 127.0.0.1. Needs no root."""

    def __init__(self, folder, mirror, cache, members="abc", version=None):
        super().__init__(folder, mirror, cache, version)
        self.ports = Ports()
        self.spec["defaults"] = {"supervisor": "process", "folder": str(self.folder / "members")}
        for name in members:
            self.add_member(name)

    def __exit__(self, *_):
        super().__exit__()
        self.ports.release()

    def add_member(self, name, **keys):
        ports = {key: self.ports.take() for key in ("client_port", "peer_port", "metrics_port")}
        self.spec["members"][name] = {"address": "127.0.0.1", **ports, **keys}

    def member_folder(self, name):
        """Holds `data`, `etcd.log` and `etcd.pid`."""
        return self.folder / self.setting(name, "folder") / name

    def data_dir(self, name):
        return self.folder / self.setting(name, "data_dir", self.member_folder(name) / "data")

    def pid(self, name):
        """The member's running etcd, or None."""
        try:
            pid = int((self.member_folder(name) / "etcd.pid").read_text().split()[0])
        except (FileNotFoundError, IndexError):
            return None
        return pid if f"{self.folder}/" in " ".join(command_line(pid)) else None

    def kill(self, name, signum=signal.SIGKILL):
        """After SIGKILL, returns once the process is gone."""
        pid = self.pid(name)
        assert pid, f"{name} is not running"
        if signum == signal.SIGKILL:
            end(pid)
        else:
            os.kill(pid, signum)


class LabCluster(Cluster):
    """Each member has a lab host of the same name, reached over SSH as a user with sudo."""

    def __init__(self, folder, mirror, cache, lab, members="abc", version=None, kind="systemd"):
        super().__init__(folder, mirror, cache, version)
        self.lab = lab
        self.kind = kind
        self.launcher = lab.launcher
        self.spec["ssh"] = {"user": "admin", "config": str(lab.ssh_config)}
        lab.up(*members, kind=kind)
        for name in members:
            self.add_member(name)

    def add_member(self, name, kind=None, **keys):
        """Add a member to the spec, and boot its host if the lab has none of that name."""
        if name not in self.lab.hosts:
            self.lab.up(name, kind=kind or self.kind)
        self.spec["members"][name] = {"address": self.lab.address(name), **keys}

    def data_dir(self, name):
        return Path(self.setting(name, "data_dir", "/var/lib/etcd"))

    def pid(self, name):
        """The etcd running on the member's host, as that host numbers it, or None."""
        listed = self.lab.exec(name, "ps", "-wwC", "etcd", "--sort=start_time", "-o", "pid=,s=,args=", expect=(0, 1))
        # Backups are tried on an etcd of their own, which can be older than the member's.
        rows = [row for row in map(str.split, listed.stdout.splitlines()) if "--name=throwaway" not in row]
        return next((int(row[0]) for row in rows if row[1] not in "ZX"), None)

    def kill(self, name, signum=signal.SIGKILL):
        pid = self.pid(name)
        assert pid, f"{name} is not running"
        self.lab.exec(name, "kill", f"-{int(signum)}", pid)
