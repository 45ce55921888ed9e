"""The tables [tls] and [auth], as they are written."""

from typing import Annotated, Literal

from etcdward.spec.file.form_basics import Prefix, SecretTable, Table, about
from etcdward.spec.model import ClientAuth, TlsMode


class TlsTable(Table, frozen=True):
    mode: Annotated[
        TlsMode,
        about(
            "With `auto`, etcdward creates a certificate authority (CA) and issues the certificates. With "
            "`external`, you supply them. With `off`, nothing is encrypted."
        ),
    ] = "auto"
    client_auth: Annotated[
        ClientAuth,
        about(
            "With `login`, a client needs a certificate, and etcd takes its common name as the user name. With "
            "`certificate`, a client needs one to connect, but logs in with a password if authentication is on. "
            "With `none`, a client needs no certificate."
        ),
    ] = "login"
    ca_key: Annotated[
        SecretTable | None,
        about(
            "In mode `auto`, a secret that holds the CA's private key. Without it, that key is kept on every "
            "member's host."
        ),
    ] = None
    lifetime: Annotated[
        str | None,
        about(
            "In mode `auto`, how long the members' certificates last. The hosts renew them when a third of that is "
            "left. Default: three years.",
            "90d",
        ),
    ] = None
    operator_lifetime: Annotated[
        str | None,
        about("In mode `auto`, how long the certificate that `env` writes lasts. Default: three years.", "12h"),
    ] = None
    files_on: Annotated[
        Literal["operator", "hosts"],
        about(
            "In mode `external`, where the files below are. With `operator`, etcdward sends them from your machine. "
            "With `hosts`, etcd reads them where another program keeps them on each host."
        ),
    ] = "operator"
    ca: Annotated[str | None, about("In mode `external`, the PEM file of the CA certificates to trust.")] = None
    cert: Annotated[
        str | None,
        about("In mode `external`, the file of each member's certificate. `{name}` stands for the member's name."),
    ] = None
    key: Annotated[
        str | None,
        about("In mode `external`, the file of each member's private key. `{name}` stands for the member's name."),
    ] = None
    admin_cert: Annotated[
        str | None,
        about(
            "In mode `external`, the client certificate with which etcdward itself connects to etcd. Default, with "
            "files on the hosts: `client_cert`, or else `cert`."
        ),
    ] = None
    admin_key: Annotated[str | None, about("In mode `external`, the private key of `admin_cert`.")] = None
    peer_ca: Annotated[
        str | None,
        about("In mode `external`, the CA certificates to trust on the peer port. Default: the same as `ca`."),
    ] = None
    peer_cert: Annotated[
        str | None,
        about("In mode `external`, the certificate that a member shows to its peers. Default: the same as `cert`."),
    ] = None
    peer_key: Annotated[
        str | None, about("In mode `external`, the private key of `peer_cert`. Default: the same as `key`.")
    ] = None
    client_cert: Annotated[
        str | None,
        about(
            "In mode `external`, a client certificate with which a member connects to etcd, for a `cert` that allows "
            "only `serverAuth`. It needs etcd 3.5 or later."
        ),
    ] = None
    client_key: Annotated[str | None, about("In mode `external`, the private key of `client_cert`.")] = None
    peer_client_cert: Annotated[
        str | None,
        about(
            "In mode `external`, the same for connections to its peers. Default: `client_cert`, unless `peer_cert` "
            "is set."
        ),
    ] = None
    peer_client_key: Annotated[str | None, about("In mode `external`, the private key of `peer_client_cert`.")] = None


class MemberTlsTable(Table, frozen=True):
    ca: Annotated[str | None, about("In place of `tls.ca`.")] = None
    cert: Annotated[str | None, about("In place of `tls.cert`.")] = None
    key: Annotated[str | None, about("In place of `tls.key`.")] = None
    admin_cert: Annotated[str | None, about("In place of `tls.admin_cert`.")] = None
    admin_key: Annotated[str | None, about("In place of `tls.admin_key`.")] = None
    peer_ca: Annotated[str | None, about("In place of `tls.peer_ca`.")] = None
    peer_cert: Annotated[str | None, about("In place of `tls.peer_cert`.")] = None
    peer_key: Annotated[str | None, about("In place of `tls.peer_key`.")] = None
    client_cert: Annotated[str | None, about("In place of `tls.client_cert`.")] = None
    client_key: Annotated[str | None, about("In place of `tls.client_key`.")] = None
    peer_client_cert: Annotated[str | None, about("In place of `tls.peer_client_cert`.")] = None
    peer_client_key: Annotated[str | None, about("In place of `tls.peer_client_key`.")] = None


class UserTable(Table, frozen=True):
    roles: Annotated[
        list[str],
        about("The user's roles. Each is defined in `auth.roles`, or is etcd's built-in role `root`.", ["app"]),
    ] = []
    password: Annotated[
        SecretTable | None,
        about(
            "A secret that holds the password. Without one, the user logs in with a certificate whose common "
            "name is the user's name."
        ),
    ] = None


class RoleTable(Table, frozen=True):
    read: Annotated[list[Prefix], about("Key prefixes that the role may read.", ["/app/"])] = []
    write: Annotated[list[Prefix], about("Key prefixes that the role may write.", ["/app/"])] = []
    readwrite: Annotated[list[Prefix], about("Key prefixes that the role may read and write.", ["/app/"])] = []


class AuthTable(Table, frozen=True):
    enabled: Annotated[
        bool, about("Whether authentication is on, so that clients must log in and etcd enforces their roles.")
    ] = True
    tokens: Annotated[
        Literal["simple", "jwt"],
        about(
            "What a client gets when it logs in with a password. A `simple` token is lost when its member restarts. "
            "With `jwt`, etcdward makes a key that all members share, and tokens outlive restarts."
        ),
    ] = "simple"
    users: Annotated[
        dict[str, UserTable],
        about("One table for each user. Users that exist in etcd but are not named here are left alone."),
    ] = {}
    roles: Annotated[dict[str, RoleTable], about("One table for each role.")] = {}
