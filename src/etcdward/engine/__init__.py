"""Observe, lock, execute and repeat; the Python API."""
