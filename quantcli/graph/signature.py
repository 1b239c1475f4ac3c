"""What a model takes and gives, and which ports are token ids, masks, positions and caches."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array, Batch
from quantcli.graph.attention import LENGTH_AXIS, cache_sizes, is_sliding_window, length_held_by
from quantcli.graph.masks import covered_tensors, padding_value

Role: TypeAlias = Literal[
    "ids",
    "embeddings",
    "mask",
    "types",
    "positions",
    "cache",
    "use_cache",
    "logits_to_keep",
    "last_position",
    "total_length",
]

_ROLES: dict[Role, str] = {  # by the names that exporters give; the first match wins
    "use_cache": r"use_(cache|past)",
    "logits_to_keep": r"logits_to_keep",
    "embeddings": r"^inputs?_embeds$",
    "mask": r"mask",
    "positions": r"position(s|_?ids?)?(:0)?$|^pos(_ids)?$",
    "types": r"type_?ids?|token_?types?|segment",
    "cache": r"^past(?!_(seq|time|observed|values$))|cache",
    "ids": r"input_?ids|word_ids|token|^ids$",
}


# Not "padding_mask": frameworks disagree on whether its ones mark tokens or padding.
_ONES_ARE_TOKENS = re.compile(r"^(.*(attention|attn|input)_?mask|mask)$", re.I)


def ones_are_tokens(mask: str) -> bool:
    """By its name."""
    return bool(_ONES_ARE_TOKENS.match(mask))


@functools.lru_cache(1024)
def named_role(name: str) -> Role | None:
    return next((role for role, form in _ROLES.items() if re.search(form, name, re.I)), None)


@dataclass(frozen=True)
class Port:
    """A graph input or output. A dimension is a size, a symbol, or None when it has neither."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None  # None: the rank is unknown
    sequence: bool = False
    is_bfloat16: bool = False  # NumPy has no such type, so it is fed and read as float32
    shown_role: Role | None = None  # by the node that reads it, whatever its name
    slides: bool = False  # a cache that keeps only the latest tokens

    @property
    def role(self) -> Role | None:
        """What its name says, if its type and shape bear that out."""
        role = self.shown_role or named_role(self.name)
        integer = self.dtype is not None and self.dtype.kind in "iu"
        rank = len(self.shape or ())
        if role == "cache":
            # Attention may keep its cache in 8 bits.
            holds_states = not integer or (rank == 4 and self.dtype in ("int8", "uint8"))
            return role if holds_states and rank >= 3 and not is_cross_cache(self.name) else None
        if role == "embeddings":
            return role if not integer and rank == 3 else None
        return role if integer or role in ("mask", "use_cache") else None

    @property
    def capacity(self) -> int | None:
        """The most tokens that a key/value cache of fixed length can take."""
        if self.role != "cache" or self.slides or self.past_axis is not None:
            return None
        shape = self.shape or ()
        if len(shape) != 4 or not re.search(r"(key|value)([._]\d+)?$", self.name):
            return None  # any other state of fixed size sums up all the tokens
        length = shape[LENGTH_AXIS]
        return length if isinstance(length, int) else None

    def empty_cache(self, batch_size: int) -> Array:
        """Before the first token: no rows if it grows, and zeros if its size is fixed."""
        shape = [size if isinstance(size, int) else batch_size for size in self.shape or ()]
        if self.past_axis is not None:
            shape[self.past_axis] = 0
        return np.zeros(shape, self.dtype)

    @property
    def past_axis(self) -> int | None:
        """The axis of a key/value cache that grows; None if the cache has a fixed size."""
        free = [(axis, str(d)) for axis, d in enumerate(self.shape or ()) if not isinstance(d, int)]
        named = [axis for axis, symbol in free if re.search("past|seq|len", symbol, re.I)]
        others = [axis for axis, symbol in free if axis and "batch" not in symbol.lower()]
        return next(iter(named or others[-1:]), None)


def input_ports(model: ir.Model) -> list[Port]:
    """The inputs that need data: an input with an initializer needs none."""
    return [_port(value) for value in model.graph.inputs if value.const_value is None]


def output_ports(model: ir.Model) -> list[Port]:
    return [_port(value) for value in model.graph.outputs]


def _port(value: ir.Value) -> Port:
    shape = None if value.shape is None else tuple(_dimension(dim) for dim in value.shape)
    if shape is not None and len(shape) == 4:
        demanded = cache_sizes(value) if value.is_graph_input() else {}
        shape = tuple(
            size if isinstance(size, int) else demanded.get(axis, size)
            for axis, size in enumerate(shape)
        )
    is_bfloat16 = value.dtype == ir.DataType.BFLOAT16
    dtype = ir.DataType.FLOAT if is_bfloat16 else value.dtype
    return Port(
        value.name or "",
        None if dtype is None else dtype.numpy(),
        shape,
        sequence=isinstance(value.type, ir.SequenceType),
        is_bfloat16=is_bfloat16,
        shown_role=length_held_by(value),
        slides=is_sliding_window(value),
    )


def _dimension(dim: int | ir.SymbolicDim) -> int | str | None:
    if isinstance(dim, int):
        return dim if dim >= 0 else None  # some exporters write -1
    return dim.value or None


def has_cache(ports: Sequence[Port]) -> bool:
    """Whether a model with these inputs keeps a key/value cache, and so runs a token at a time."""
    return any(port.role == "cache" for port in ports)


def takes_padding(ports: Sequence[Port]) -> bool:
    """Whether a mask hides padding from it. Attention with a sliding cache refuses any."""
    return any(port.role == "mask" for port in ports) and not any(port.slides for port in ports)


def cache_capacity(ports: Sequence[Port]) -> int | None:
    """The most tokens that a decoder with these inputs can hold; None if its caches never fill."""
    return min(filter(None, (port.capacity for port in ports)), default=None)


def is_cross_cache(name: str) -> bool:
    """Whether a cache holds the encoder's keys or values, and so has the source's length."""
    return ".encoder." in name


def cache_outputs(inputs: Sequence[Port], outputs: Sequence[Port]) -> dict[str, str]:
    """For each cache or state, the output that fills it for the next step."""

    def layer(port: Port) -> str:
        return re.sub(r"^(past|present)(_key_values(?=\.))?", "", port.name)

    presents = {layer(port): port.name for port in outputs}
    caches = (port for port in inputs if named_role(port.name) == "cache")
    return {port.name: presents[layer(port)] for port in caches if layer(port) in presents}


def returns_cache(output: str) -> bool:
    """Any other state, such as a streaming model's, is judged like the outputs beside it."""
    return bool(re.match(r"(present|past)s?(?![a-z])", output))


def ids_port(ports: Sequence[Port]) -> Port | None:
    """The input for token ids: by name, or else the only unexplained matrix of integers."""
    named = [port for port in ports if port.role == "ids"]
    if named:
        return min(named, key=lambda port: port.name.startswith("decoder"))
    plain = [port for port in ports if port.role is None]
    if len(plain) == 1 and plain[0].dtype in ("int32", "int64") and len(plain[0].shape or ()) == 2:
        return plain[0]
    return None


class _Mask(NamedTuple):
    token: int  # the value that marks a real position
    covers: frozenset[str] | None  # tensors' names; None: all
    ids: str  # the input that holds the tokens of this run, if any
    covers_free_room: bool = False  # of a cache of fixed length, after the last token


class Padding:
    """Where one batch is padded."""

    def __init__(self, masks: Sequence[tuple[Array, frozenset[str] | None]] = ()) -> None:
        self._masks = masks

    def real(self, tensor: str) -> Array | None:
        """True at a tensor's real positions, as [batch, sequence]; None if it has no padding."""
        covering = (real for real, covers in self._masks if covers is None or tensor in covers)
        return next(covering, None)


class Signature:
    """A model's masks. Without the model, they are known by the names in each batch alone."""

    def __init__(self, model: ir.Model | None = None) -> None:
        self._masks = None if model is None else dict(_masks(model))

    def padding(self, batch: Batch) -> Padding:
        found = []
        for name, mask in (_named_masks(batch) if self._masks is None else self._masks).items():
            values = batch.get(name)
            ids = batch.get(mask.ids)
            if isinstance(values, np.ndarray) and values.ndim == 2:
                real = values == mask.token
                if real.any() and not real.all() and (real | (values == 1 - mask.token)).all():
                    # With a key/value cache, the mask also covers the tokens of earlier runs.
                    new = ids.shape[1] if ids is not None and ids.ndim >= 2 else 0
                    if mask.covers_free_room:
                        real = real[:, : max(np.flatnonzero(real.any(0))[-1] + 1, new)]
                    found.append((real[:, -new:], mask.covers))
        return Padding(found)


def _masks(model: ir.Model) -> Iterator[tuple[str, _Mask]]:
    ports = input_ports(model)
    values = {value.name: value for value in model.graph.inputs}
    others = ("mask", "cache", "use_cache", "logits_to_keep")
    tokens = [port for port in ports if named_role(port.name) not in others]
    for port in ports:
        if port.role != "mask" or len(port.shape or "??") != 2:
            continue
        padding = padding_value(values[port.name])
        if padding is not None or _ONES_ARE_TOKENS.match(port.name):
            own = [p for p in tokens if _side(p.name) == _side(port.name)]
            sources = ([values[p.name] for p in group] for group in (tokens, own))
            covers = covered_tensors(model, values[port.name], *sources)
            ids = ids_port([p for p in tokens if p.name in covers])
            is_fixed = cache_capacity(ports) is not None
            yield port.name, _Mask(1 - (padding or 0), covers, ids.name if ids else "", is_fixed)


def _named_masks(batch: Batch) -> dict[str, _Mask]:
    one_sequence = len(set(map(_side, batch))) == 1
    names = [name for name in batch if one_sequence and _ONES_ARE_TOKENS.match(name)]
    return dict.fromkeys(names, _Mask(1, None, "input_ids"))


def _side(name: str) -> str:
    return name[:7] if name.startswith(("encoder", "decoder")) else ""


def without_padding(array: Array, mask: Array | None) -> Array:
    """Keep the real positions. The rank stays, and so does the place of a channel axis."""
    if mask is None or array.ndim < 2:
        return array
    batch, length = mask.shape
    if array.ndim == 2:
        return array[mask.ravel()] if len(array) == mask.size and length > 1 else array
    if array.shape[0] == batch:
        for axis in (2, 1) if array.ndim == 4 else (1, 2):  # heads come before positions
            if array.shape[axis] == length:
                return _real_positions(array, mask, axis)
    if array.shape[:2] == (length, batch):
        return array[mask.T][:, None]
    return array


def _real_positions(array: Array, mask: Array, axis: int) -> Array:
    """`take` copies whole rows and lets other threads run, which indexing by a mask does not."""
    if axis == 1:
        return array.reshape(mask.size, 1, *array.shape[2:]).take(np.flatnonzero(mask), 0)
    return array.swapaxes(1, 2)[mask][:, :, None]
