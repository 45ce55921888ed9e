"""A real S3 server on loopback or in the lab's network, and the rclone configuration that reaches it."""

import hashlib
import http.client
import json
import os
import secrets
import shutil
from pathlib import Path

from tests.support.ports import Ports
from tests.support.prerequisites import installed, missing
from tests.support.process import Process
from tests.support.waiting import wait_until

_CACHED = Path(__file__).parents[2] / ".cache" / "minio" / "bin" / "minio"


def require_minio():
    program = shutil.which("minio") or (_CACHED.exists() and _CACHED)
    return program if program and shutil.which("rclone") else missing("needs rclone and minio; see docs/development.md")


class S3:
    """`cluster.spec["backup"] |= s3.backup_keys` sends a loopback cluster's backups here."""

    def __init__(self, folder, address="127.0.0.1"):
        self._program = require_minio()
        self.folder, self.address, self._ports = Path(folder), address, Ports()
        self.folder.mkdir(parents=True)
        self.port, self.secret = self._ports.take(), secrets.token_hex(16)
        self.config = self.folder / "rclone.conf"
        self.config.write_text(
            f"[store]\ntype = s3\nprovider = Minio\nendpoint = http://{address}:{self.port}\nregion = us-east-1\n"
            f"env_auth = false\naccess_key_id = tester\nsecret_access_key = {self.secret}\n"
        )
        self.to = "store:backups/etcd"
        self.backup_keys = {"to": self.to, "rclone_config": str(self.config)}
        self._server = None

    def __enter__(self):
        self.start()
        self.rclone("mkdir", "store:backups")
        return self

    def __exit__(self, *_):
        self.stop()
        self._ports.release()

    def start(self):
        env = {"HOME": str(self.folder), "MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": self.secret}
        # Left alone, it would ask its makers for updates, and open a console on every address.
        env |= {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}
        command = [self._program, "server", "--quiet", f"--address={self.address}:{self.port}", self.folder / "data"]
        self._server = Process(command, env=env)
        wait_until(self._ready, "the S3 server to serve")

    def stop(self):
        if self._server:
            self._server.kill()
        self._server = None

    def _ready(self):
        connection = http.client.HTTPConnection(self.address, self.port, timeout=5)
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()

    def rclone(self, *arguments):
        return Process(["rclone", f"--config={self.config}", *arguments], env={"PATH": os.environ["PATH"]}).wait()

    def names(self, cluster="test"):
        return sorted(self.rclone("lsf", f"{self.to}/{cluster}").stdout.split())

    def config_with_least_rights(self):
        """For a client that may list the bucket and read, write and delete in it, and nothing else."""
        rights = {"backups": ["s3:ListBucket"], "backups/*": ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]}
        statements = [
            {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": actions, "Resource": [f"arn:aws:s3:::{what}"]}
            for what, actions in rights.items()
        ]
        policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"tester:{self.secret}"]
        digest = f"x-amz-content-sha256: {hashlib.sha256(policy.encode()).hexdigest()}"
        url = f"http://{self.address}:{self.port}/backups?policy="
        Process([installed("curl"), "--noproxy", "*", "-fsS", "-XPUT", *signed, "-H", digest, "-d", policy, url]).wait()
        limited = self.folder / "limited.conf"
        limited.write_text(self.config.read_text().partition("access_key_id")[0])
        return str(limited)
