"""Finds a signal in a file, at the head of a stream or after a loss: its dispersion, carrier and clock."""
