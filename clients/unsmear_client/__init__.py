"""Clients of the unsmear service."""
