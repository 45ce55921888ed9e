"""Taking etcdward off the hosts, and leaving etcd running."""
