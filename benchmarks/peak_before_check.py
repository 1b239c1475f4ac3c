"""Quantize to int4 and note the peak memory when the check starts, which loads whole models.

python -m benchmarks.peak_before_check MODEL.onnx OUT.onnx PEAK.json
"""

import json
import resource
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from benchmarks.process import megabytes
from quantcli import Config, quantize

T = TypeVar("T")


def peak_mb() -> float:
    return megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def main(model: str, output: str, record: str) -> None:
    peaks = []

    def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
        if label.startswith("Checking"):
            peaks.append(peak_mb())
        return items

    quantize(model, None, output, Config(mode="weights", weights="int4"), progress=progress)
    # With no check there is nothing to leave out.
    Path(record).write_text(json.dumps(peaks[0] if peaks else peak_mb()))


if __name__ == "__main__":
    main(*sys.argv[1:])
