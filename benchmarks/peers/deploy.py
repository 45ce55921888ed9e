"""The playbook's install, for pyinfra. Takes `archive`, `release` and `pki` as data."""

import subprocess
from pathlib import Path

from pyinfra import host, inventory
from pyinfra.facts.files import File
from pyinfra.operations import files, server, systemd

HERE = Path(__file__).parent
archive, release, pki = host.data.archive, host.data.release, Path(host.data.pki)
addresses = [each.name for each in inventory]

if not (pki / "ready").exists():
    subprocess.run([HERE / "prepare.sh", pki, archive, *addresses], check=True)

server.user(user="etcd", system=True, shell="/usr/sbin/nologin", ensure_home=False)
for folder in ("/etc/etcd/pki", "/var/lib/etcd"):
    files.directory(path=folder, user="etcd", group="etcd", mode="700")

if not host.get_fact(File, path=f"/usr/local/src/{release}/etcd"):
    files.put(src=archive, dest="/tmp/etcd.tar.gz", create_remote_dir=False, force=True)
    server.shell(commands="tar -xzf /tmp/etcd.tar.gz -C /usr/local/src && rm /tmp/etcd.tar.gz")

for source, name in (("ca.crt", "ca.crt"), (f"{host.name}.pem", "member.pem"), ("admin.pem", "admin.pem")):
    destination = f"/etc/etcd/pki/{name}"
    files.put(src=str(pki / source), dest=destination, user="etcd", group="etcd", mode="600", create_remote_dir=False)

unit = files.template(
    src=str(HERE / "etcd.service.j2"),
    dest="/etc/systemd/system/etcd.service",
    mode="644",
    create_remote_dir=False,
    release=release,
    address=host.name,
    addresses=addresses,
)
systemd.service(service="etcd", restarted=True, _if=unit.did_change)
systemd.service(service="etcd", running=True, enabled=True)
server.shell(commands="timeout 60 sh -c 'until curl -sf 127.0.0.1:2381/health; do sleep 0.1; done'")
