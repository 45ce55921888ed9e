"""The TOML file that describes a cluster, and what is known of etcd's releases and flags."""
