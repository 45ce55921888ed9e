"""Running clusters on lab hosts, as other tools leave them: `by_hand`, `by_tools` and `cluster.OldCluster`."""
