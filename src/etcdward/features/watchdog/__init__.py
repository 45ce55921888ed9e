"""Installing and pausing the watchdogs."""
