"""Install etcd, keep it running and change it safely."""

__version__ = "0.1.0"
