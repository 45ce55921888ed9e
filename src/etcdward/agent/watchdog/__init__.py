"""The process that watches a member and runs its scheduled jobs. `loop` is where it starts."""
