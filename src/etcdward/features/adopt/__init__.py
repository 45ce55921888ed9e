"""Taking over a cluster that something else set up."""
