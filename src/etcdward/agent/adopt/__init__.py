"""An etcd that another tool installed: describing it, and taking it over."""
