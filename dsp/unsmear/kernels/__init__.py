"""All compiled code, and the only place that imports numba."""
