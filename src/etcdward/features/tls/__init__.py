"""The CA and the members' certificates."""
