"""Estimators that the streams and the recordings share. They know samples and symbols, and nothing of an equalizer."""
