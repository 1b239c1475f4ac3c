"""A reverse pass over a graph, in NumPy, from the values of one forward run."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from quantcli.algorithms.gradient_rules import RULES, has_rule, summed_to
from quantcli.arrays import Array
from quantcli.graph.edit import constant, is_constant, name_of
from quantcli.graph.layers import may_be_float
from quantcli.graph.operators import Trait, has, op_name
from quantcli.graph.walk import flood


class Backward:
    """The gradients of `outputs` at those of `wanted` that reach them through known operators."""

    def __init__(self, model: ir.Model, outputs: Collection[str], wanted: Collection[str]) -> None:
        values = {name_of(value): value for node in model.graph for value in node.outputs}
        values |= {name_of(value): value for value in model.graph.inputs}
        feeding = flood((values.get(name) for name in outputs), _sources, _is_computed)
        stuck = (x for y in feeding if not has_rule(y.producer()) for x in _sources(y))
        unknown = flood(stuck, _sources, _is_computed)
        starts = {values[name] for name in wanted if name in values} & (feeding - unknown)
        self.reached = set(map(name_of, starts))
        self._active = flood(starts, _results, feeding.__contains__)
        self._nodes = [node for node in model.graph if self._active.intersection(node.inputs)]
        self._nodes = [node for node in self._nodes if self._active.intersection(node.outputs)]

    @property
    def needed(self) -> set[str]:
        """The tensors that a forward run must give."""
        ports = (value for node in self._nodes for value in (*node.inputs, *node.outputs))
        return {name_of(v) for v in ports if v is not None and v.name and not is_constant(v)}

    def run(
        self, tensors: Mapping[str, Array], seeds: Mapping[str, Array]
    ) -> Iterator[tuple[str, Array]]:
        """Each gradient as soon as it is whole, so that few are held at once."""
        pending = dict(seeds)
        for node in reversed(self._nodes):
            names = [name_of(value) for value in node.outputs if value.name]
            found = [pending.pop(name, None) for name in names]
            if all(gradient is None for gradient in found):
                continue
            parts = [
                np.zeros_like(tensors[name]) if gradient is None else gradient
                for name, gradient in zip(names, found, strict=True)
            ]
            yield from (pair for pair in zip(names, parts, strict=True) if pair[0] in self.reached)
            if op_name(node) == "Split":
                parts = [np.concatenate(parts, node.attributes.get_int("axis", 0))]
            inputs = [_content(value, tensors) for value in node.inputs]
            for index, value in enumerate(node.inputs):
                if value is not None and value in self._active:
                    share = RULES[op_name(node)](node, index, inputs, tensors[names[0]], parts[0])
                    share = summed_to(share, inputs[index].shape)
                    name = name_of(value)
                    pending[name] = pending[name] + share if name in pending else share
        yield from ((name, pending[name]) for name in pending if name in self.reached)


def _sources(value: ir.Value) -> Sequence[ir.Value | None]:
    node = value.producer()
    return () if node is None or has(node, Trait.READS_SHAPE) else node.inputs


def _results(value: ir.Value) -> list[ir.Value]:
    readers = (node for node in value.consumers() if not has(node, Trait.READS_SHAPE))
    return [result for node in readers for result in node.outputs]


def _is_computed(value: ir.Value) -> bool:
    return may_be_float(value) and not is_constant(value)


def _content(value: ir.Value | None, tensors: Mapping[str, Array]) -> Array:
    if value is None:
        return np.zeros(0)
    stored = constant(value)
    return tensors[name_of(value)] if stored is None else stored
