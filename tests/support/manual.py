"""The examples in the manual."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def run_as_typed(cluster, page):
    """Runs the page's etcdward commands on lab hosts, one at a time, and yields the name and the output of each."""
    typed = "".join(blocks(page, "sh"))
    for number, name in enumerate(cluster.members, 1):
        typed = typed.replace(f" 10.0.0.{number} ", f" {cluster.lab.address(name)} ")
    # The lab has no internet, and SSH keys of its own.
    mirror = cluster.mirror
    in_the_lab = ["--source", mirror.path, "--etcd-version", mirror.newest, "--ssh-config", cluster.lab.ssh_config]
    for line in typed.splitlines():
        if line.startswith("etcdward "):
            _, command, *arguments = shlex.split(line, comments=True)
            yield command, cluster.run(command, *arguments, *(in_the_lab if command == "init" else ())).stdout
