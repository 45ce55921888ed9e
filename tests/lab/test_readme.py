import sys

from tests.support.manual import blocks, run_as_typed
from tests.support.process import Process


def test_the_readmes_first_cluster_and_the_apis_example_work_as_typed(lab_cluster):
    cluster = lab_cluster("abc")
    printed = dict(run_as_typed(cluster, "README.md"))
    assert "Cluster main: healthy; can stand 1 failure" in printed["status"]

    spec = cluster.spec_path.read_text()
    cluster.spec_path.write_text(spec.replace("[backup]", "[backup]\nkeep = 5"))
    (program,) = blocks("docs/api.md", "python")
    ran = Process([*cluster.launcher, sys.executable, "-c", program], env=cluster.environment, cwd=cluster.folder)
    assert "3 of 3 voters are serving" in ran.wait().stdout
