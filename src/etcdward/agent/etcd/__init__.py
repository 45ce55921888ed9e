"""etcd's releases, data and ports, whatever runs it."""
