"""Upgrades and downgrades."""
