"""Sum linear layers' Hessians over every row of the batches, a block of the model at a time.

All the batches pass through one block before the next is opened. Only that block's Hessians are
in memory, and only the tensors that cross its ends are on disk.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.calibration.cluster import PortableModel, spread
from quantcli.calibration.hessians import Hessian, finite_rows, is_affordable
from quantcli.calibration.tap import Tap, pass_on
from quantcli.config.run import RunSettings
from quantcli.data.spill import SpilledBatch
from quantcli.deadline import check_deadline
from quantcli.graph.blocks import split_into_blocks
from quantcli.graph.draws import with_fixed_draws
from quantcli.graph.edit import name_of
from quantcli.graph.layers import Layer, find_layers, shared_weights
from quantcli.graph.segments import Segment, leading_to, made_by
from quantcli.graph.signature import Padding, Signature, without_padding
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.options import without_arena

# Sums are made for this many batches and then added in order, so they do not depend on a cluster.
_BATCHES_IN_A_SUM = 8
_opening = threading.Lock()


class _Progress(NamedTuple):
    """A batch on its way through the model."""

    alive: SpilledBatch
    padding: Padding


class BlockWalk:
    """Ask for the layers in the order of their `place`: going back starts the walk again.

    It serves weights of at most `bits` bits. Finer ones lose too little to be worth another walk.
    """

    def __init__(
        self,
        model: ir.Model,
        batches: Sequence[SpilledBatch],
        bits: int,
        label: object,
        config: RunSettings,
    ) -> None:
        self.bits = bits
        self.scheduler = config.scheduler
        self._runtime = OnnxRuntime(str(label), config.provider, config.threads)
        self._model = model
        self._batches = batches
        layers = find_layers(model)
        shared = shared_weights(layers)
        self._layers = {x.key: x for x in layers if _has_hessian(x) and x.weight not in shared}
        made = (name for node in model.graph for name in made_by(node))
        self._places = {name: place for place, name in enumerate(made)}
        self._ahead: Iterator[dict[str, Hessian]] = iter(())
        self._hessians: dict[str, Hessian] = {}  # of the latest block, by the name of the input
        self._wanted = ""

    def covers(self, layer: Layer) -> bool:
        return layer.key in self._layers

    def place(self, layer: Layer) -> int:
        """How far into the graph its input is made."""
        return self._places.get(_input_name(self._layers[layer.key]), -1)

    def hessian(self, layer: Layer) -> Hessian:
        """It is handed over, so ask only once for the layers that share an input."""
        self._wanted = _input_name(self._layers[layer.key])
        if not self._reach():
            self._ahead = self._walk()
            self._reach()
        return self._hessians.pop(self._wanted)

    def stop(self) -> None:
        """Free the memory and the disk that a walk holds."""
        self._ahead = iter(())
        self._hessians = {}

    def _reach(self) -> bool:
        """Walk on to the wanted Hessian, if it lies ahead."""
        while self._wanted not in self._hessians:
            self._hessians.clear()
            if (hessians := next(self._ahead, None)) is None:
                return False
            self._hessians = hessians
        return True

    def _walk(self) -> Iterator[dict[str, Hessian]]:
        """Each block's Hessians. A block before the wanted one only passes the batches on."""
        widths = {_input_name(layer): layer.fan_in for layer in self._layers.values()}
        signature = Signature(self._model)
        batches = [_Progress(batch, signature.padding(batch.load())) for batch in self._batches]
        names = widths.keys() - self._places.keys()  # the model's own inputs
        for block in split_into_blocks(leading_to(with_fixed_draws(self._model), widths)):
            block.type_inputs(batches[0].alive.load())
            names |= widths.keys() & _made_in(block.model)
            summed = {name: widths[name] for name in names if self._wanted in names}
            hessians = {name: Hessian() for name in summed}
            batches = self._through(_Block(block, summed, self._runtime), batches, hessians)
            names = set()
            yield hessians

    def _through(
        self, block: "_Block", batches: list[_Progress], hessians: Mapping[str, Hessian]
    ) -> list[_Progress]:
        starts = range(0, len(batches), _BATCHES_IN_A_SUM)
        shares = (batches[start : start + _BATCHES_IN_A_SUM] for start in starts)
        advanced = []
        for share, sums in spread(_Block.run, block, shares, self.scheduler):
            check_deadline()
            advanced += share
            for name in list(sums):
                hessians[name].merge(sums.pop(name))
        return advanced


class _Block:
    """All that a worker needs. A process opens it once, for all its threads."""

    def __init__(self, block: Segment, widths: Mapping[str, int], runtime: OnnxRuntime) -> None:
        self._model = PortableModel(block.model)
        self._inputs = block.inputs
        self._survivors = block.survivors
        self._widths = widths
        self._made = widths.keys() & _made_in(block.model)
        self._runs = bool(self._made or block.model.graph.outputs)
        self._runtime = runtime
        self._tap: Tap | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_tap": None}

    def run(self, batches: Sequence[_Progress]) -> tuple[list[_Progress], dict[str, Hessian]]:
        sums: defaultdict[str, Hessian] = defaultdict(Hessian)
        advanced = [self._advance(batch, sums) for batch in batches]
        for hessian in sums.values():
            hessian.settle()
        return advanced, dict(sums)

    def _advance(self, batch: _Progress, sums: defaultdict[str, Hessian]) -> _Progress:
        def take(name: str, array: Array) -> None:
            rows = without_padding(array, batch.padding.real(name)).reshape(-1, self._widths[name])
            sums[name].add(finite_rows(rows)[None])

        check_deadline()
        alive = batch.alive.load()
        pass_on(alive, self._widths.keys() - self._made, take)
        if self._runs:
            alive |= self._opened().run({name: alive[name] for name in self._inputs}, take)
        survivors = {name: value for name, value in alive.items() if name in self._survivors}
        return _Progress(SpilledBatch(survivors), batch.padding)

    def _opened(self) -> Tap:
        with _opening:
            if self._tap is None:
                runtime = self._runtime.adjusted(without_arena)
                self._tap = Tap(self._model.model, self._made, runtime)
            return self._tap


def _made_in(model: ir.Model) -> set[str]:
    return {name for node in model.graph for name in made_by(node)}


def _has_hessian(layer: Layer) -> bool:
    is_linear = layer.kind == "linear" and layer.input is not None
    return is_linear and is_affordable(layer.groups, layer.fan_in)


def _input_name(layer: Layer) -> str:
    return name_of(layer.input or layer.node)
