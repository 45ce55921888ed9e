"""The loop, and what every feature builds on. It imports no feature."""
