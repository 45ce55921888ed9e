"""The real loop against simulated hosts and etcd. See docs/simulation.md."""
