"""Give a model the dimensions that --shape asks for, once it has shown that it runs with them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.config.values import parse_shape
from quantcli.data.conform import listed
from quantcli.data.synthetic import random_batches
from quantcli.errors import InputError, first_line
from quantcli.graph.dimensions import Shape, set_input_shapes
from quantcli.graph.edit import name_of
from quantcli.graph.load import Source
from quantcli.graph.operators import Trait, has
from quantcli.graph.signature import Port, input_ports
from quantcli.pipeline.subjects.subject import Subject
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.options import unoptimized

_Span: TypeAlias = tuple[int, int]  # an axis's least and greatest size


class _Trial(NamedTuple):
    batch: Batch
    outputs: Mapping[str, Any]


def with_asked_shapes(subjects: Sequence[Subject], *, fixes: bool) -> list[Subject]:
    """One size fixes a dimension, and a range frees it. Each subject's config suits its new shapes.

    Unless it `fixes`, a free dimension stays free, and its size is only that of random inputs.
    """
    sources = [source for subject in subjects for source in subject.sources]
    if len(sources) == 1:
        source, config = _with_shapes(sources[0], subjects[0].config, fixes=fixes)
        return [replace(subjects[0], sources=(source,), config=config)]
    known = set().union(*map(_names, sources))
    if unknown := [name for name in subjects[0].config.shape if name not in known]:
        raise InputError(
            f"--shape {unknown[0]}: no graph has such an input or dimension. They have "
            f"{listed(sorted(known))}."
        )
    return [_with_own_shapes(subject, fixes=fixes) for subject in subjects]


def for_inputs_of(source: Source, config: Config) -> Config:
    """Without the shapes and ranges that are meant for other graphs."""
    names = _names(source)
    return replace(
        config,
        shape={name: text for name, text in config.shape.items() if name in names},
        range={name: span for name, span in config.range.items() if name in names},
    )


def with_shapes_of(source: Source, other: Source) -> Source:
    """With the sizes that only `other` fixes, so that one batch suits both."""
    theirs = {port.name: port.shape or () for port in input_ports(other.model)}
    shapes: dict[str, Shape] = {}
    for port in input_ports(source.model):
        if not port.shape or len(port.shape) != len(theirs.get(port.name, ())):
            continue
        shape = tuple(
            fixed if isinstance(fixed, int) and not isinstance(size, int) else size
            for size, fixed in zip(port.shape, theirs[port.name], strict=True)
        )
        if shape != port.shape:
            shapes[port.name] = shape
    if not shapes:
        return source
    model = source.model.clone()
    set_input_shapes(model, shapes)
    return replace(source, model=model)


def _with_own_shapes(subject: Subject, *, fixes: bool) -> Subject:
    """An input of the graph that takes the samples is meant, if another has one of its name."""
    first, *later = subject.sources
    taken = {port.name for port in input_ports(first.model)}
    rest = {name: text for name, text in subject.config.shape.items() if name not in taken}
    first, config = _with_shapes(first, for_inputs_of(first, subject.config), fixes=fixes)
    sources = [first]
    for source in later:
        own = for_inputs_of(source, replace(subject.config, shape=rest))
        sources.append(_with_shapes(source, own, fixes=fixes)[0])
    return replace(subject, sources=tuple(sources), config=config)


def _with_shapes(source: Source, config: Config, *, fixes: bool) -> tuple[Source, Config]:
    ports = input_ports(source.model)
    if not config.shape or any(port.sequence for port in ports):
        return source, config
    asked = _asked(ports, config.shape)
    shapes = {p.name: _new_shape(p, asked[p.name], fixes=fixes) for p in ports if p.name in asked}
    if all(port.shape == shapes.get(port.name, port.shape) for port in ports):
        return source, config
    model = source.model.clone()
    set_input_shapes(model, shapes)
    # A symbol that has become a number can no longer be asked for.
    gone = _symbols(ports) - _symbols(input_ports(model))
    flags = " ".join(f"--shape {name}={text}" for name, text in config.shape.items())
    config = replace(config, shape={k: v for k, v in config.shape.items() if k not in gone})
    trials = _try_both_ends(source, model, config, flags)
    _declare_outputs(source, model, trials)
    _require_whole_batches(source, trials, flags)
    return replace(source, model=model), config


def _names(source: Source) -> set[str]:
    ports = input_ports(source.model)
    return {port.name for port in ports} | _symbols(ports)


def _symbols(ports: list[Port]) -> set[str]:
    return {size for port in ports for size in port.shape or () if isinstance(size, str)}


def _asked(ports: list[Port], texts: Mapping[str, str]) -> dict[str, list[_Span | None]]:
    """Each axis's range, by its input's name or by a symbol that it shares with another."""
    parsed = {name: parse_shape(name, text) for name, text in texts.items()}
    symbols = {name: parsed[name][0] for name in _symbols(ports) if len(parsed.get(name, ())) == 1}
    for port in ports:
        for size, span in zip(port.shape or (), parsed.get(port.name, ()), strict=False):
            if isinstance(size, str) and size.isidentifier() and size != "None":
                symbols[size] = span
    asked: dict[str, list[_Span | None]] = {}
    for port in ports:
        if port.name in parsed:
            asked[port.name] = list(parsed[port.name])
        elif port.shape is not None:
            asked[port.name] = [symbols.get(str(size)) for size in port.shape]
    return asked


def _new_shape(port: Port, asked: list[_Span | None], *, fixes: bool) -> Shape:
    before = port.shape if port.shape is not None else (None,) * len(asked)
    if len(before) != len(asked):
        raise InputError(
            f"--shape {port.name}: has {len(asked)} dimension(s), but {port.name!r} has "
            f"{len(before)}. Give one size for each."
        )
    shape = list(before)
    for axis, span in enumerate(asked):
        if span is None:
            continue
        least, most = span
        was_fixed = isinstance(before[axis], int)
        if least == most and (fixes or was_fixed):
            shape[axis] = least
        elif was_fixed:
            shape[axis] = f"from_{least}_to_{most}" if axis else "batch"
    return tuple(shape)


def _try_both_ends(source: Source, model: ir.Model, config: Config, flags: str) -> list[_Trial]:
    """Run it with the least sizes of every range, and with the greatest."""
    batches = []
    for side in (0, 1):
        sizes = {
            name: "x".join(str(span[side]) for span in parse_shape(name, text))
            for name, text in config.shape.items()
        }
        batches.append(next(random_batches(model, 1, replace(config, shape=sizes))))
    try:
        session = OnnxRuntime(source.path, threads=config.threads).adjusted(unoptimized).open(model)
        return [_Trial(batch, session.run(batch)) for batch in batches]
    except InputError as error:
        raise InputError(
            f"{source.path}: does not run with {flags}. Give sizes that it takes, or export it "
            f"with dynamic axes. ONNX Runtime says: {first_line(error.__cause__ or error)}"
        ) from error


def _declare_outputs(source: Source, model: ir.Model, trials: Sequence[_Trial]) -> None:
    """Give the outputs the sizes that the trials showed."""
    symbols = {
        tuple(trial.batch[port.name].shape[axis] for trial in trials): size
        for port in input_ports(model)
        for axis, size in enumerate(port.shape or ())
        if isinstance(size, str)
    }
    sized_by_values = any(has(node, Trait.SIZED_BY_VALUES) for node in model.graph.all_nodes())
    is_static = not symbols and not sized_by_values

    def declared(before: int | ir.SymbolicDim, sizes: tuple[int, ...]) -> Any:
        was_fixed = isinstance(before, int)
        if len(set(sizes)) == 1 and (is_static or was_fixed):
            return sizes[0]
        return symbols.get(sizes) or (None if was_fixed else before)

    for port, old in zip(model.graph.outputs, source.model.graph.outputs, strict=True):
        shapes = [getattr(trial.outputs[name_of(port)], "shape", None) for trial in trials]
        if None in shapes or old.shape is None or len(old.shape) != len(shapes[0] or ()):
            continue
        port.shape = ir.Shape(map(declared, old.shape, zip(*shapes, strict=True)))


def _require_whole_batches(source: Source, trials: Sequence[_Trial], flags: str) -> None:
    """A Reshape that holds the exporter's batch size may run all the same, and mix the samples."""
    port = input_ports(source.model)[0]
    before = port.shape[0] if port.shape else None
    if not isinstance(before, int):
        return
    for batch, outputs in trials:
        count = len(batch[port.name])
        for output in source.model.graph.outputs:
            found = np.shape(outputs[name_of(output)])
            if output.shape and output.shape[0] == before != count and found[:1] == (before,):
                raise InputError(
                    f"{source.path}: with {flags}, the output {output.name!r} has the shape "
                    f"{list(found)} for {count} samples. Export it with a dynamic batch axis."
                )
