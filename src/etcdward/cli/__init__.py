"""Commands and their output: the only part that prints."""
