"""The connections to the agents on the hosts."""
