"""Plans that are approved once and carried out later: saved ones, and upgrades in steps."""
