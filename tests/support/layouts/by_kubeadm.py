"""A control plane that the real kubeadm sets up, without a controller manager or a scheduler."""

import json
from types import SimpleNamespace

from tests.support.clients import fetched
from tests.support.layouts.host import Layout
from tests.support.pods import MANIFEST, MANIFESTS
from tests.support.waiting import wait_until

VERSION = "v1.34.3"
CONFIG, PKI = "/root/kubeadm.yaml", "/etc/kubernetes/pki"
_API = "kubeadm.k8s.io/v1beta4"


def _prepare(old, name, *documents):
    old.lab.import_image(f"localhost/etcd:{old.version}-0", old.programs, name)
    program = (fetched("kubernetes") / "kubeadm").read_bytes()
    old.lab.exec(name, "install", "/dev/stdin", "/usr/local/bin/kubeadm", input=program)
    old.lab.exec(
        name, "tee", CONFIG, input="\n---\n".join(json.dumps({"apiVersion": _API, **each}) for each in documents)
    )


def _init(host):
    old, lab = host.cluster, host.cluster.lab
    cluster = {"kind": "ClusterConfiguration", "kubernetesVersion": VERSION, "imageRepository": "localhost"}
    cluster |= {"controlPlaneEndpoint": f"{host.address}:6443", "etcd": {"local": {"imageTag": f"{old.version}-0"}}}
    _prepare(
        old, host.name, {"kind": "InitConfiguration", "localAPIEndpoint": {"advertiseAddress": host.address}}, cluster
    )
    for phase in ("certs all", "kubeconfig all", "etcd local"):
        lab.sh(host.name, f"kubeadm init phase {phase} --config {CONFIG}")

    def pair(stem):
        return SimpleNamespace(
            **{part: lab.sh(host.name, f"cat {PKI}/{stem}.{end}") for part, end in (("cert", "crt"), ("key", "key"))}
        )

    old.ca, old.client = pair("etcd/ca"), pair("apiserver-etcd-client")


def start_api_server(old):
    """Until then the kubelet stands alone, and so replaces a pod in seconds even while etcd is down."""
    lab, first = old.lab, old.members[0]
    (images := old.ours.folder / "apiserver-image").mkdir()
    (images / "kube-apiserver").symlink_to(fetched("kubernetes") / "kube-apiserver")
    lab.import_image(f"localhost/kube-apiserver:{VERSION}", images, first)
    lab.sh(first, f"kubeadm init phase control-plane all --config {CONFIG}")
    options = f"--kubeconfig=/etc/kubernetes/kubelet.conf --node-ip={lab.address(first)}"
    lab.sh(first, f"sed -i 's|^ExecStart=.*|& {options}|' /etc/systemd/system/kubelet.service")
    runtime = "containerRuntimeEndpoint: unix:///run/containerd/containerd.sock"
    head = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration"
    lab.exec(first, "tee", "/var/lib/kubelet/instance-config.yaml", input=f"{head}\n{runtime}\n")
    lab.sh(first, "systemctl daemon-reload; systemctl restart kubelet")
    # The later commands of kubeadm read these from the API server, for which the first waits a minute.
    for phase in ("upload-config all", "bootstrap-token"):
        lab.sh(first, f"kubeadm init phase {phase} --config {CONFIG}")


def upgrade_node(old):
    """What kubeadm prints. It has to find etcd, even though it is told to leave it alone."""
    lab, first = old.lab, old.members[0]
    client = f"--cert {PKI}/apiserver-kubelet-client.crt --key {PKI}/apiserver-kubelet-client.key"
    ready = f"curl -ksfm 5 {client} https://{lab.address(first)}:6443/api/v1/nodes/{first} -o /dev/null && echo ok || :"
    wait_until(lambda: lab.sh(first, ready) == "ok", "the API server to dial etcd again", 300, interval=1)
    return lab.sh(first, "kubeadm upgrade node phase control-plane --etcd-upgrade=false", timeout=300)


def join(old, name):
    """The steps of a control plane's join that concern etcd."""
    lab, first = old.lab, old.members[0]
    lab.up(name, kind="kubelet")
    joining = {"kind": "JoinConfiguration", "discovery": {"file": {"kubeConfigPath": "/etc/kubernetes/admin.conf"}}}
    _prepare(old, name, joining | {"controlPlane": {"localAPIEndpoint": {"advertiseAddress": lab.address(name)}}})
    shared = lab.sh(
        first,
        f"tar -c /etc/kubernetes/admin.conf {PKI}/ca.* {PKI}/sa.* {PKI}/front-proxy-ca.* {PKI}/etcd/ca.* | base64",
    )
    lab.sh(name, f"base64 -d | tar -xC /; mkdir -p {MANIFESTS}", input=shared)
    for phase in ("control-plane-prepare certs", "etcd-join"):
        lab.sh(name, f"kubeadm join phase {phase} --config {CONFIG}", timeout=300)


KUBEADM = Layout(_init, MANIFEST, kind="kubelet", ca="etcd-ca")
