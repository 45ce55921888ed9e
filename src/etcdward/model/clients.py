"""The programs for which `cert issue --for` prints settings."""

from typing import Literal

from etcdward.model.reports import ClientFiles

Client = Literal["patroni", "kubeadm", "apisix", "prometheus"]


class ClientSettings(ClientFiles, frozen=True):
    """The paths are on this machine. `settings` is YAML for the client, with what is left to do in comments."""

    settings: str = ""
