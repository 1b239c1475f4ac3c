"""Give a model the dimensions that --shape asks for, once it has shown that it runs with them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from quantcli.config import Config
from quantcli.config.values import parse_shape
from quantcli.data.synthetic import random_batches
from quantcli.errors import InputError, first_line
from quantcli.graph.dimensions import Shape, set_input_shapes
from quantcli.graph.edit import name_of
from quantcli.graph.load import Source
from quantcli.graph.operators import Trait, has
from quantcli.graph.signature import Port, input_ports
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.options import unoptimized


def with_shapes(source: Source, config: Config, fixes: bool) -> tuple[Source, Config]:
    """One size fixes a dimension, and a range frees it. The config suits the new model.

    Unless it `fixes`, a free dimension stays free, and its size is only that of random inputs.
    """
    ports = input_ports(source.model)
    if not config.shape or any(port.sequence for port in ports):
        return source, config
    asked = _asked(ports, config.shape)
    shapes = {p.name: _new_shape(p, asked[p.name], fixes) for p in ports if p.name in asked}
    if all(port.shape == shapes.get(port.name, port.shape) for port in ports):
        return source, config
    model = source.model.clone()
    set_input_shapes(model, shapes)
    # A symbol that has become a number can no longer be asked for.
    gone = _symbols(ports) - _symbols(input_ports(model))
    config = replace(config, shape={k: v for k, v in config.shape.items() if k not in gone})
    _settle_outputs(source, model, config)
    return replace(source, model=model), config


def with_shapes_of(source: Source, other: Source) -> Source:
    """With the sizes that only `other` fixes, so that one batch suits both."""
    theirs = {port.name: port.shape or () for port in input_ports(other.model)}
    shapes: dict[str, Shape] = {}
    for port in input_ports(source.model):
        if port.shape and len(port.shape) == len(theirs[port.name]):
            pairs = zip(port.shape, theirs[port.name], strict=True)
            shape = tuple(
                b if isinstance(b, int) and not isinstance(a, int) else a for a, b in pairs
            )
            shapes |= {port.name: shape} if shape != port.shape else {}
    if not shapes:
        return source
    model = source.model.clone()
    set_input_shapes(model, shapes)
    return replace(source, model=model)


def _symbols(ports: list[Port]) -> set[str]:
    return {size for port in ports for size in port.shape or () if isinstance(size, str)}


def _asked(ports: list[Port], texts: Mapping[str, str]) -> dict[str, list[tuple[int, int] | None]]:
    """Each axis's range, by its input's name or by a symbol that it shares with another."""
    parsed = {name: parse_shape(name, text) for name, text in texts.items()}
    symbols = {name: parsed[name][0] for name in _symbols(ports) if len(parsed.get(name, ())) == 1}
    for port in ports:
        given = zip(port.shape or (), parsed.get(port.name, ()), strict=False)
        symbols |= {
            s: span for s, span in given if isinstance(s, str) and s.isidentifier() and s != "None"
        }
    return {
        port.name: [*parsed[port.name]]
        if port.name in parsed
        else [symbols.get(str(size)) for size in port.shape or ()]
        for port in ports
        if port.name in parsed or port.shape is not None
    }


def _new_shape(port: Port, asked: list[tuple[int, int] | None], fixes: bool) -> Shape:
    before = port.shape if port.shape is not None else (None,) * len(asked)
    if len(before) != len(asked):
        raise InputError(
            f"--shape {port.name}: has {len(asked)} dimension(s), but {port.name!r} has "
            f"{len(before)}. Give one size for each."
        )
    shape = list(before)
    for axis, span in enumerate(asked):
        if span and span[0] == span[1] and (fixes or isinstance(before[axis], int)):
            shape[axis] = span[0]
        elif span and isinstance(before[axis], int):
            shape[axis] = f"from_{span[0]}_to_{span[1]}" if axis else "batch"
    return tuple(shape)


def _settle_outputs(source: Source, model: ir.Model, config: Config) -> None:
    """Run it at both ends of every range, and declare the sizes that its outputs then have."""
    flags = " ".join(f"--shape {name}={text}" for name, text in config.shape.items()) or "--shape"
    runs: list[tuple[Mapping[str, Any], Mapping[str, Any]]] = []
    ends = [
        {name: _end(name, text, side) for name, text in config.shape.items()} for side in (0, 1)
    ]
    batches = [next(random_batches(model, 1, replace(config, shape=end))) for end in ends]
    try:
        session = OnnxRuntime(source.path, threads=config.threads).adjusted(unoptimized).open(model)
        runs = [(batch, session.run(batch)) for batch in batches]
    except InputError as error:
        raise InputError(
            f"{source.path}: does not run with {flags}. Give sizes that it takes, or export it "
            f"with dynamic axes. ONNX Runtime says: {first_line(error.__cause__ or error)}"
        ) from error
    symbols = {
        tuple(batch[port.name].shape[axis] for batch, _ in runs): size
        for port in input_ports(model)
        for axis, size in enumerate(port.shape or ())
        if isinstance(size, str)
    }
    is_static = not symbols and not any(
        has(n, Trait.SIZED_BY_VALUES) for n in model.graph.all_nodes()
    )
    for port, old in zip(model.graph.outputs, source.model.graph.outputs, strict=True):
        shapes = [getattr(outputs[name_of(port)], "shape", None) for _, outputs in runs]
        if None in shapes or old.shape is None or len(old.shape) != len(shapes[0] or ()):
            continue
        port.shape = ir.Shape(
            sizes[0]
            if len(set(sizes)) == 1 and (is_static or isinstance(before, int))
            else symbols.get(sizes) or (None if isinstance(before, int) else before)
            for before, sizes in zip(old.shape, zip(*shapes, strict=True), strict=True)
        )
    _require_whole_batches(source, flags, runs)


def _require_whole_batches(
    source: Source, flags: str, runs: list[tuple[Mapping[str, Any], Mapping[str, Any]]]
) -> None:
    """A Reshape that holds the exporter's batch size may run all the same, and mix the samples."""
    port = input_ports(source.model)[0]
    before = port.shape[0] if port.shape else None
    for batch, outputs in runs if isinstance(before, int) else ():
        for output in source.model.graph.outputs:
            found, count = np.shape(outputs[name_of(output)]), len(batch[port.name])
            if output.shape and output.shape[0] == before != count and found[:1] == (before,):
                raise InputError(
                    f"{source.path}: with {flags}, the output {output.name!r} has the shape "
                    f"{list(found)} for {count} samples. Export it with a dynamic batch axis."
                )


def _end(name: str, text: str, side: int) -> str:
    return "x".join(str(span[side]) for span in parse_shape(name, text))
