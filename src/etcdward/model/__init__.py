"""The values that the other layers pass to each other. Pure: no I/O, clock or randomness."""
