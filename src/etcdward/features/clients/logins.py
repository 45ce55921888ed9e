"""Whether a client could log in with what `cert issue --for` would give it."""

import json

from etcdward.core.outcomes import Blocked
from etcdward.features.auth.steps import ROOT
from etcdward.features.clients.reports import Client
from etcdward.spec.model import Spec

# These use the JSON gateway, which takes passwords only. Their keys are under these prefixes by default.
# APISIX reads all from /apisix to /apisiy when it starts, so its prefix has no closing slash.
_GATEWAY_PREFIXES = {"patroni": "/service/", "apisix": "/apisix"}


def has_common_name(client: Client) -> bool:
    """With auth on, the gateway refuses a certificate that has one. Left out now, it stays right when auth goes on."""
    return client == "kubeadm"


def login_obstacle(spec: Spec, client: Client, name: str) -> Blocked | None:
    """For a cluster with auth on. Users that were made by hand, with no [auth] in the spec, are taken on trust."""
    if client == "kubeadm" and (spec.tls.mode == "off" or spec.tls.client_auth != "login"):
        remedy = 'Under [tls], set mode = "auto" and client_auth = "login", and apply.'
        return Blocked("auth is on, and kube-apiserver logs in only by certificate", remedy)
    if spec.auth is None or client == "prometheus":
        return None
    user, key = next((user for user in spec.auth.users if user.name == name), None), json.dumps(name)
    if client == "kubeadm":
        if user and ROOT in user.roles:
            return None
        reason = f"auth is on, and the spec has no user {name} with the role {ROOT}, which kube-apiserver needs"
        lines = [f"[auth.users.{key}]", f'roles = ["{ROOT}"]']
    else:
        if user and user.password:
            return None
        reason = f"auth is on, and the spec has no user {name} with a password, which is how {client} logs in"
        lines = [f"[auth.roles.{client}]", f'readwrite = ["{_GATEWAY_PREFIXES[client]}"]', f"[auth.users.{key}]"]
        lines += [f'roles = ["{client}"]', f'password = {{ file = "{client}.secret" }}']
    return Blocked(reason, "Put the lines above in the spec and apply, or name such a user.", evidence=tuple(lines))
