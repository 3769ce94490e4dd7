"""The `unsmear` command."""
