"""The files that a release stored, and what stands in them for the machine that recorded them."""

import gzip
import json
import re
import tomllib

from tests.support.prerequisites import missing
from tests.support.released import PINS

FOLDER = "/srv/sample"
MIRROR = "/srv/etcd-mirror"
# It opens a CA that was made for the sample, and that nothing trusts.
PASSPHRASE = "the passphrase of a sample"
KEY, VALUE = "greeting", "hello"
MANIFEST = "destination/*/*.json"


class Samples:
    """One release's samples, moved to the folder and the ports of a loopback cluster with the one member `a`."""

    def __init__(self, release, cluster):
        self._stored, self.cluster = PINS / release / "stored", cluster
        spec = tomllib.loads((self._stored / "etcdward.toml").read_text())
        recorded, version = spec["members"]["a"], spec["etcd"]["version"]
        self._ports = {str(port): str(cluster.setting("a", key)) for key, port in recorded.items() if "port" in key}
        cluster.environment["BACKUP_PASSPHRASE"] = PASSPHRASE
        # The mirror may have moved on to a later patch.
        line = version.rpartition(".")[0]
        same_line = [each for each in cluster.mirror.versions if each.startswith(f"{line}.")]
        self.version = same_line[-1] if same_line else missing(f"the samples need etcd {line} in the mirror")
        # Or the first command would write the fixture's own spec over this one.
        cluster.write_spec()
        cluster.spec_path.write_text(self.text("etcdward.toml").replace(f'"{version}"', f'"{self.version}"'))

    def name(self, pattern):
        (file,) = self._stored.glob(pattern)
        return str(file.relative_to(self._stored))

    def text(self, pattern):
        text = (self._stored / self.name(pattern)).read_text()
        text = re.sub(r"(?<=[: ])\d+\b", lambda number: self._ports.get(number[0], number[0]), text)
        return text.replace(FOLDER, str(self.cluster.folder)).replace(MIRROR, str(self.cluster.mirror.path))

    def json(self, pattern):
        return json.loads(self.text(pattern))

    def put(self, pattern, text=None, at=None):
        """Where it was recorded, unless `at` says otherwise."""
        path = self.cluster.folder / (at or self.name(pattern))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text or self.text(pattern))
        return path

    def put_destination(self):
        self.put("destination/*/*.sealed")
        snapshot = self.put(MANIFEST).with_suffix(".db")
        snapshot.write_bytes(gzip.decompress((self._stored / self.name("destination/*/*.db.gz")).read_bytes()))
