"""Points out I/O and chance in workflow code that would make a replay differ from the first execution.

It reads `run`, the signal handlers, and the application code that they call. A function that is only
handed over, as to `ctx.step`, is not called, so it is not read. What cannot be resolved is not reported.

`survey` finds the functions, `reader` reads one, `meanings` says what a name refers to, and `rules` what
is wrong with calling it. This folder may import the rest of `runtime`; the engine never imports it.
"""

from .rules import Finding
from .survey import direct_io

__all__ = ["Finding", "direct_io"]
