"""Restore and recovery."""
