"""What a member's host should hold: flags, scripts and service files. Pure."""
