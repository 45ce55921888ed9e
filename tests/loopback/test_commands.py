"""The everyday commands, as a user types them."""

import os
import pty
import shlex
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import etcdward
from tests.support.changes import followers
from tests.support.process import TIMEOUT, Process
from tests.support.waiting import wait_until


def shell(cluster, script, expect=0):
    programs = f"{Path(sys.executable).parent}:{cluster.mirror.programs()}"
    environment = cluster.environment | {"PATH": f"{programs}:{os.environ['PATH']}"}
    return Process(["bash", "-ec", script], env=environment, cwd=cluster.folder).wait(expect)


def on_a_terminal(cluster, answer, *arguments):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    command = [sys.executable, "-m", "etcdward", *arguments]
    streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=cluster.folder, env=cluster.environment | {"TERM": "xterm"}, **streams) as child:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen:
            shown = b"".join(iter(lambda: _read(screen), b"")).decode()
        return child.wait(TIMEOUT), shown


def _read(screen):
    try:
        return screen.read(4096)
    except OSError:
        return b""


def test_nothing_changes_without_consent(loopback_cluster):
    cluster = loopback_cluster("a")
    plan = cluster.json("plan", "--check", expect=4)
    assert plan["needs_create"]
    assert not cluster.member_folder("a").exists()
    assert "apply --create" in cluster.run("apply", expect=3).stderr
    assert "add --yes" in cluster.run("apply", "--create", yes=False, expect=2).stderr
    assert on_a_terminal(cluster, b"n\n", "apply", "--create")[0] == 3
    assert not (cluster.member_folder("a") / "etc").exists()

    status, shown = on_a_terminal(cluster, b"y\n", "apply", "--create")
    assert (status, "Go ahead?" in shown, "\x1b[" in shown) == (0, True, True)
    assert "--confirm test" in cluster.run("destroy", "--confirm", "other", expect=2).stderr
    assert cluster.pid("a")


def test_a_day_with_a_cluster(loopback_cluster):
    cluster = loopback_cluster("abc")
    created = cluster.run("apply", "--create", "--json")
    assert created.json()["changed"]
    assert "\x1b" not in created.output
    talking_to_it(cluster)
    stopping_and_starting(cluster)

    notes = cluster.json("destroy", "--confirm", "test")["notes"]
    assert cluster.pids() == dict.fromkeys("abc")
    assert [Path(note.rpartition(" in ")[2], "snap/db").exists() for note in notes] == [True] * 3
    assert sorted(path.name for path in cluster.member_folder("a").iterdir()) == ["data", "etcd.log"]
    assert cluster.json("destroy", "--confirm", "test")["changed"] is False


def talking_to_it(cluster):
    shell(cluster, 'eval "$(etcdward env)"; etcdctl put "a key" é')
    assert cluster.run("ctl", "--", "get", "a key", "--print-value-only").stdout == "é\n"
    assert cluster.run("ctl", "--json", "--member", "b", "--", "get", "a key").json()["member"] == "b"
    assert "unknown command" in cluster.run("ctl", "--", "nonsense", expect=1).stderr
    assert len(cluster.json("env")["endpoints"]) == 3
    assert Path(cluster.client_settings()["ETCDCTL_KEY"]).stat().st_mode & 0o077 == 0
    lines = cluster.json("logs", "a", "-n", "5")["lines"]
    assert len(lines) == 5
    assert "\n".join(lines) in (cluster.member_folder("a") / "etcd.log").read_text()
    assert "a, b, c" in cluster.run("logs", "z", expect=2).stderr


def stopping_and_starting(cluster):
    follower = followers(cluster)[-1]
    cluster.kill(follower, signal.SIGSTOP)
    status = cluster.await_status(lambda now: [member["state"] for member in now["members"]].count("serving") == 2)
    cluster.kill(follower, signal.SIGCONT)
    assert (status["healthy"], status["quorum"], status["failures_tolerated"]) == (False, True, 0)
    assert [member["name"] for member in status["members"] if member["state"] != "serving"] == [follower]

    following = cluster.spawn("logs", "b", "--follow", "-n", "1")
    wait_until(lambda: following.stdout, "the log's last line")
    cluster.await_status()
    cluster.run("stop", "b")
    wait_until(lambda: "received signal" in following.stdout, "the stop to show in the log")
    following.kill()
    assert "etcdward start b" in cluster.run("status", expect=4).stdout
    assert "--allow-downtime" in cluster.run("stop", "c", expect=3).stderr
    cluster.run("stop", "--allow-downtime")
    assert cluster.pids() == dict.fromkeys("abc")
    cluster.run("start")
    assert cluster.keys() == {"a key": "é"}


def test_the_demo_runs_twice_and_its_advice_works(loopback_cluster):
    cluster = loopback_cluster("")
    first = shell(cluster, "etcdward demo 'my demo'")
    assert f"etcd {cluster.mirror.newest} from PATH" in first.stderr
    pid_files = sorted(cluster.folder.glob("my demo/members/*/etcd.pid"))
    pids = [path.read_text() for path in pid_files]
    assert shell(cluster, "etcdward demo 'my demo' --json").json()["status"]["failures_tolerated"] == 1
    assert [path.read_text() for path in pid_files] == pids

    *tries, removal = (line.strip() for line in first.stdout.splitlines() if line.startswith("  etcdward "))
    answers = [shell(cluster, line, (0, 4)).stdout for line in tries]
    assert any("b: not serving" in answer for answer in answers)
    read = "etcdward ctl -f 'my demo/etcdward.toml' -- get --prefix '' --print-value-only"
    assert shell(cluster, read).stdout == "hello from etcdward\n"
    shell(cluster, removal)
    assert list((cluster.folder / "my demo").rglob("*")) == []


def test_init_writes_a_spec_that_loads_and_never_overwrites(loopback_cluster):
    cluster = loopback_cluster("")
    source = shlex.quote(str(cluster.mirror.path))
    shell(cluster, f"etcdward init 10.0.0.1 ops@etcd-b.example fd00::3 --etcd-version v3.5.30 --source {source}")
    written = cluster.spec_path.read_text()
    addresses = [member["address"] for member in tomllib.loads(written)["members"].values()]
    assert addresses == ["10.0.0.1", "etcd-b.example", "fd00::3"]
    assert "exists already" in shell(cluster, "etcdward init --local", expect=3).stderr
    assert cluster.spec_path.read_text() == written
    shell(cluster, "etcdward init --local -f local.toml")
    for addresses in ("10.0.0.1 127.0.0.1 10.0.0.3", "10.0.0.1 0.0.0.0 10.0.0.3", ""):
        shell(cluster, f"etcdward init {addresses} -f bad.toml", expect=2)
        assert not (cluster.folder / "bad.toml").exists()


def test_version_and_shell_completion(loopback_cluster):
    cluster = loopback_cluster(["left", "right"])
    cluster.write_spec()
    assert etcdward.__version__ in shell(cluster, "etcdward --version").stdout

    def completed(*words):
        script = f"""eval "$(etcdward completion bash)"; COMP_WORDS=(etcdward {" ".join(words)}) COMP_CWORD={len(words)}
            _etcdward_completion etcdward; echo "${{COMPREPLY[@]}}" """
        return shell(cluster, script).stdout.split()

    assert completed("dest") == ["destroy"]
    assert completed("logs", "ri") == ["right"]
