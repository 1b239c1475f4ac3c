"""Operator libraries of the user's own, and the error for a model that needs one."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import onnxruntime as ort

from quantcli.errors import InputError, UnknownOperatorError, first_line
from quantcli.files import PathLike

_libraries = ContextVar[tuple[Path, ...]]("libraries", default=())
# What the runtime says of an operator in another domain, and of one in the default domain.
_UNKNOWN = re.compile(r"(\S+)\(-?\d+\) is not a registered function/op|No Op registered for (\S+)")


@contextmanager
def custom_ops(libraries: Iterable[PathLike]) -> Iterator[None]:
    """Every `OnnxRuntime` made in the block loads the libraries, whatever thread it then runs in.

    A missing or bad library is refused here, before any work is done.
    """
    # Absolute, or the system would look for a bare name in its own folders.
    paths = tuple(dict.fromkeys(Path(library).absolute() for library in libraries))
    register(paths, ort.SessionOptions())
    token = _libraries.set(paths)
    try:
        yield
    finally:
        _libraries.reset(token)


def current_libraries() -> tuple[Path, ...]:
    return _libraries.get()


def register(libraries: Iterable[Path], options: ort.SessionOptions) -> None:
    """Only once for one `options`: the runtime refuses a domain that is registered twice."""
    for library in libraries:
        if not library.is_file():
            raise InputError(
                f"--custom-ops {library}: no such file. Check the path; with --scheduler, every "
                "worker needs the library at the same path."
            )
        try:
            options.register_custom_ops_library(str(library))
        except Exception as error:  # the runtime's errors share no base class
            raise InputError(
                f"--custom-ops {library}: ONNX Runtime {ort.__version__} cannot load it. Give a "
                "shared library, built for this machine, that exports RegisterCustomOps. It "
                f"says: {first_line(error)}"
            ) from error


def refuse_unknown_operator(label: str, error: Exception) -> None:
    """Raise if `error`, from opening a session, is for want of an operator."""
    if found := _UNKNOWN.search(str(error)):
        raise UnknownOperatorError(
            f"{label}: ONNX Runtime cannot load it, as it has no operator {found[1] or found[2]} "
            "at this model's opset. Give the library that defines it with --custom-ops LIBRARY, "
            "or export the model without it."
        ) from error
