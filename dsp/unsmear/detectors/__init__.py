"""Searches of a trellis, and the posteriors of a trellis and of a slicer."""
