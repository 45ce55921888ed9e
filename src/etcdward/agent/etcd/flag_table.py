"""Every flag of etcd 3.4 to 3.7, by the kind of value it takes. No one release has them all."""

from __future__ import annotations


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


BOOLEANS = _names("""
    auto-tls client-cert-auth debug discovery-insecure-skip-tls-verify discovery-insecure-transport
    enable-distributed-tracing enable-grpc-gateway enable-log-rotation enable-pprof enable-v2
    experimental-compact-hash-check-enabled experimental-enable-distributed-tracing
    experimental-enable-lease-checkpoint experimental-enable-lease-checkpoint-persist
    experimental-initial-corrupt-check experimental-memory-mlock experimental-peer-skip-client-san-verification
    experimental-stop-grpc-service-on-defrag experimental-txn-mode-write-with-shared-buffer force-new-cluster
    initial-election-tick-advance memory-mlock next-cluster-version-compatible peer-auto-tls peer-client-cert-auth
    peer-skip-client-san-verification pre-vote socket-reuse-address socket-reuse-port strict-reconfig-check
    unsafe-no-fsync version
""")

DURATIONS = _names("""
    backend-batch-interval compact-hash-check-time compaction-sleep-interval corrupt-check-time discovery-dial-timeout
    discovery-keepalive-time discovery-keepalive-timeout discovery-request-timeout downgrade-check-time
    experimental-compact-hash-check-time experimental-compaction-sleep-interval experimental-corrupt-check-time
    experimental-downgrade-check-time experimental-warning-apply-duration
    experimental-warning-unary-request-duration experimental-watch-progress-notify-interval grpc-keepalive-interval
    grpc-keepalive-min-time grpc-keepalive-timeout raft-read-timeout raft-write-timeout warning-apply-duration
    warning-unary-request-duration watch-progress-notify-interval
""")

NUMBERS = _names("""
    auth-token-ttl backend-batch-limit bcrypt-cost bootstrap-defrag-threshold-megabytes compaction-batch-limit
    distributed-tracing-sampling-rate election-timeout experimental-bootstrap-defrag-threshold-megabytes
    experimental-compaction-batch-limit experimental-distributed-tracing-sampling-rate
    experimental-snapshot-catchup-entries heartbeat-interval max-concurrent-streams max-learners max-request-bytes
    max-snapshots max-txn-ops max-wals proxy-dial-timeout proxy-failure-wait proxy-read-timeout proxy-refresh-interval
    proxy-write-timeout quota-backend-bytes self-signed-cert-validity snapshot-catchup-entries snapshot-count
""")

TEXTS = _names("""
    advertise-client-urls auth-token auto-compaction-mode auto-compaction-retention backend-bbolt-freelist-type
    cert-file cipher-suites client-cert-allowed-hostname client-cert-file client-crl-file client-key-file config-file
    cors data-dir discovery discovery-cacert discovery-cert discovery-endpoints discovery-fallback discovery-key
    discovery-password discovery-proxy discovery-srv discovery-srv-name discovery-token discovery-user
    distributed-tracing-address distributed-tracing-instance-id distributed-tracing-service-name
    experimental-backend-bbolt-freelist-type experimental-distributed-tracing-address
    experimental-distributed-tracing-instance-id experimental-distributed-tracing-service-name experimental-enable-v2v3
    feature-gates host-whitelist initial-advertise-peer-urls initial-cluster initial-cluster-state
    initial-cluster-token key-file listen-client-http-urls listen-client-urls listen-metrics-urls listen-peer-urls
    log-format log-level log-output log-outputs log-package-levels log-rotation-config-json logger metrics name
    peer-cert-allowed-cn peer-cert-allowed-hostname peer-cert-file peer-client-cert-file peer-client-key-file
    peer-crl-file peer-key-file peer-trusted-ca-file proxy tls-max-version tls-min-version trusted-ca-file
    v2-deprecation wal-dir
""")

FLAGS = BOOLEANS | DURATIONS | NUMBERS | TEXTS

# Left from etcd 0.4: still accepted, with or without `=value`, and then dropped.
RETIRED = _names("""
    cluster-active-size cluster-remove-delay cluster-sync-interval config force max-result-buffer max-retry-attempts
    peer-election-timeout peer-heartbeat-interval retry-interval snapshot test.coverprofile test.outputdir v vv
""")

_BOTH_PORTS = "cert-file key-file client-cert-file client-key-file client-cert-auth trusted-ca-file auto-tls"

# The keys of a config file that are not named after their flag. A dot joins a section to its key.
_RENAMED = {
    **{f"client-transport-security.{key}": key for key in _BOTH_PORTS.split()},
    **{f"peer-transport-security.{key}": f"peer-{key}" for key in _BOTH_PORTS.split()},
    "client-transport-security.allowed-hostname": "client-cert-allowed-hostname",
    "peer-transport-security.allowed-cn": "peer-cert-allowed-cn",
    "peer-transport-security.allowed-hostname": "peer-cert-allowed-hostname",
    "peer-transport-security.skip-client-san-verification": "peer-skip-client-san-verification",
    "experimental-snapshot-catch-up-entries": "experimental-snapshot-catchup-entries",
    "socket-options.reuse-address": "socket-reuse-address",
    "socket-options.reuse-port": "socket-reuse-port",
    "discovery-config.token": "discovery-token",
    "discovery-config.client.endpoints": "discovery-endpoints",
    "discovery-config.client.dial-timeout": "discovery-dial-timeout",
    "discovery-config.client.request-timeout": "discovery-request-timeout",
    "discovery-config.client.keepalive-time": "discovery-keepalive-time",
    "discovery-config.client.keepalive-timeout": "discovery-keepalive-timeout",
    "discovery-config.client.auth.username": "discovery-user",
    "discovery-config.client.auth.password": "discovery-password",
    **{
        f"discovery-config.client.secure.{key}": f"discovery-{key}"
        for key in ("cert", "key", "cacert", "insecure-transport", "insecure-skip-tls-verify")
    },
}
_NOT_IN_FILES = _names("config-file version client-crl-file peer-crl-file raft-read-timeout raft-write-timeout")

FLAG_OF_FILE_KEY = {name: name for name in FLAGS - _NOT_IN_FILES - set(_RENAMED.values())} | _RENAMED
