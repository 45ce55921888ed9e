"""Taking, copying and trying backups."""
