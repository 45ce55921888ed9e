"""Starting, restarting, adding and removing members."""
