"""etcd's users, roles and auth switch."""
