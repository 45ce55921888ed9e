"""Files, processes, locks and sockets of a Linux host."""
