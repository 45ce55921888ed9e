"""Patching and rebooting the hosts in turn, and letting other tools do that."""
