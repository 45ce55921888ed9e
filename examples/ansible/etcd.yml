# ansible-playbook etcd.yml --check --diff
# The first time only, add: -e etcd_create=true
- name: Keep the etcd cluster as its spec says
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Apply the spec
      etcdward.etcd.cluster:
        path: "{{ etcd_spec | default(playbook_dir ~ '/etcdward.toml') }}"
        create: "{{ etcd_create | default(false) }}"
        allow_downtime: "{{ etcd_allow_downtime | default(false) }}"
