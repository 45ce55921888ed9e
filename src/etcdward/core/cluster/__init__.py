"""What an observation says about the cluster. Pure."""
