"""Who changed the cluster, when, and with which spec."""
