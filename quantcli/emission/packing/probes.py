"""Run a text model on a few tiny batches, to see its tensors' shapes and what its mask does.

Exporters compute shapes and masks in too many ways to follow, so those are observed. What happens
to the tokens' own values is then proved from the operators, in `positions.py`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array, Batch
from quantcli.emission.reductions import reduced
from quantcli.errors import InputError, ScratchError
from quantcli.graph.edit import Editor, is_constant, name_of
from quantcli.graph.masks import padding_value
from quantcli.graph.operators import Trait, has, op_name
from quantcli.graph.signature import Port, ids_port, input_ports
from quantcli.graph.walk import flood
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.options import unoptimized

Sizes = tuple[int, ...]

_FREE_SIZES = ((5, 7), (3, 11))  # batch and length, where the model leaves them free
_OTHER_FLOATS = (ir.DataType.BFLOAT16, ir.DataType.FLOAT16, ir.DataType.DOUBLE)
_SHORTEST = 4  # room for a hole, with a token on each side
_BLOCKED = -1e3  # a score this far below the best one gets a weight of exactly 0
_LOWEST_ID = 3  # past the special tokens
_ID_COUNT = 8  # within any vocabulary


class Unproved(Exception):
    """Why padding must be computed as it is."""


class TokenInputs(NamedTuple):
    ids: ir.Value
    mask: ir.Value
    padding: int  # the mask's value at a padded position


@dataclass(frozen=True)
class Probe:
    real: Array  # [batch, length], False at padding
    shapes: Mapping[ir.Value, Sizes]
    masks: Mapping[ir.Value, Array]  # tensors that the mask alone decides, where they meet others
    blocked: Mapping[ir.Node, Array]  # for a Softmax, the scores that get no weight


def token_inputs(model: ir.Model) -> TokenInputs:
    """Of a model that reads one sequence a sample, and keeps no cache."""
    ports = input_ports(model)
    ids = ids_port(ports)
    masks = [port for port in ports if port.role == "mask"]
    if ids is None or len(masks) != 1:
        raise Unproved("it does not take token ids and one attention mask")
    for port in ports:
        is_known = port is ids or port.role in ("mask", "types", "positions")
        if not is_known or len(port.shape or ()) != 2:
            raise Unproved(f"its input {port.name!r} may not have one value for each token")
    casts = (node for node in model.graph if node.op_type == "Cast")
    types: set[int | None] = {node.attributes.get_int("to") for node in casts}
    types |= {value.dtype for value in model.graph.outputs}
    if not types.isdisjoint(_OTHER_FLOATS):
        raise Unproved("it does not compute in float32")
    values = {name_of(value): value for value in model.graph.inputs}
    mask = values[masks[0].name]
    # The probes show whether this guess is right.
    return TokenInputs(values[ids.name], mask, padding_value(mask) or 0)


def run_probes(model: ir.Model, inputs: TokenInputs, runtime: OnnxRuntime) -> list[Probe]:
    ports = input_ports(model)
    taps = _Taps(model, inputs.mask)
    try:
        session = runtime.adjusted(unoptimized).open(taps.model)
        return [taps.read(real, session.run(_batch(ports, inputs, real))) for real in _masks(ports)]
    except ScratchError:
        raise
    except InputError as error:
        raise Unproved("it does not run on a short, padded batch") from error


def decided_by_mask(model: ir.Model, mask: ir.Value) -> set[ir.Value]:
    """The tensors that depend on the mask's values, and on no other input's."""

    def results(value: ir.Value) -> Iterator[ir.Value]:
        for node in value.consumers():
            if not has(node, Trait.READS_SHAPE):
                yield from node.outputs

    others = [value for value in model.graph.inputs if value is not mask]
    for node in model.graph:
        if has(node, Trait.CONTROL_FLOW | Trait.RANDOM):
            others += node.outputs
    return flood([mask], results, lambda _: True) - flood(others, results, lambda _: True)


def _masks(ports: Sequence[Port]) -> Iterator[Array]:
    """Batches that between them pad on the right, on the left and in the middle."""
    fixed_batch, fixed_length = (_fixed_size(ports, axis) for axis in (0, 1))
    sizes = {(fixed_batch or batch, fixed_length or length) for batch, length in _FREE_SIZES}
    for batch, length in sorted(sizes):
        if length < _SHORTEST:
            raise Unproved("its sequences are too short")
        place = np.arange(length)
        rows = np.array(
            [place < length // 2, place > length // 2, place % 3 != 1, place == 0, place >= 0]
        )
        for start in range(0, len(rows), batch):
            yield rows[(start + np.arange(batch)) % len(rows)]


def _fixed_size(ports: Sequence[Port], axis: int) -> int | None:
    sizes = [port.shape[axis] for port in ports if port.shape]
    return next((size for size in sizes if isinstance(size, int)), None)


def _batch(ports: Sequence[Port], inputs: TokenInputs, real: Array) -> Batch:
    random = np.random.default_rng(0)
    batch = {}
    for port in ports:
        if port.name == inputs.mask.name:
            values = np.where(real, 1 - inputs.padding, inputs.padding)
        elif port.name == inputs.ids.name:
            values = _LOWEST_ID + random.integers(_ID_COUNT, size=real.shape)
        elif port.role == "positions":
            values = np.indices(real.shape)[1]
        else:
            values = np.zeros(real.shape)
        batch[port.name] = values.astype(port.dtype)
    return batch


class _Taps:
    """A copy of a model, whose outputs are what a probe records."""

    def __init__(self, model: ir.Model, mask: ir.Value) -> None:
        self.model = model.clone()
        self._editor = Editor(self.model)
        self._fixed: dict[ir.Value, Sizes] = {}
        self._shapes: dict[ir.Value, str] = {}
        self._masks: dict[ir.Value, str] = {}
        self._blocked: dict[ir.Node, str] = {}
        self.model.graph.outputs.clear()
        for value in model.graph.initializers.values():
            if value.const_value is not None:
                self._fixed[value] = tuple(value.const_value.shape.numpy())
        self._inputs = [value for value in model.graph.inputs if not is_constant(value)]
        from_mask = decided_by_mask(model, mask)
        for node, copy in list(zip(model.graph, self.model.graph, strict=True)):
            self._tap(node, copy, from_mask)

    def read(self, real: Array, found: Mapping[str, Array]) -> Probe:
        shapes = self._fixed | dict.fromkeys(self._inputs, real.shape)
        shapes |= {value: tuple(found[name].tolist()) for value, name in self._shapes.items()}
        masks = {value: found[name] for value, name in self._masks.items()}
        blocked = {node: found[name] for node, name in self._blocked.items()}
        return Probe(real, shapes, masks, blocked)

    def _tap(self, node: ir.Node, copy: ir.Node, from_mask: set[ir.Value]) -> None:
        may_write_lists = "Sequence" in node.op_type or has(node, Trait.CONTROL_FLOW)
        for value, copied in zip(node.outputs, copy.outputs, strict=True):
            if value.name and not may_write_lists:
                self._shapes[value] = self._show("Shape", copied)
        if op_name(node) in ("Mul", "Where") and node.outputs[0] not in from_mask:
            for operand, copied_operand in zip(node.inputs, copy.inputs, strict=True):
                if operand is not None and operand in from_mask:
                    self._masks[operand] = self._show("Identity", copied_operand)
        if op_name(node) == "Softmax":
            step = self._editor.steps(copy, "probe")
            axis = node.attributes.get_int("axis", -1)
            scores = copy.inputs[0]
            gaps = step("Sub", scores, reduced(self.model, step, "ReduceMax", scores, axis))
            limit = self._editor.constant("probe", np.float32(_BLOCKED))
            self._blocked[node] = self._show("Less", gaps, limit)

    def _show(self, op: str, *inputs: ir.Value | None) -> str:
        node = self._editor.make(op, inputs, "probe")
        self.model.graph.append(node)
        self.model.graph.outputs.append(node.outputs[0])
        return name_of(node.outputs[0])
