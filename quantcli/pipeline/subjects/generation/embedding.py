"""Embed tokens for a decoder that takes `inputs_embeds`, and so has no table of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array, Batch
from quantcli.errors import InputError
from quantcli.graph.layers import Layer, find_layers
from quantcli.graph.load import Source
from quantcli.graph.signature import Port, ids_port, input_ports, output_ports
from quantcli.graph.storage import read_rows, row_chunks
from quantcli.runtimes import Session

# From token ids as [1, length] to the decoder's inputs for them, by name.
Embed: TypeAlias = Callable[[Array], Batch]

TOKEN_IDS = Port("input_ids", np.dtype(np.int64), ("batch_size", "sequence_length"))


def embeddings_port(decoder: Source) -> Port | None:
    return next((port for port in input_ports(decoder.model) if port.role == "embeddings"), None)


def taking_tokens(decoder: Source) -> ir.Model:
    """A copy with token ids in the place of embeddings. Data is read for it, and it never runs."""
    model = decoder.model.clone()
    port = embeddings_port(decoder)
    value = next(value for value in model.graph.inputs if port and value.name == port.name)
    if ids_port(input_ports(model)):  # it takes both
        value.const_value = ir.tensor(np.zeros((1, 1, 1), np.float32))
        return model
    value.name = TOKEN_IDS.name
    value.type = ir.TensorType(ir.DataType.INT64)
    value.shape = ir.Shape(list(TOKEN_IDS.shape or ()))
    return model


def embedding_feed(graph: Source, ids: Array) -> Batch:
    """For text alone: an input for the features of images or sounds gets no rows."""
    ports = input_ports(graph.model)
    tokens = ids_port(ports)
    feed = {}
    for port in ports:
        shape = [size if isinstance(size, int) else 0 for size in port.shape or ()]
        feed[port.name] = np.asarray(ids if port is tokens else np.zeros(shape), port.dtype)
    return feed


def embed_by_graph(graph: Source, session: Session) -> Embed:
    return lambda ids: session.run(embedding_feed(graph, ids))


@dataclass(frozen=True)
class HeadRows:
    """The output head's weights, which are the embedding table where a model ties the two."""

    decoder: Source
    port: Port
    head: Layer | None  # None: it has no head in float, and seeded noise stands in

    @classmethod
    def of(cls, decoder: Source, port: Port) -> "HeadRows":
        width = port.shape[-1] if port.shape else None
        if not isinstance(width, int):
            raise InputError(
                f"{decoder.path}: its input {port.name!r} has no fixed width, and no graph beside "
                "it embeds tokens. Put the model's embed_tokens.onnx or embedding.onnx back."
            )
        logits = next(x for x in output_ports(decoder.model) if x.name == "logits")
        size = (logits.shape or (None,))[-1], width
        heads = [x for x in find_layers(decoder.model) if (x.outputs, x.fan_in) == size]
        return cls(decoder, port, heads[-1] if heads else None)

    def __call__(self, ids: Array) -> Batch:
        tokens = ids.ravel()
        if self.head is None:
            width = (self.port.shape or ())[-1]
            assert isinstance(width, int)
            rows = np.array([np.random.default_rng(x).normal(size=width) for x in tokens.tolist()])
        elif tokens.max() >= self.head.outputs:
            raise InputError(
                f"{self.decoder.path}: knows only {self.head.outputs} tokens, and the data has "
                f"the token {tokens.max()}. Give this model's own --tokenizer."
            )
        elif self.head.axis == 0:
            rows = np.concatenate([read_rows(self.head.tensor, x, 1) for x in tokens.tolist()])
        else:
            rows = np.concatenate([part[:, tokens] for part in row_chunks(self.head.tensor)]).T
        return {self.port.name: rows[None]}
