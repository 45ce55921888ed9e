"""Measurements of a host, which leave no trace on it."""
