"""What a task is recognised from: the graph's end, real outputs, metadata and config.json."""

import ast
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array, Batch
from quantcli.data.companions import Companions, ModelConfig
from quantcli.graph.operators import Trait, has, operator_of
from quantcli.graph.signature import (
    Signature,
    ids_port,
    input_ports,
    named_role,
    returns_cache,
    without_padding,
)

_Outputs: TypeAlias = Mapping[str, Any]
_MOST_ENDING_NODES = 200
FORCED = "--task says so"


@dataclass
class Evidence:
    model: ir.Model
    batches: Sequence[Batch]  # a few
    outputs: Sequence[_Outputs]  # the float model's, on those
    companions: Companions = field(default_factory=Companions)
    forced: bool = False  # --task names the task, so any output of the right shape will do
    has_labels: bool = False
    taken: frozenset[str] = frozenset()  # outputs that a task has been found for

    def after(self, outputs: Sequence[str]) -> "Evidence":
        """For the outputs that are left. The user's and the config's word is about the first."""
        return replace(self, forced=False, has_labels=False, taken=self.taken | set(outputs))

    def arrays(self, kinds: str = "f") -> Iterator[tuple[str, Array]]:
        """The first batch's outputs of these NumPy kinds, but for key/value caches."""
        for name, value in self.outputs[0].items():
            array = as_array(value)
            if array is None or name in self.taken or returns_cache(name):
                continue
            if array.dtype.kind in kinds:
                yield name, array

    def rows(self, name: str, axis: int = -1) -> Array:
        """An output on every batch, as rows along one axis."""
        arrays = [as_array(outputs[name]) for outputs in self.outputs]
        moved = [np.moveaxis(np.atleast_1d(a), axis, -1) for a in arrays if a is not None]
        width = moved[0].shape[-1]
        alike = [array for array in moved if array.shape[-1] == width]
        return np.concatenate([a.reshape(math.prod(a.shape[:-1]), width) for a in alike])

    def follows_tokens(self, array: Array) -> bool:
        """Whether an output has a row, or a value, for each token of the input."""
        ids = self.batches[0].get(self.ids or "")
        return ids is not None and np.shape(ids) == array.shape[:2]

    def ending(self, name: str) -> set[str]:
        """The operators between an output and the weighted layers before it."""
        return {node.op_type for node in ending_nodes(self.model, name)}

    def last(self, name: str) -> str:
        """The operator that computes an output, past any that only cast or reshape it."""
        node = last_node(self.model, name)
        return node.op_type if node else ""

    def is_joined(self, name: str) -> bool:
        """Whether an output is several tensors side by side, which may be different things."""
        for node in _last_nodes(self.model, name):
            if node.op_type == "Concat" and len(node.inputs) > 1:
                return node.attributes.get_int("axis", 0) != 0
        return False

    def real(self, name: str, array: Array) -> Array:
        """An output of the first batch, without its padding."""
        return without_padding(array, Signature(self.model).padding(self.batches[0]).real(name))

    def describes(self, pattern: str) -> bool:
        """Whether config.json's architecture, or the task in the metadata, matches."""
        said = [*self.config.architectures, self.model.metadata_props.get("task", "")]
        return not self.taken and bool(re.search(pattern, " ".join(said)))

    @property
    def problem_type(self) -> str | None:
        """Of a Hugging Face classifier, such as "regression"."""
        return None if self.taken else self.config.problem_type

    @property
    def config(self) -> ModelConfig:
        return self.companions.model

    @cached_property
    def ids(self) -> str | None:
        """The input for token ids; of an encoder and a decoder, the decoder's."""
        ports = input_ports(self.model)
        port = ids_port([p for p in ports if p.name.startswith("decoder")]) or ids_port(ports)
        return port.name if port else None

    @property
    def image(self) -> str | None:
        return image_input(self.batches[0])

    @cached_property
    def class_names(self) -> dict[int, str]:
        if self.config.class_names:
            return self.config.class_names
        with suppress(ValueError, SyntaxError, AttributeError, TypeError, RecursionError):
            names = ast.literal_eval(self.model.metadata_props.get("names", "{}"))  # Ultralytics
            return {int(number): str(name) for number, name in names.items()}
        return {}

    def vocabulary(self) -> dict[int, str]:
        if characters := self.model.metadata_props.get("character"):  # PaddleOCR; 0 is the blank
            return dict(enumerate([*characters.splitlines(), " "], 1))
        return self.companions.vocabulary


def as_array(output: Any) -> Array | None:
    """A tensor, or the rows of a list of maps, as a scikit-learn classifier gives them."""
    if isinstance(output, list) and output and all(isinstance(row, dict) for row in output):
        return np.array([[row[key] for key in sorted(row)] for row in output], np.float32)
    return output if isinstance(output, np.ndarray) else None


def last_node(model: ir.Model, output: str) -> ir.Node | None:
    nodes = _last_nodes(model, output)
    return nodes[-1] if nodes and not _only_moves_values(nodes[-1]) else None


def _last_nodes(model: ir.Model, output: str) -> list[ir.Node]:
    """From an output back to the node that computes its values."""
    nodes = []
    value = next(value for value in model.graph.outputs if value.name == output)
    while node := value.producer():
        nodes.append(node)
        if not _only_moves_values(node) or node.inputs[0] is None:
            break
        value = node.inputs[0]
    return nodes


def _only_moves_values(node: ir.Node) -> bool:
    return has(node, Trait.KEEPS_VALUES) and node.op_type != "Relu"


def ending_nodes(model: ir.Model, output: str) -> list[ir.Node]:
    makers = [value.producer() for value in model.graph.outputs if value.name == output]
    found = list(filter(None, makers))
    for node in islice(found, _MOST_ENDING_NODES):  # grows as it goes, the nearest first
        if operator_of(node).layer not in ("conv", "linear") and not has(node, Trait.READS_SHAPE):
            found += [maker for maker in node.predecessors() if maker not in found]
    return found


def image_input(batch: Batch, rank: int = 4) -> str | None:
    """The input with few channels, first or last. At rank 5 it is a volume."""
    for name, value in batch.items():
        if not isinstance(value, np.ndarray) or value.ndim != rank or named_role(name):
            continue
        if {value.shape[1], value.shape[-1]} & ({1, 3, 4} if rank == 4 else {1, 2, 3, 4}):
            return name
    return None


def is_unit(values: Array) -> bool:
    return bool((np.abs(values - 0.5) <= 0.5 + 1e-5).all())  # a Sigmoid may round past 1
