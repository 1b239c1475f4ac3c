"""Stand between a program and its signals, so that it gets each once, as if it ran alone.

A terminal or `kill -- -GROUP` signals the whole process group, and the program has that signal
already. A second Ctrl-C would cut its shutdown short. A supervisor signals this process alone, and
that one must be passed on. A handler cannot see which it was, so an idle witness process waits in
the group: a signal that has ended it was the group's.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_WITNESS = ["/bin/sh", "-c", "ulimit -c 0; PATH=$PATH:/bin exec cat"]


class SignalRelay:
    """In its block no signal stops this process, which has a recording to save."""

    def __init__(self) -> None:
        self._program: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        self._witness: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "SignalRelay":
        numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
        # One that is ignored, as by nohup, must stay so for the program to inherit that.
        self._handlers = {
            number: signal.signal(number, self._relay)
            for number in numbers
            if signal.getsignal(number) not in (signal.SIG_IGN, None)
        }
        self._witness = _start_witness()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._witness:
            self._witness.communicate()

    def relay_to(self, program: "subprocess.Popen[bytes]") -> None:
        self._program = program
        for number in self._early:
            program.send_signal(number)

    def _relay(self, number: int, _: object) -> None:
        if sys.platform == "win32":  # a console signals all of its processes
            return
        witness = self._witness
        self._witness = _start_witness()
        if witness:
            witness.communicate()  # the end of its input ends it, unless the signal has
        if self._program is None:
            self._early.append(number)
            return
        was_for_group = witness is not None and witness.returncode == -number
        with suppress(ProcessLookupError):
            if not (was_for_group and os.getpgid(self._program.pid) == os.getpgrp()):
                self._program.send_signal(number)


def _start_witness() -> "subprocess.Popen[bytes] | None":
    """Without one, as in an image that has no shell, every signal is passed on."""
    try:
        return subprocess.Popen(
            _WITNESS, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    except OSError:
        return None
