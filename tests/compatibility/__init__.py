"""What past releases promised, and stored. See docs/development.md."""
