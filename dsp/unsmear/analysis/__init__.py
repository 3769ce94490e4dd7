"""Measuring equalizers on simulated links, beside what is possible."""
