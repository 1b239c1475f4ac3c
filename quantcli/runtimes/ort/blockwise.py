"""Run a model that is too large to open, a block at a time.

A block's float weights are inputs of its session, and are mapped from their files only while it
runs. So the sessions can stay open, and memory follows one block.
"""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.blocks import split_into_blocks
from quantcli.graph.edit import constant, is_constant, name_of
from quantcli.graph.layers import find_layers
from quantcli.graph.segments import Segment
from quantcli.graph.storage import FileTensor
from quantcli.runtimes import Session

Open: TypeAlias = Callable[[ir.Model], Session]

# A block is timed on a batch until it reaches either of these.
_TIMED_RUNS = 5
_TIMED_SECONDS = 0.05


class BlockwiseSession:
    """Several threads may run it at once."""

    def __init__(self, model: ir.Model, open_block: Open) -> None:
        self._open_block = open_block
        self._blocks = split_into_blocks(model)
        self._outputs = [name_of(value) for value in model.graph.outputs]
        self._constants = {name_of(v): constant(v) for v in model.graph.outputs if is_constant(v)}
        self._opened: dict[Segment, _FedBlock] = {}
        self._opening = threading.Lock()

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        alive = {**self._constants, **feed}
        for block in self._blocks:
            with self._opening:
                if block not in self._opened:
                    block.type_inputs(alive)
                    weights = [layer.weight for layer in find_layers(block.model)]
                    weights += _tables(block)
                    self._opened[block] = _FedBlock(block, weights, self._open_block)
            opened = self._opened[block]
            alive = opened.advance(alive, opened.mapped_weights())
        return {name: alive[name] for name in self._outputs}

    def estimated_ms(self, batches: Sequence[Mapping[str, Any]]) -> list[float]:
        """What the whole model would take on each batch: the sum of its blocks' times.

        Here a block holds its weights, which the runtime then packs as it would in the whole model.
        """
        states = [{**self._constants, **batch} for batch in batches]
        seconds = np.zeros(len(states))
        for block in self._blocks:
            block.type_inputs(states[0])
            opened = _FedBlock(block, _tables(block), self._open_block)
            weights = opened.mapped_weights()
            opened.advance(states[0], weights)  # to warm up
            for index, state in enumerate(states):
                times: list[float] = []
                while len(times) < _TIMED_RUNS and sum(times) < _TIMED_SECONDS:
                    began = time.perf_counter()
                    states[index] = opened.advance(state, weights)
                    times.append(time.perf_counter() - began)
                seconds[index] += np.median(times)
            del opened, weights  # make room for the next block
        return (1e3 * seconds).tolist()


def _tables(block: Segment) -> list[ir.Value]:
    """A lookup reads few of a table's values, and the runtime has nothing to pack."""
    lookups = (node for node in block.model.graph if node.op_type == "Gather")
    return [table for node in lookups if (table := node.inputs[0]) is not None]


class _FedBlock:
    """A block's session, which takes `weights` as inputs."""

    def __init__(self, block: Segment, weights: Iterable[ir.Value], open_block: Open) -> None:
        self._block = block
        self._weights: dict[str, FileTensor] = {}
        model = block.model.clone()
        names = {name_of(weight) for weight in weights}
        for name, value in list(model.graph.initializers.items()):
            tensor = value.const_value
            if not isinstance(tensor, FileTensor):
                continue
            if name in names:
                self._weights[name] = tensor
                del model.graph.initializers[name]
                value.const_value = None
                value.type = ir.TensorType(tensor.dtype)
                value.shape = tensor.shape
                model.graph.inputs.append(value)
            else:
                # The runtime reads a copy in the scratch folder, which lasts as long as its tensor.
                value.const_value = tensor.view(tensor.shape.numpy())
        self._session = open_block(model) if model.graph.outputs else None

    def mapped_weights(self) -> dict[str, Array]:
        return {name: tensor.mapped() for name, tensor in self._weights.items()}

    def advance(self, alive: Mapping[str, Any], weights: Mapping[str, Array]) -> dict[str, Any]:
        """The tensors that are alive after the block."""
        feed = {name: alive[name] for name in self._block.inputs}
        made = self._session.run({**feed, **weights}) if self._session else {}
        return self._block.surviving({**alive, **made})
