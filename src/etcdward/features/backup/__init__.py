"""Taking, listing, checking and fetching backups."""
