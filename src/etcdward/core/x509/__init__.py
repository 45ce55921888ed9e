"""Certificates, read as etcd reads them."""
