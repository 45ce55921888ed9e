"""Certificates, endpoints and settings for etcd's clients."""
