"""Measure: turn the layers' losses and prices into a table.

Layers whose figures depend on each other share a row: a run of convolutions, an LSTM's two weights,
and all the readers of one weight. A row's options are a ladder, each rung added to those below it.
Rungs that change a kernel, and cost time, come before those that widen a weight, and cost bytes.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from quantcli.graph.layers import Layer
from quantcli.numerics.formats import FORMATS, FP16, INT8_WEIGHTS, Format
from quantcli.planning.choices import has_kernel
from quantcli.planning.plan import Choice
from quantcli.planning.timing import Timing
from quantcli.search.recipe import Recipe
from quantcli.search.runs import Stretch, find_stretches
from quantcli.search.sensitivity import Sensitivities
from quantcli.search.size import model_bytes, weight_bytes
from quantcli.search.table import Option, Table

# With fewer weights, float16 saves under 200 kB, which is not worth a second kind of float.
_FEWEST_TO_HALVE = 100_000

_Formats: TypeAlias = dict[Layer, Format]


def measure(recipe: Recipe, sensitivities: Sensitivities, *, counts_time: bool) -> Table:
    """Without `counts_time` the table has no times: weights alone are quantized for their size."""
    rows = _Rows(recipe, sensitivities)
    table = Table(
        loss=sum(sensitivities.losses.values()),
        bytes=model_bytes(recipe),
        times=Timing(recipe.planner).of(recipe.plan).tolist(),
        rows=[row for row in map(rows.options, rows.groups()) if len(row) > 1],
    )
    if counts_time and all(table.times):
        return table
    untimed = [[replace(option, times=[]) for option in row] for row in table.rows]
    return replace(table, times=[], rows=untimed)


def raised(recipe: Recipe, formats: Mapping[str, str], sensitivities: Sensitivities) -> Recipe:
    """The recipe with these formats, by `Layer.key`."""
    moves = dict(recipe.moves)
    total = sum(sensitivities.losses.values())
    for layer, loss in sensitivities.losses.items():
        if layer.key in formats:
            first = recipe.plan.layers[layer.key]
            reason = (
                f"raised: it is sensitive ({loss / total:.0%} of the error as {first.format.name})"
            )
            format = FORMATS[formats[layer.key]]
            moves[layer.key] = recipe.planner.moved(first, layer, format, reason)
    return replace(recipe, moves=moves)


class _Rows:
    def __init__(self, recipe: Recipe, sensitivities: Sensitivities) -> None:
        self._planner = recipe.planner
        self._plan = recipe.plan
        self._sensitivities = sensitivities
        self._timing = Timing(recipe.planner)
        losses = sensitivities.losses
        movable = [layer for layer in losses if not self._plan.layers[layer.key].pinned]
        self._higher = {layer: list(self._higher_formats(layer)) for layer in movable}
        self._keep_one_quantized()
        self._stretches: list[Stretch] = []
        if recipe.planner.weighs_costs:
            static = (x for x in movable if x.convolves and self._first(x).static)
            maps = {layer: sensitivities.map_losses(layer) for layer in static}
            self._stretches = list(find_stretches(recipe, losses, maps))
        self._in_runs = {layer for stretch in self._stretches for layer in stretch.layers}

    def groups(self) -> list[list[Layer]]:
        """The layers of each row."""
        group_of = {layer: {layer} for layer in self._higher}
        runs = [stretch.run for stretch in self._stretches]
        for layers in (*runs, *_by("node", self._higher), *_by("weight", self._higher)):
            joined = set[Layer]().union(*(group_of[layer] for layer in layers))
            group_of |= dict.fromkeys(joined, joined)
        groups = defaultdict(list)
        for layer, group in group_of.items():
            groups[id(group)].append(layer)
        return list(groups.values())

    def options(self, layers: Sequence[Layer]) -> list[Option]:
        formats: _Formats = {}
        options = [self._option(formats)]
        for rung in (*self._kernel_rungs(layers), *self._storage_rungs(layers)):
            formats = formats | rung
            options.append(self._option(formats))
        return options

    def _kernel_rungs(self, layers: Sequence[Layer]) -> Iterator[_Formats]:
        for stretch in self._stretches:
            if stretch.layers[0] in layers:
                yield dict.fromkeys(stretch.layers, INT8_WEIGHTS)
        alone = [layer for layer in layers if layer not in self._in_runs]
        alone.sort(key=self._sensitivities.losses.__getitem__, reverse=True)
        yield from self._rungs(_by("node", alone), wider=False)

    def _storage_rungs(self, layers: Sequence[Layer]) -> Iterator[_Formats]:
        """A weight's readers all move at once, or it would be stored twice. The best buy first."""

        def loss_a_value(readers: Sequence[Layer]) -> float:
            return self._loss_of_weight(readers) / math.prod(readers[0].shape)

        weights = sorted(_by("weight", layers), key=loss_a_value, reverse=True)
        return self._rungs(weights, wider=True)

    def _rungs(self, units: Sequence[Sequence[Layer]], *, wider: bool) -> Iterator[_Formats]:
        """Each unit's next format in turn, and then each one's format after that."""
        ladders = {
            layer: [f for f in self._higher[layer] if (f.bits > self._first(layer).bits) == wider]
            for unit in units
            for layer in unit
        }
        for height in range(max(map(len, ladders.values()), default=0)):
            for unit in units:
                if rung := {x: ladders[x][height] for x in unit if height < len(ladders[x])}:
                    yield rung

    def _option(self, formats: _Formats) -> Option:
        sensitivities = self._sensitivities
        choices = {layer: self._choice(layer, format) for layer, format in formats.items()}
        loss = 0.0
        times = np.zeros(len(self._planner.cost_tables))
        for layer, choice in choices.items():
            loss += sensitivities.loss(layer, choice) - sensitivities.losses[layer]
            if layer in self._in_runs:  # its run says which of its feature maps stay rounded
                loss += sum(sensitivities.map_losses(layer).values())
            elif self._first(layer).ranges:
                times += self._timing.added(self._plan, layer, choice.format)
        for stretch in self._stretches:
            if stretch.layers[0] in formats:
                loss -= stretch.unrounded
                times += stretch.times
        names = {layer.key: format.name for layer, format in formats.items()}
        return Option(names, loss, self._added_bytes(choices), np.maximum(times, 0).tolist())

    def _added_bytes(self, choices: Mapping[Layer, Choice]) -> float:
        readers = [x for layer in choices for x in self._planner.sharers[layer.weight]]
        before = {layer: self._plan.layers[layer.key] for layer in readers}
        return weight_bytes({**before, **choices}) - weight_bytes(before)

    def _higher_formats(self, layer: Layer) -> Iterator[Format]:
        for format in self._first(layer).higher_precisions():
            too_small = format is FP16 and math.prod(layer.shape) < _FEWEST_TO_HALVE
            exists = format.name in self._planner.target.formats and has_kernel(layer, format)
            if exists and not too_small:
                yield format

    def _keep_one_quantized(self) -> None:
        """The float model would meet any gate. The weight that loses least stays on integers."""
        losses = self._sensitivities.losses
        if not losses or len(self._higher) < len(losses):
            return
        kept = min(_by("weight", losses), key=self._loss_of_weight)
        for layer in kept:
            self._higher[layer] = [format for format in self._higher[layer] if not format.is_float]

    def _loss_of_weight(self, readers: Iterable[Layer]) -> float:
        return sum(map(self._sensitivities.weight_loss, readers))

    def _first(self, layer: Layer) -> Format:
        return self._plan.layers[layer.key].format

    def _choice(self, layer: Layer, format: Format) -> Choice:
        return self._planner.moved(self._plan.layers[layer.key], layer, format, "")


def _by(attribute: str, layers: Iterable[Layer]) -> list[list[Layer]]:
    """Those that have the same node, or the same weight."""
    groups: defaultdict[Hashable, list[Layer]] = defaultdict(list)
    for layer in layers:
        groups[getattr(layer, attribute)].append(layer)
    return list(groups.values())
