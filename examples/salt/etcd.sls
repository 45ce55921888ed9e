# One etcd member on each Kubernetes master. The first time only:
#   salt-call state.apply etcd pillar='{"etcd": {"create": true}}'
{% set roles = grains.get("roles") or [] %}
{% if "kubernetes-master" in ([roles] if roles is string else roles) %}

{% set etcd = pillar.get("etcd", {}) %}
{% set path = etcd.get("spec", "/etc/etcdward/etcdward.toml") %}
{% set servers = grains.get("etcd_servers") or "127.0.0.1" %}
{% set spec -%}
name = "kubernetes"

[etcd]
version = {{ etcd.get("version", "3.5.33") | string | json }}
source = {{ etcd.get("source", "upstream") | json }}

[members."{hostname}"]
ssh = "local"
address = {{ (servers if servers is string else servers | first) | json }}
supervisor = {{ etcd.get("supervisor", "auto") | json }}
{% endset %}

etcd:
  # The file is for running `etcdward status` and the like by hand.
  file.managed:
    - name: {{ path | json }}
    - contents: {{ spec | json }}
    - makedirs: true
  etcdward.applied:
    - name: {{ path | json }}
    - contents: {{ spec | json }}
    - create: {{ etcd.get("create", false) | json }}
    # A lone member cannot restart without a gap.
    - allow_downtime: {{ etcd.get("allow_downtime", false) | json }}
    - require:
        - file: etcd

{% else %}

# salt-call counts a run with no state at all as a failure.
etcd is for masters only:
  test.nop

{% endif %}
