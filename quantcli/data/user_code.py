"""Load a function that the user names as FILE.py:FUNCTION."""

import functools
import hashlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from quantcli.errors import InputError, first_line


def function_file(spec: str) -> Path:
    return Path(spec.rpartition(":")[0]).expanduser()


def load_function(spec: str, flag: str) -> Callable[..., Any]:
    """Run the file as a module and return the function. `flag` is named in messages."""
    path = function_file(spec)
    name = spec.rpartition(":")[2]
    if path.suffix != ".py" or not name.isidentifier():
        raise InputError(f"{flag} {spec}: expected FILE.py:FUNCTION.")
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path given to {flag}.")
    members = _run(path.resolve(), spec, flag)
    function = members.get(name)
    if not callable(function):
        found = [key for key, value in members.items() if callable(value) and key[0] != "_"]
        raise InputError(
            f"{path}: has no function {name!r} (it has: {', '.join(found) or 'none'}). "
            f"Check the name given to {flag}."
        )

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        with importing_neighbours(spec):
            return function(*arguments)

    return call


@contextmanager
def importing_neighbours(spec: str) -> Iterator[None]:
    """While the user's code runs, and only then, it may import the files beside it."""
    folder = str(function_file(spec).resolve().parent)
    if folder in sys.path:
        yield
        return
    sys.path.append(folder)
    try:
        yield
    finally:
        with suppress(ValueError):  # the code may have replaced the list
            sys.path.remove(folder)


def failure(error: BaseException, spec: str, flag: str) -> InputError:
    """An exception from the user's code as one message, with the line of theirs that raised it."""
    path = function_file(spec)
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename) == path.resolve()]
    where = f"{path}:{lines[-1]}" if lines else path
    return InputError(
        f"{where}: raised {type(error).__name__}: {first_line(error)}. "
        f"Fix the code given to {flag}."
    )


def _run(path: Path, spec: str, flag: str) -> dict[str, Any]:
    # A name of its own, so that a file called random.py does not replace the real module.
    name = f"_quantcli_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    module_spec = importlib.util.spec_from_file_location(name, path)
    assert module_spec is not None  # a .py file always has one
    module = sys.modules[name] = importlib.util.module_from_spec(module_spec)
    try:
        with importing_neighbours(spec):
            # Compiled here, so that no __pycache__ appears beside the user's file.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise failure(error, spec, flag) from error
    return vars(module)
