"""What a task is recognised from: the graph's end, real outputs, metadata and config.json."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array, Batch
from quantcli.files import read_text
from quantcli.graph.operators import Trait, has, operator_of
from quantcli.graph.signature import ids_port, input_ports, named_role, returns_cache

_Outputs: TypeAlias = Mapping[str, Any]
_MOST_ENDING_NODES = 200


@dataclass
class Evidence:
    model: ir.Model
    batches: Sequence[Batch]  # a few
    outputs: Sequence[_Outputs]  # the float model's, on those
    folder: Path | None = None  # the model's
    forced: bool = False  # --task names the task, so any output of the right shape will do
    has_labels: bool = False

    def arrays(self, kinds: str = "f") -> Iterator[tuple[str, Array]]:
        """The first batch's outputs of these NumPy kinds, but for key/value caches."""
        for name, value in self.outputs[0].items():
            array = as_array(value)
            if array is not None and array.dtype.kind in kinds and not returns_cache(name):
                yield name, array

    def rows(self, name: str) -> Array:
        """An output on every batch, as rows along its last axis."""
        arrays = [np.atleast_1d(as_array(outputs[name])) for outputs in self.outputs]  # type: ignore[arg-type]
        width = arrays[0].shape[-1]
        return np.concatenate([a.reshape(-1, width) for a in arrays if a.shape[-1] == width])

    def ending(self, name: str) -> set[str]:
        """The operators between an output and the weighted layers before it."""
        return {node.op_type for node in ending_nodes(self.model, name)}

    def last(self, name: str) -> str:
        """The operator that computes an output, past any that only cast or reshape it."""
        node = last_node(self.model, name)
        return node.op_type if node else ""

    def describes(self, pattern: str) -> bool:
        """Whether config.json's architecture, or the task in the metadata, matches."""
        said = [self.config.get("architectures"), self.model.metadata_props.get("task")]
        return bool(re.search(pattern, " ".join(map(str, filter(None, said)))))

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.beside("config.json")

    def beside(self, name: str) -> dict[str, Any]:
        """A JSON file beside the model. It is only a hint, so one that does not parse is empty."""
        folder = self.folder
        for place in [folder, *[folder.parent] * (folder.name == "onnx")] if folder else []:
            with suppress(OSError, ValueError, RecursionError):
                content = json.loads(read_text(place / name))
                return content if isinstance(content, dict) else {}
        return {}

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
        names = self.config.get("id2label") or self.model.metadata_props.get("names", "{}")
        with suppress(ValueError, SyntaxError, AttributeError, TypeError, RecursionError):
            names = ast.literal_eval(names) if isinstance(names, str) else names
            return {int(number): str(name) for number, name in names.items()}
        return {}

    def vocabulary(self) -> dict[int, str]:
        if characters := self.model.metadata_props.get("character"):  # PaddleOCR; 0 is the blank
            return dict(enumerate([*characters.splitlines(), " "], 1))
        with suppress(AttributeError, TypeError, KeyError, IndexError):
            words = self.beside("vocab.json") or self.beside("tokenizer.json")["model"]["vocab"]
            if isinstance(words, list):  # SentencePiece: each piece with its score
                return {number: str(entry[0]) for number, entry in enumerate(words)}
            return {number: word for word, number in words.items()}
        return {}


def as_array(output: Any) -> Array | None:
    """A tensor, or the rows of a list of maps, as a scikit-learn classifier gives them."""
    if isinstance(output, list) and output and all(isinstance(row, dict) for row in output):
        return np.array([[row[key] for key in sorted(row)] for row in output], np.float32)
    return output if isinstance(output, np.ndarray) else None


def last_node(model: ir.Model, output: str) -> ir.Node | None:
    node = next(value for value in model.graph.outputs if value.name == output).producer()
    while node and has(node, Trait.KEEPS_VALUES) and node.op_type != "Relu" and node.inputs[0]:
        node = node.inputs[0].producer()
    return node


def ending_nodes(model: ir.Model, output: str) -> list[ir.Node]:
    makers = [value.producer() for value in model.graph.outputs if value.name == output]
    found = list(filter(None, makers))
    for node in islice(found, _MOST_ENDING_NODES):  # grows as it goes, the nearest first
        if operator_of(node).layer not in ("conv", "linear") and not has(node, Trait.READS_SHAPE):
            found += [maker for maker in node.predecessors() if maker not in found]
    return found


def image_input(batch: Batch) -> str | None:
    shapes: dict[str, tuple[int, ...]] = {
        name: np.shape(value) if isinstance(value, np.ndarray) else ()
        for name, value in batch.items()
    }
    images = (
        k for k, shape in shapes.items() if len(shape) == 4 and {shape[1], shape[3]} & {1, 3, 4}
    )
    return next((name for name in images if named_role(name) is None), None)
