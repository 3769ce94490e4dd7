"""The `unsmear` command."""

import os

# After each small fit, OpenBLAS's threads would spin for 0.1 s, so that one viewer cost a server half a core.
# This has them sleep after 2**16 cycles. It is read when NumPy is imported.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
