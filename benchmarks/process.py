"""Wall time and peak memory of a whole process."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


class ToolFailed(Exception):
    """A measured process did not exit with status 0."""


def measure(command: Sequence[str | Path], log: Path) -> dict[str, float]:
    """Run `command` with its output in `log`, and give its `seconds` and `peak_mb`."""
    # On Linux a child's peak starts at its parent's, so a small launcher stands between.
    launcher = [sys.executable, "-m", "benchmarks.process", *map(str, command)]
    with log.open("w") as output:
        done = subprocess.run(launcher, stdout=subprocess.PIPE, stderr=output, cwd=ROOT)
    if done.returncode:
        raise ToolFailed(f"exit status {done.returncode}; see {log}")
    return json.loads(done.stdout)


def megabytes(max_rss: int) -> float:
    """`ru_maxrss` is in bytes on macOS and in kilobytes elsewhere."""
    return max_rss / (2**20 if sys.platform == "darwin" else 2**10)


def launch(command: list[str]) -> int:
    start = time.perf_counter()
    child = os.posix_spawnp(
        command[0], command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)]
    )
    _, status, usage = os.wait4(child, 0)
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "peak_mb": megabytes(usage.ru_maxrss)}))
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code  # a signal, as a shell reports it


if __name__ == "__main__":
    sys.exit(launch(sys.argv[1:]))
