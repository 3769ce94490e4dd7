"""The unsmear service."""
