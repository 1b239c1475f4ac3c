"""The entry point. It imports next to nothing until a Ctrl-C can be caught."""

import atexit
import gc
from collections.abc import Sequence

_OBJECTS_A_COLLECTION = 50_000
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    # A graph is many small objects that live long, and each full collection walks them all.
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)  # the collections of Python's shutdown take a quarter of a second
    try:
        from quantcli.cli.signals import StopSignals

        with (signals := StopSignals()):
            from quantcli.cli.program import run_program

            return run_program(arguments, signals)
    except KeyboardInterrupt:  # too early to have anything to say, or to tidy up
        return _INTERRUPTED
