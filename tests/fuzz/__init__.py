"""Bad input for the parsers that etcdward has of its own; see docs/development.md."""
