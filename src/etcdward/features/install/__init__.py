"""Checking a host, and putting etcd on it."""
