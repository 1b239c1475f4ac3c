"""Everything that another machine needs to observe batches, with no disk in common."""

import threading
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import onnx
import onnx_ir as ir

from quantcli import __version__
from quantcli.arrays import Batch
from quantcli.calibration.limited import LimitedTap, open_tap
from quantcli.calibration.observer import Observer
from quantcli.calibration.segmented import SegmentedTap
from quantcli.calibration.statistics import TensorStatistics
from quantcli.calibration.tap import Runtime
from quantcli.errors import InputError
from quantcli.graph.protos import from_proto, to_proto
from quantcli.graph.storage import spill

_opening = threading.Lock()


class Parcel:
    """It pickles with its weights. Each process opens it once, and its threads share that."""

    def __init__(
        self,
        model: ir.Model,
        names: Collection[str],
        axes: Mapping[str, int],
        runtime: Runtime,
        memory_limit: float | None,
    ) -> None:
        proto, tensors = to_proto(model)
        self._version, self._graph = __version__, proto.SerializeToString()
        self._weights = {
            key: (tensor.read(0, tensor.nbytes), tensor.dtype, tensor.shape.numpy())
            for key, tensor in tensors.items()
        }
        self._names, self._axes = list(names), dict(axes)
        self._runtime, self._memory_limit = runtime, memory_limit
        self._opened: SegmentedTap | LimitedTap | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def observe(self, batches: Iterable[tuple[int, Batch]]) -> dict[str, TensorStatistics]:
        tap, observer = self._open(), Observer(self._axes)
        for number, batch in batches:
            observer.begin(number, batch)
            tap.run(batch, observer)
        return observer.snapshot()

    def _open(self) -> SegmentedTap | LimitedTap:
        if self._version != __version__:
            raise InputError(
                f"--scheduler: a worker has quantcli {__version__}, and this machine has "
                f"{self._version}. Install the same version everywhere."
            )
        with _opening:
            if self._opened is None:
                tensors = {
                    key: spill([content.data], dtype, shape)
                    for key, (content, dtype, shape) in self._weights.items()
                }
                model = from_proto(onnx.ModelProto.FromString(self._graph), tensors)
                self._opened = open_tap(model, self._names, self._runtime, self._memory_limit)
            return self._opened
