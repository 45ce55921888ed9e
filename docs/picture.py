"""Draw the README's picture from a real run in the lab: PYTHONPATH=. .venv/bin/python docs/picture.py"""

import re
import sys
import tempfile
from html import escape
from pathlib import Path

from tests.support.cluster import LabCluster
from tests.support.lab import Lab
from tests.support.mirror import load_mirror
from tests.support.process import Process

STYLES = {
    "1": 'font-weight="bold"',
    "2": 'fill="#8b949e"',
    "31": 'fill="#ff7b72"',
    "32": 'fill="#56d364"',
    "33": 'fill="#e3b341"',
    "36": 'fill="#56d4dd"',
}
COLUMN, LINE, MARGIN = 7.8, 18, 14
IN_COLOUR = "from etcdward.cli.main import cli; cli(color=True)"


def transcript():
    with (
        tempfile.TemporaryDirectory() as folder,
        Lab() as lab,
        LabCluster(folder, load_mirror(), Path(folder, "cache"), lab) as cluster,
    ):
        del cluster.spec["watchdog"], cluster.spec["backup"]
        cluster.spec["name"] = "main"
        cluster.run("apply", "--create")
        cluster.run("backup", "now")
        cluster.run("backup", "verify")
        for command in ("status", "plan"):
            if command == "plan":
                cluster.spec["etcd"]["flags"] = {"snapshot-count": 20000}
                cluster.write_spec()
                yield "\x1b[2m# after adding snapshot-count = 20000 to the spec's flags\x1b[0m"
            argv = [*cluster.launcher, sys.executable, "-c", IN_COLOUR, command]
            yield f"\x1b[2m$\x1b[0m \x1b[1metcdward {command}\x1b[0m"
            yield from Process(argv, env=cluster.environment, cwd=cluster.folder).wait().stdout.splitlines()
            yield ""


def spans(line):
    """Each run of text is placed by its column, so that the table holds whatever the font."""
    column, codes = 0, []
    for code, text in re.findall(r"\x1b\[(\d+)m|(\S+?(?: \S+?)*?(?=\x1b|  |$| \x1b)| +)", line):
        codes = [] if code == "0" else [*codes, code] if code else codes
        if text.strip():
            style = " ".join(STYLES[each] for each in codes if each in STYLES)
            yield f'<tspan x="{MARGIN + column * COLUMN:.1f}" {style}>{escape(text)}</tspan>'
        column += len(text)


def picture(lines):
    width = 2 * MARGIN + COLUMN * max(len(re.sub(r"\x1b\[\d+m", "", line)) for line in lines)
    height = 2 * MARGIN + LINE * len(lines)
    rows = (f'<text y="{MARGIN + LINE * (at + 0.75):g}">{"".join(spans(line))}</text>' for at, line in enumerate(lines))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height}" width="{width:.0f}">',
            '<rect width="100%" height="100%" rx="6" fill="#0d1117"/>',
            '<g fill="#e6edf3" font-size="13" font-family="ui-monospace, Menlo, DejaVu Sans Mono, monospace">',
            *rows,
            "</g></svg>\n",
        ]
    )


if __name__ == "__main__":
    Path(__file__).with_name("picture.svg").write_text(picture(list(transcript())[:-1]))
