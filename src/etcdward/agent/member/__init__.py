"""This host's member, under whichever supervisor: starting it, stopping it, and asking it."""
