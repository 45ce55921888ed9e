"""One kube-apiserver on loopback, and a client that keeps writing to it."""

import http.client
import json
import secrets
import ssl
import threading
from contextlib import closing, contextmanager

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from etcdward.core.x509 import pki
from tests.support.clients import fetched
from tests.support.process import Process
from tests.support.waiting import wait_until

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
_PATIENCE = 300


class ApiServer:
    """All that it knows of etcd is `etcd_flags`."""

    def __init__(self, cluster, etcd_flags):
        folder = cluster.folder / "apiserver"
        folder.mkdir()
        self._port, self._token = cluster.ports.take(), secrets.token_hex()
        key = pki.new_key().private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
        (folder / "accounts.key").write_bytes(key)
        (folder / "tokens").write_text(f"{self._token},test,test,system:masters\n")
        own = {
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": self._port,
            "cert-dir": folder,
            "token-auth-file": folder / "tokens",
            "service-account-key-file": folder / "accounts.key",
            "service-account-signing-key-file": folder / "accounts.key",
            "service-account-issuer": "https://localhost",
            "service-cluster-ip-range": "10.96.0.0/24",
        }
        flags = [*etcd_flags, *(f"--{name}={value}" for name, value in own.items())]
        self.process = Process([fetched("kubernetes") / "kube-apiserver", *flags], env={})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.process.output[-3000:])
        self.process.kill()

    def request(self, method, path, body=None):
        """The status and the text; 0 if there was no answer."""
        assert self.process.returncode is None, "kube-apiserver has ended"
        # Its certificate is one that it made for itself.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        with closing(http.client.HTTPSConnection("127.0.0.1", self._port, timeout=90, context=context)) as connection:
            try:
                connection.request(method, path, body and json.dumps(body), headers)
                response = connection.getresponse()
                return response.status, response.read().decode()
            except (OSError, http.client.HTTPException) as error:
                return 0, str(error)

    def insist(self, method, path, body=None, good=(200,)):
        """Try again as Kubernetes' own clients do. Returns the last text, and the answers that came before it."""
        answers = []

        def done():
            answers.append(self.request(method, path, body))
            return answers[-1][0] in good

        wait_until(done, f"{method} {path}", _PATIENCE, interval=0.5)
        return answers[-1][1], answers[:-1]

    def create(self, name):
        """409 is for a try that had worked after all."""
        return self.insist("POST", CONFIG_MAPS, {"metadata": {"name": name}}, good=(201, 409))[1]

    def names(self, cached=False):
        text = self.insist("GET", CONFIG_MAPS + "?resourceVersion=0" * cached)[0]
        return {item["metadata"]["name"] for item in json.loads(text)["items"]}

    @contextmanager
    def writing(self):
        """Yields the names created so far, and the answers that called for another try."""
        created, setbacks, stop = [], [], threading.Event()

        def write():
            while not stop.wait(0.25):
                name = f"written-{len(created)}"
                setbacks.extend(self.create(name))
                created.append(name)

        thread = threading.Thread(target=write, daemon=True)
        thread.start()
        try:
            yield created, setbacks
            assert thread.is_alive(), "the writer gave up"
        finally:
            stop.set()
            thread.join(_PATIENCE)
