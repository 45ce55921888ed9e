"""Decisions: from a spec and an observation to the next steps. Pure."""
