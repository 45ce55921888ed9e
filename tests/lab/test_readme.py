import shlex
import sys

from tests.support.manual import blocks
from tests.support.process import Process


def test_the_readmes_first_cluster_and_the_apis_example_work_as_typed(lab_cluster, mirror):
    cluster = lab_cluster("abc")
    (typed,) = (block for block in blocks("README.md", "sh") if "etcdward init" in block)
    for number, name in enumerate("abc", 1):
        typed = typed.replace(f" 10.0.0.{number} ", f" {cluster.lab.address(name)} ")
    # The lab has no internet, and SSH keys of its own.
    in_the_lab = ["--source", mirror.path, "--etcd-version", mirror.newest, "--ssh-config", cluster.lab.ssh_config]
    lines = [shlex.split(line, comments=True) for line in typed.splitlines() if line.startswith("etcdward ")]
    outputs = [cluster.run(*words[1:], *(in_the_lab if words[1] == "init" else ())).stdout for words in lines]
    assert "Cluster main: healthy; can stand 1 failure" in outputs[-1]

    spec = cluster.spec_path.read_text()
    cluster.spec_path.write_text(spec.replace("[tls]", "[backup]\nkeep = 5\n\n[tls]"))
    (program,) = blocks("docs/api.md", "python")
    ran = Process([*cluster.launcher, sys.executable, "-c", program], env=cluster.environment, cwd=cluster.folder)
    assert "3 of 3 voters are serving" in ran.wait().stdout
