"""The tests fill every core, so they compile in their own processes. The programs that they start use workers."""

import gc

from unsmear.jit import workers

workers.submit = lambda *_: None
gc.set_threshold(100_000)  # the usual one would take a tenth of the compiler's time
