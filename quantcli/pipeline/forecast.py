"""Say what a large model's run will take before it starts, and refuse one that cannot fit."""

import logging
import shutil
import time
from collections import Counter
from pathlib import Path

import numpy as np

from quantcli.config import Config
from quantcli.errors import InputError
from quantcli.graph import blocks
from quantcli.graph.layers import Layer, find_layers, shared_weights
from quantcli.graph.load import Source
from quantcli.graph.storage import scratch
from quantcli.numerics.formats import FORMATS, Scheme
from quantcli.pipeline.first_look import FloatRun
from quantcli.report import text

_ROUNDED_BYTES = 1.25  # of a weight that awaits writing: its integer, and a share of its grid
# The written model is in scratch as packed weights, as a draft, and as the runtime optimizes it.
_COPIES_ON_DISK = 3
_COPIES_IN_MEMORY = 2  # as it is read, and as the kernels pack it
_OUTPUTS_IN_MEMORY = 7  # both models', and the runtime's working space
_HESSIANS_IN_MEMORY = 3  # a sum, a part of it, and the product that is being added
_PROGRAM_BYTES = 6e8
_USUAL_BATCHES = 100  # where the data does not tell its length
_JUDGED_BATCHES = 8
# In runs of the float model. Each batch gives statistics and Hessians, each judged one goes through
# the search's trials, and the first look and the timing take the rest.
_RUNS_A_BATCH = 2.5
_RUNS_A_JUDGED_BATCH = 12
_OTHER_RUNS = 20
_SEARCH_ROUNDINGS = 5  # in roundings to nearest: two of those, and GPTQ
_TRIAL_SHAPE = (1, 1024, 1024)


class Forecast:
    """Rough figures from the weights' sizes. `searches` tells whether data will shape them."""

    def __init__(
        self, source: Source, config: Config, batches: int | None, *, searches: bool
    ) -> None:
        self._source = source
        self._config = config
        self._searches = searches
        self._batches = (batches or config.limit or _USUAL_BATCHES) if searches else 0
        self._judged = min(self._batches // 3, _JUDGED_BATCHES)
        self._format = FORMATS[config.precision]
        self._layers = find_layers(source.model)
        shared = shared_weights(self._layers)
        distinct = {layer.weight: layer for layer in self._layers}.values()
        self._weights = sum(layer.tensor.size for layer in distinct)
        self._written = sum(self._written_bytes(x, tied=x.weight in shared) for x in distinct)

    def require_room(self, checkpoint: Path | None) -> None:
        """For the weights alone. The output is written beside its `checkpoint`."""
        places = {"scratch files": (scratch().path.parent, self._scratch_bytes())}
        if checkpoint:
            folder = next(parent for parent in checkpoint.absolute().parents if parent.exists())
            places["the output"] = folder, self._output_bytes()
        needs = Counter[int]()
        for purpose, (folder, count) in places.items():
            disk = folder.stat().st_dev
            needs[disk] += round(count)
            if needs[disk] > (free := shutil.disk_usage(folder).free):
                raise InputError(
                    f"{folder}: has {text.size(free)} free, and no room for {purpose}: quantizing "
                    f"{self._source.path} needs about {text.size(needs[disk])} on this disk. Free "
                    "some space, or put TMPDIR or the output on another disk."
                )

    def announce(self, float_run: FloatRun) -> None:
        scratch_bytes = self._scratch_bytes() + self._judged * float_run.output_bytes
        logging.getLogger("quantcli").info(
            f"{self._source.path} is large, and is run a block at a time. Expect about "
            f"{text.size(round(self._memory_bytes(float_run)))} of memory, "
            f"{text.size(round(scratch_bytes))} in TMPDIR, "
            f"{text.size(round(self._output_bytes()))} for the output, and "
            f"{_duration(self._seconds(float_run))}."
        )

    def _written_bytes(self, layer: Layer, *, tied: bool) -> float:
        bits = max(self._format.bits, 8) if tied else self._format.bits
        return layer.tensor.size * (bits + self._format.scale_bits) / 8

    def _scratch_bytes(self) -> float:
        needed = _ROUNDED_BYTES * self._weights + _COPIES_ON_DISK * self._written
        narrow = {x.weight: x.tensor for x in self._layers if x.tensor.dtype.itemsize < 4}
        needed += 4 * sum(tensor.size for tensor in narrow.values())  # they are widened
        if self._searches and not self._format.blocked:
            needed += self._config.sample_limit * 1e6
        return needed

    def _output_bytes(self) -> float:
        checkpoint = _ROUNDED_BYTES * self._weights if self._searches else 0
        return self._written + checkpoint

    def _memory_bytes(self, float_run: FloatRun) -> float:
        checking = _COPIES_IN_MEMORY * self._written + _OUTPUTS_IN_MEMORY * float_run.output_bytes
        widest = max((x.fan_in for x in self._layers if x.computes and self._searches), default=0)
        rounding = _HESSIANS_IN_MEMORY * 4 * widest**2
        return _PROGRAM_BYTES + 2 * blocks.BLOCK_BYTES + max(checking, rounding)

    def _seconds(self, float_run: FloatRun) -> float:
        runs = _RUNS_A_BATCH * self._batches + _RUNS_A_JUDGED_BATCH * self._judged + _OTHER_RUNS
        roundings = _SEARCH_ROUNDINGS if self._searches else 1
        return runs * float_run.seconds + roundings * self._weights * self._seconds_a_weight()

    def _seconds_a_weight(self) -> float:
        """To round one to nearest on this machine."""
        if not self._format.integer:
            return 0
        weight = np.random.default_rng(0).standard_normal(_TRIAL_SHAPE, np.float32)
        began = time.perf_counter()
        self._format.nearest(weight, Scheme(self._format), absmax=1)
        return (time.perf_counter() - began) / weight.size


def _duration(seconds: float) -> str:
    minutes = max(1, round(seconds / 60))
    return text.counted(minutes, "minute") if minutes < 120 else f"{minutes / 60:.1f} hours"
