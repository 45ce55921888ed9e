"""Taking the hosts in turn, by `maintain` and by other tools that ask first."""

import shlex

from tests.support.changes import created, leader_and_followers, losing_no_write
from tests.support.waiting import wait_until


def test_hosts_take_turns_and_a_run_that_halted_goes_on_with_the_rest(loopback_cluster):
    cluster = created(loopback_cluster("abc"))
    leader, (first, second) = leader_and_followers(cluster)
    folder = shlex.quote(str(cluster.folder))
    # It notes each host on which etcd is stopped, and fails on one of them until that is put right.
    script = (
        f'cd {folder}; pgrep -f -- "[-]-data-dir=$PWD/members/$ETCDWARD_MEMBER/" || echo $ETCDWARD_MEMBER >>turns; '
    )
    script += f"[ $ETCDWARD_MEMBER != {second} -o -e mended ] || {{ echo no such package; exit 100; }}"
    with losing_no_write(cluster):
        halted = cluster.run("maintain", "--run", script, expect=1).stderr
        assert "no such package" in halted and cluster.pid(second)
        (cluster.folder / "mended").touch()
        cluster.run("maintain", "--run", script)
    assert (cluster.folder / "turns").read_text().split() == [first, second, second, leader]
    assert not list(cluster.folder.glob("members/*/etc/maintenance.json"))
    assert "cannot be rebooted" in cluster.run("maintain", "--reboot", expect=2).stderr

    asking = {name: cluster.spawn("can-stop", name, "--reserve", "15m") for name in "abc"}
    (chosen,) = [name for name, process in asking.items() if process.wait((0, 3)).returncode == 0]
    other = next(name for name in "abc" if name != chosen)
    refused = [("can-stop", chosen, "--reserve", "15m"), ("can-stop", other), ("restart", chosen, other)]
    for command in (*refused, ("apply", "--replace", other), ("maintain", "--run", "true")):
        assert f"reserved the stop of {chosen}" in cluster.run(*command, expect=3).output
    cluster.run("restart", chosen)
    cluster.run("can-stop", other, "--reserve", "1s")
    cluster.spawn("status").wait((0, 4))
    wait_until(lambda: cluster.spawn("can-stop", chosen).wait((0, 3)).returncode == 0, "the time to be up")

    last_turn = cluster.run("maintain", other, "--run", f"kill -9 {cluster.pid(chosen)}", expect=1).stderr
    assert f"{chosen}: " in last_turn
