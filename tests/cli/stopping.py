"""python -m tests.cli.stopping: run commands, and stop each at a chosen moment.

It reads a job a line as JSON, and answers likewise. Each job is a fork of this process, which has
paid for the imports once. A moment is counted in operations on files and processes, where a stop
can do harm, so a seed gives the same moments on a slow machine as on a fast one.
"""

import atexit
import importlib
import json
import os
import resource
import signal
import sys
import tempfile

from quantcli.calibration import checkpoint
from quantcli.cli import main
from quantcli.search import journal

_OPERATIONS = ("open", "os.", "shutil.", "tempfile.", "subprocess.", "fcntl.")
_CODE = (".py", ".pyc", ".so")


def run(job, report):
    count = 0

    def watch(event, details):
        nonlocal count
        if not event.startswith(_OPERATIONS) or event in ("os.kill", "os.killpg"):
            return
        if event == "open" and str(details[0]).endswith(_CODE):
            return
        count += 1
        if count == job["moment"] and job["stop"] == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (job["room"], job["room"]))
        elif count == job["moment"]:
            os.killpg(0, getattr(signal, job["stop"]))

    os.setsid()
    os.chdir(job["folder"])
    os.environ["TMPDIR"] = tempfile.tempdir = job["scratch"]
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(0, 1)
    os.dup2(report, 2)
    sys.addaudithook(watch)
    status = main(job["arguments"])
    job["moment"] = None
    print(f"\noperations: {count}", file=sys.stderr, flush=True)
    atexit._run_exitfuncs()
    os._exit(status)


def serve():
    for module in ("cli.program", "pipeline.quantize", "pipeline.calibrate"):
        importlib.import_module(f"quantcli.{module}")
    importlib.import_module("scipy.linalg")
    checkpoint._FEWEST_SECONDS_APART = checkpoint._WORK_PER_SAVE = journal._SECONDS_APART = 0
    signal.signal(signal.SIGINT, signal.default_int_handler)  # whatever started the tests
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    for line in sys.stdin:
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            run(json.loads(line), writing)
        os.close(writing)
        with os.fdopen(reading, errors="replace") as errors:
            said = errors.read()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        print(json.dumps([status, said]), flush=True)


if __name__ == "__main__":
    serve()
