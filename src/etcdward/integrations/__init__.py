"""etcdward inside Salt and Ansible. Neither is a dependency: they import this, not the other way round."""
