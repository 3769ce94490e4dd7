"""A simulated link: random symbols, a channel and noise."""
