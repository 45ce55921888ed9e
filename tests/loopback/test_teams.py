"""Saved plans, the history, the overview and the bundle, as two colleagues use them."""

import json
import shutil
import tarfile
from pathlib import Path

from tests.support.changes import crash, created, kill_at_step, leader_and_followers, membership
from tests.support.process import command_line

ALICE, BOB = {"SUDO_USER": "alice"}, {"SUDO_USER": "bob"}


def limits(cluster):
    return {arg for pid in cluster.pids().values() for arg in command_line(pid) if "max-txn-ops" in arg}


def test_what_was_reviewed_is_what_runs_and_the_history_says_who_did_what(loopback_cluster):
    cluster = loopback_cluster("abc")
    cluster.run("plan", "--out", "create.plan")
    kill_at_step(cluster, "apply", "create.plan", step="start etcd")
    cluster.run("apply", "create.plan", env=ALICE)

    cluster.spec["etcd"]["flags"] = {"max-txn-ops": 200}
    for name in ("reviewed.plan", "stale.plan"):
        cluster.run("plan", "--out", name, env=BOB)
    narrowed = json.loads((cluster.folder / "reviewed.plan").read_text())
    narrowed["steps"] = [step for step in narrowed["steps"] if step["member"] != "b"]
    (cluster.folder / "narrowed.plan").write_text(json.dumps(narrowed))
    assert "b: restart" in cluster.run("apply", "narrowed.plan", expect=3).stderr and not limits(cluster)

    cluster.spec["etcd"]["flags"] = {"max-txn-ops": 999}
    leader, followers = leader_and_followers(cluster)
    cluster.etcdctl("move-leader", f"{membership(cluster)[followers[0]]['ID']:x}", member=leader)
    kill_at_step(cluster, "apply", "reviewed.plan", step="hand leadership")
    cluster.run("apply", "reviewed.plan", env=BOB)
    assert limits(cluster) == {"--max-txn-ops=200"}
    assert "applied this plan" in cluster.run("apply", "reviewed.plan", expect=3).stderr
    stale = cluster.run("apply", "stale.plan", expect=3).stderr
    assert "bob@" in stale and "what a runs" in stale

    # Alice's checkout is from before Bob's change.
    del cluster.spec["etcd"]["flags"]
    assert "This undoes what bob@" in cluster.run("plan", env=ALICE).stdout
    assert "This undoes" not in cluster.run("plan", env=BOB).stdout

    cluster.spec["etcd"]["flags"] = {"max-txn-ops": 200}
    crash(cluster, "c")
    shutil.rmtree(cluster.member_folder("c"))
    cluster.run("apply", "--replace", "c")
    for name in "ab":
        (cluster.member_folder(name) / "etc/history.json").write_text("damaged")
    done = [each for each in cluster.json("history")["history"] if each["outcome"] == "succeeded"]
    assert [(each["command"], each["diff"]) for each in done] == [
        ("apply --create", ""),
        ("apply", "+etcd.flags.max-txn-ops = 200\n"),
        ("apply --replace c", ""),
    ]
    assert [each["author"].partition("@")[0] for each in done[:2]] == ["alice", "bob"]
    cluster.spec_path.write_text(cluster.run("history", "--spec", done[1]["spec"]).stdout)
    cluster.run("plan", "--check")


def test_secrets_are_in_no_plan_history_or_bundle_and_each_cluster_has_its_line(loopback_cluster, tmp_path):
    cluster = loopback_cluster("a")
    planted = {
        name: f"planted-{name}-9f3a" for name in ("password", "command", "event", "proxy", "phrase", "value", "stray")
    }
    cluster.environment["APP_PASSWORD"] = planted["password"]
    users = {
        "app": {"password": {"env": "APP_PASSWORD"}},
        "ops": {"roles": ["root"], "password": {"command": f"echo {planted['command']}"}},
    }
    cluster.spec |= {"auth": {"users": users}, "watchdog": {"on_event": f": {planted['event']}"}}
    cluster.spec["backup"] = {
        "to": str(tmp_path / "far"),
        "environment": {"https_proxy": f"http://me:{planted['proxy']}@proxy"},
    }
    cluster.spec["backup"]["passphrase"] = {"command": f"echo {planted['phrase']}"}
    cluster.spec["defaults"]["environment"] = {"TOKEN": "in-the-environment-77c1"}
    cluster.run("plan", "--out", "create.plan")
    cluster.spec["watchdog"]["on_event"] += " and more"
    assert "watchdog.on_event" in cluster.run("apply", "create.plan", expect=3).stderr
    cluster.spec["watchdog"]["on_event"] = f": {planted['event']}"
    cluster.run("apply", "create.plan")
    cluster.etcdctl("put", "/app/key", planted["value"])
    cluster.etcdctl("user", "add", f"intruder:{planted['stray']}")
    cluster.etcdctl("user", "grant-role", "intruder", "root")
    cluster.etcdctl("role", "add", "forgotten")

    checkup = cluster.json("doctor", "--bundle", "report.tar.gz", expect=4)
    told = [
        (each["severity"], each["evidence"])
        for each in checkup["findings"] + checkup["advice"]
        if each["code"] == "unknown-login"
    ]
    assert told == [("warning", ["the user 'intruder' has the role root"]), ("advice", ["the role 'forgotten'"])]
    with tarfile.open(cluster.folder / "report.tar.gz") as archive:
        bundle = {Path(each.name).name: archive.extractfile(each).read().decode() for each in archive}
    assert (
        "ready to serve" in bundle["etcd.log"]
        and "auth.users.app" in bundle["spec.toml"]
        and json.loads(bundle["record.json"])
    )
    own = cluster.member_folder("a") / "etc"
    kept = [
        (own / "admin-password").read_text().strip(),
        *(path.read_text().splitlines()[-2] for path in own.glob("pki/*.[kp]e[ym]")),
    ]
    stored = (
        (cluster.folder / "create.plan").read_text()
        + (own / "history.json").read_text()
        + cluster.run("history").output
    )
    assert [each for each in (*planted.values(), *kept, "PRIVATE KEY") if each in stored + str(bundle)] == []
    assert "in-the-environment" not in str(bundle)

    other = created(loopback_cluster("a"))
    other.run("plan", "--out", tmp_path / "other.plan")
    moved = json.loads((tmp_path / "other.plan").read_text()) | {"token": "of a third cluster"}
    (tmp_path / "other.plan").write_text(json.dumps(moved))
    assert "another cluster" in other.run("apply", tmp_path / "other.plan", expect=3).stderr
    crash(other, "a")
    (tmp_path / "broken.toml").write_text("[etcd\n")
    (tmp_path / "pyproject.toml").write_text("[project]\n")
    lines = cluster.json("overview", tmp_path, expect=4)["clusters"]
    assert [(each["spec"], each["health"]) for each in lines] == [
        (str(other.spec_path), "down"),
        (str(tmp_path / "broken.toml"), "unknown"),
        (str(cluster.spec_path), "healthy"),
    ]
    assert (lines[2]["versions"], lines[2]["drift"]) == ([cluster.spec["etcd"]["version"]], False)
    assert "healthy" in cluster.run("overview", cluster.spec_path).stdout
