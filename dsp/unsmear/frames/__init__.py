"""Frames that repeat: where they start, and what their probes on both sides show of a fading channel."""
