"""The compiled loops, or None where the package was installed without a C compiler."""

from contextlib import suppress
from types import ModuleType

kernels: ModuleType | None = None
with suppress(ImportError):
    from quantcli.calibration import _scan

    kernels = _scan
