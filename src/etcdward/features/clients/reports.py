"""The programs for which `cert issue --for` prints settings."""

from typing import Literal

from etcdward.core.reports import ClientFiles

Client = Literal["patroni", "kubeadm", "apisix", "prometheus"]


class ClientSettings(ClientFiles, frozen=True):
    """A client's files on this machine, and its `settings` as YAML. Comments there say what is left to do."""

    settings: str = ""
