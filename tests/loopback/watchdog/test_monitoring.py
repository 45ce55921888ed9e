"""The watchdog's metrics and etcd's, as a real node_exporter and Prometheus collect them."""

import json
import re
from datetime import datetime
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support.changes import created
from tests.support.clients import debian_environment, read_yaml, write_yaml
from tests.support.mirror import CHECKOUT
from tests.support.process import Process
from tests.support.waiting import wait_until

RULES = CHECKOUT / "examples/monitoring/alerts.yml"


@pytest.fixture
def prometheus():
    """`prometheus(cluster, folder)` starts both programs, and gives a function that asks for an expression's values."""
    environment, started = debian_environment(), []

    def start(cluster, folder):
        node, own = (f"127.0.0.1:{cluster.ports.take()}" for _ in range(2))
        jobs = read_yaml(cluster.run("cert", "issue", "scraper", "--for", "prometheus").stdout)["scrape_configs"]
        jobs.append({"job_name": "node", "static_configs": [{"targets": [node]}]})
        pace = {"scrape_interval": "2s", "evaluation_interval": "2s"}
        config = write_yaml(cluster.folder / "prometheus.yml", "", scrape_configs=jobs, **{"global": pace})
        textfile = ["--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={folder}"]
        storage = f"--storage.tsdb.path={cluster.folder}/samples"
        for command in (
            ["prometheus-node-exporter", f"--web.listen-address={node}", *textfile],
            ["prometheus", f"--web.listen-address={own}", f"--config.file={config}", storage],
        ):
            started.append(Process(command, env=environment))
        return lambda expression, label="member": ask(own, expression, label)

    yield start
    for process in started:
        process.kill()
        print(process.output[-2000:])


def ask(address, expression, label):
    url = f"http://{address}/api/v1/query?{urlencode({'query': expression})}"
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=60) as answer:
            return {row["metric"].get(label): float(row["value"][1]) for row in json.load(answer)["data"]["result"]}
    except URLError:
        return {}


def eventually(condition, what):
    return wait_until(condition, what, timeout=240, interval=0.5)


def test_prometheus_gets_every_metric_that_the_alerts_name(loopback_cluster, prometheus):
    cluster = loopback_cluster("ab")
    folder = cluster.folder / "textfile"
    cluster.spec["watchdog"] = {"metrics_dir": "textfile", "on_event": ": a-secret-token"}
    cluster.spec["backup"] = {"to": "elsewhere", "continuous": True}
    query = prometheus(created(cluster), folder)

    eventually(lambda: len(query("max by (stage) (etcdward_backup_timestamp_seconds) > 0", "stage")) == 3, "backups")
    reported = eventually(lambda: query('etcdward_certificate_expiry_timestamp_seconds{member="a"}', "role"), "expiry")
    listed = (each for each in cluster.json("cert", "list")["certificates"] if each["member"] in ("a", None))
    assert reported == {each["role"]: datetime.fromisoformat(each["expires"]).timestamp() for each in listed}
    assert "a-secret-token" not in "".join(path.read_text() for path in folder.glob("*.prom"))

    cluster.run("watchdog", "pause", "b")
    cluster.kill("b")
    eventually(lambda: query('etcdward_watchdog_held_back{member="b",reason="paused"}'), "the withheld restart")
    cluster.run("watchdog", "resume", "b")
    eventually(lambda: query('etcdward_watchdog_actions_total{member="b",action="revive"} > 0'), "the restart")

    expressions = " ".join(re.findall(r"expr: (.*)", RULES.read_text()))
    names = set(re.findall(r"\b(?:up|(?:etcd|etcdward|process)_\w+)\b", expressions)) - {"etcd_cluster"}
    assert len(names) > 10
    for name in names:
        eventually(lambda name=name: query(f'last_over_time({name}{{etcd_cluster="test"}}[1h])'), name)

    # A file that stayed behind would be a silent watchdog for ever.
    cluster.spec["watchdog"]["metrics_dir"] = "etcdward.toml/below"
    assert "metrics cannot be written" in cluster.run("apply", expect=1).stderr
    cluster.spec["watchdog"] = {"enabled": False, "metrics_dir": "moved"}
    cluster.spec["backup"] = {"enabled": False}
    cluster.run("apply")
    assert list(folder.glob("*.prom")) == []
    eventually(lambda: len(list(cluster.folder.glob("moved/*.prom"))) == 2, "the files in the new folder")
    cluster.run("destroy", "--confirm", "test")
    assert list(cluster.folder.glob("moved/*.prom")) == []
