"""Whole recordings: reading them, finding the reference in them, equalizing them and reporting on it."""
