"""One Patroni with its PostgreSQL, on loopback: this machine's, or that of a lab's network."""

import os
import signal

from tests.support.clients import debian_environment, fetched, in_namespaces, write_yaml
from tests.support.process import Process
from tests.support.waiting import wait_until

# Patroni's defaults are 30, 10 and 10. With those, a busy machine could cost it the leader by itself.
TIMING = {"ttl": 120, "loop_wait": 2, "retry_timeout": 55}


class Patroni:
    """All that it knows of etcd is `pasted`."""

    def __init__(self, cluster, pasted, take_port=None, timing=TIMING):
        self._folder = folder = cluster.folder / "patroni"
        folder.mkdir(exist_ok=True)
        take_port, self._launcher = take_port or cluster.ports.take, cluster.launcher
        self._port, rest = take_port(), f"127.0.0.1:{take_port()}"
        address = f"127.0.0.1:{self._port}"
        config = write_yaml(
            folder / "patroni.yml",
            pasted,
            scope="db",
            name="one",
            restapi={"listen": rest, "connect_address": rest},
            bootstrap={"dcs": timing, "initdb": ["no-sync", {"locale": "C"}, {"auth": "trust"}]},
            watchdog={"mode": "off"},
            postgresql={
                "listen": address,
                "connect_address": address,
                "data_dir": str(folder / "data"),
                "pgpass": str(folder / "pgpass"),
                "authentication": {role: {"username": role} for role in ("superuser", "replication")},
                "parameters": {"unix_socket_directories": "", "fsync": "off", "jit": "off"},
            },
        )
        self._environment = {"XDG_STATE_HOME": cluster.environment["XDG_STATE_HOME"], **debian_environment()}
        # PostgreSQL refuses root. Under another name, root can still read the checkout.
        disguise = in_namespaces("--map-user=nobody") if os.geteuid() == 0 else []
        self._command = [*self._launcher, *disguise, fetched("python") / "bin/patroni", config]
        self.process = Process(self._command, env=self._environment, cwd=folder)

    def restart(self):
        self.process.kill()
        self._end_postgres()
        self.process = Process(self._command, env=self._environment, cwd=self._folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.process.output[-6000:])
        self.process.kill()
        self._end_postgres()

    def _end_postgres(self):
        pid_file = self._folder / "data/postmaster.pid"
        if pid_file.exists():
            # Unlike SIGKILL, this has it end its children and free its shared memory.
            os.kill(int(pid_file.read_text().split()[0]), signal.SIGQUIT)
            wait_until(lambda: not pid_file.exists(), "PostgreSQL to end")

    def sql(self, statement):
        command = ["psql", "-XAt", "-h", "127.0.0.1", "-p", self._port, "-U", "superuser", "postgres", "-c", statement]
        return Process([*self._launcher, *command], env=self._environment).wait().stdout.strip()

    def await_renewal(self):
        """Return once a whole round has begun and ended in which it renewed its lock in etcd."""

        def renewals():
            assert self.process.returncode is None, self.process
            return self.process.output.count("the leader with the lock")

        before = renewals()
        wait_until(lambda: renewals() > before + 1, "Patroni to renew its lock", timeout=300, interval=0.2)
