"""Make Ctrl-C, SIGTERM and SIGHUP unwind the stack, so that scratch files are removed."""

import os
import signal
import sys
import threading

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")
_RETRY_SECONDS = 0.02


class StopSignals:
    """In its block, each of them raises KeyboardInterrupt, unless it is ignored, as by nohup."""

    def __init__(self) -> None:
        # Libraries turn a KeyboardInterrupt into other errors, so its type is not enough to go by.
        self.received: signal.Signals | None = None

    def __enter__(self) -> None:
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
        self._handlers = {
            number: signal.signal(number, self._stop)
            for number in numbers
            if in_main_thread and signal.getsignal(number) not in (signal.SIG_IGN, None)
        }
        self._hook = sys.unraisablehook
        sys.unraisablehook = self._stop_again

    def __exit__(self, *_: object) -> None:
        sys.unraisablehook = self._hook
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._stop:
                signal.signal(number, handler)

    def _stop(self, number: int, _: object) -> None:
        self.received = signal.Signals(number)
        if self.received.name == "SIGHUP":  # a closed terminal sends two, and the run must tidy up
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    def _stop_again(self, lost: "sys.UnraisableHookArgs") -> None:
        """Python prints and drops an exception that is raised inside a finalizer."""
        if not (self.received and isinstance(lost.exc_value, KeyboardInterrupt)):
            self._hook(lost)
            return
        signal.signal(self.received, self._stop)
        threading.Timer(_RETRY_SECONDS, os.kill, (os.getpid(), self.received)).start()
