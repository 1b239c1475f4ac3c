"""Round layers' weights, once for each way that is asked for, and keep their integers on disk."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import onnx_ir as ir

from quantcli.algorithms.adaround import Reconstruction, refine
from quantcli.algorithms.bias_correction import bias_shift
from quantcli.algorithms.rounded import Rounded
from quantcli.algorithms.rounding_job import Piece, RoundingJob, WeightToRound
from quantcli.arrays import Array
from quantcli.calibration.cluster import spread
from quantcli.calibration.hessians import is_affordable
from quantcli.calibration.samples import ROWS_FOR_MEANS, Samples
from quantcli.calibration.walk import BlockWalk
from quantcli.config.quantization import Algorithm
from quantcli.graph.edit import name_of
from quantcli.graph.flow import activation_of
from quantcli.graph.layers import Layer
from quantcli.graph.storage import read_rows
from quantcli.numerics.affine import Affine
from quantcli.numerics.formats import Scheme
from quantcli.runtimes.blas import matmul

__all__ = ["Request", "Rounded", "RoundedLayer", "Rounder", "WeightStore"]


class Request(NamedTuple):
    layer: Layer
    scheme: Scheme
    affine: Affine | None  # what quantizes the layer's input, if anything does


@dataclass(frozen=True)
class RoundedLayer:
    """What rounding hands on to emission."""

    weight: Rounded
    bias: Array | None
    bias_is_corrected: bool


class WeightStore(Protocol):
    """Keeps the weights that took long to round, for a later run."""

    def weight(self, key: str) -> Rounded | None: ...

    def keep(self, key: str, rounded: Rounded) -> None: ...


class _Key(NamedTuple):
    """Equal for the requests that get the same integers."""

    weight: ir.TensorProtocol  # which copies of a model share
    name: str
    input: str  # if the rounding is fitted to it
    axis: int
    groups: int
    form: Hashable
    gptq: bool
    adaround: bool

    @property
    def is_nearest(self) -> bool:
        return not (self.gptq or self.adaround)


@dataclass(frozen=True, eq=False)
class Rounder:
    """Copies made with `dataclasses.replace` share what has been computed."""

    samples: Samples | None = None
    shared: Collection[ir.Value] = ()  # weights of several layers, which suit no one's inputs
    seed: int = 0
    algorithms: frozenset[Algorithm] = frozenset()
    store: WeightStore | None = None
    _weights: dict[_Key, Rounded] = field(default_factory=dict)
    _latest: dict[Hashable, _Key] = field(default_factory=dict)  # by layer and form
    _shifts: dict[Hashable, Array] = field(default_factory=dict)

    @property
    def corrects_bias(self) -> bool:
        return "bias-correction" in self.algorithms

    def using(self, algorithm: Algorithm) -> "Rounder":
        return replace(self, algorithms=self.algorithms | {algorithm})

    def layer(self, layer: Layer, scheme: Scheme, affine: Affine | None) -> RoundedLayer:
        weight = self.weight(layer, scheme, affine)
        return RoundedLayer(weight, self.bias(layer, weight, affine), self.corrects_bias)

    def weight(self, layer: Layer, scheme: Scheme, affine: Affine | None) -> Rounded:
        [request] = self.round_all([Request(layer, scheme, affine)])
        return self._weights[self._key(request)]

    def round_all(self, requests: Iterable[Request]) -> Iterator[Request]:
        """Yield each request once its weight is ready. Layers with one input share a Hessian."""
        groups: defaultdict[object, list[Request]] = defaultdict(list)
        for request in requests:
            if self._is_ready(request):
                yield request
            else:
                groups[self._hessian_source(request) or self._key(request)].append(request)
        walk = self._walk
        walked = [group for group in groups.values() if self._is_walked(group[0])]
        others = [group for group in groups.values() if not self._is_walked(group[0])]
        yield from self._round(others, scheduler=None)
        if walk and walked:
            walked.sort(key=lambda group: walk.place(group[0].layer))
            # AdaRound reads the sampled rows, which only this machine has.
            scheduler = None if "adaround" in self.algorithms else walk.scheduler
            try:
                yield from self._round(walked, scheduler)
            finally:
                walk.stop()

    def bias(self, layer: Layer, rounded: Rounded, affine: Affine | None) -> Array | None:
        bias = layer.bias()
        if not (self.corrects_bias and layer.takes_bias and self._has_rows(layer)):
            return bias
        key = (layer.key, rounded, affine)
        if key not in self._shifts:
            rows = self._rows(layer, ROWS_FOR_MEANS)
            pieces = ((weight, rounded.values(run)) for run, weight in layer.matrix_pieces())
            self._shifts[key] = bias_shift(rows, affine, pieces)
        return self._shifts[key] if bias is None else bias + self._shifts[key]

    @property
    def _walk(self) -> BlockWalk | None:
        return self.samples.walk if self.samples else None

    def _key(self, request: Request) -> _Key:
        layer, scheme, _ = request
        format = scheme.format
        tuned = format.tunable and self._has_rows(layer) and layer.weight not in self.shared
        gptq = tuned and "gptq" in self.algorithms and is_affordable(layer.groups, layer.fan_in)
        if self._walk and self._walk.covers(layer) and format.bits > self._walk.bits:
            gptq = False
        adaround = tuned and "adaround" in self.algorithms
        form = (format, scheme.block) if format.blocked else (scheme.limit, scheme.per_channel)
        return _Key(
            weight=layer.tensor,
            name=name_of(layer.weight),
            input=name_of(layer.input) if layer.input and (gptq or adaround) else "",
            axis=layer.axis,
            groups=layer.groups,
            form=form,
            gptq=gptq,
            adaround=adaround,
        )

    def _stored_key(self, request: Request) -> str:
        layer, scheme, _ = request
        key = self._key(request)
        # Equalization can give different values the same name, so some of them are in the key.
        content = zlib.crc32(read_rows(layer.tensor, 0, 1).tobytes()), layer.absmax
        form = scheme.format.name, scheme.limit, scheme.block
        return ascii((layer.key, key.input, content, *form, [key.gptq, key.adaround]))

    def _is_ready(self, request: Request) -> bool:
        key = self._key(request)
        if key not in self._weights and self.store and not key.is_nearest:
            restored = self.store.weight(self._stored_key(request))
            if restored:
                self._remember(request, restored)
        return key in self._weights

    def _remember(self, request: Request, rounded: Rounded) -> None:
        key = self._key(request)
        self._weights[key] = rounded
        if request.scheme.format.blocked:
            # Such models are large, and a search seldom goes back to a plainer rounding.
            earlier = self._latest.get((request.layer.key, key.form))
            if earlier and earlier != key and earlier.is_nearest:
                self._weights.pop(earlier, None)
            self._latest[request.layer.key, key.form] = key

    def _hessian_source(self, request: Request) -> object:
        """Equal for the requests that share a Hessian, and None for one that needs none."""
        return self.samples and self._key(request).gptq and self.samples.source(request.layer)

    def _is_walked(self, request: Request) -> bool:
        walk = self._walk
        return walk is not None and walk.covers(request.layer) and self._key(request).gptq

    def _round(self, groups: Sequence[list[Request]], scheduler: str | None) -> Iterator[Request]:
        distinct = [list({self._key(x): x for x in group}.values()) for group in groups]
        results = spread(_run, None, map(self._job, distinct), scheduler)
        for group, requests, weights in zip(groups, distinct, results, strict=True):
            for request, rounded in zip(requests, weights, strict=True):
                self._remember(request, rounded)
                if self.store and not self._key(request).is_nearest:
                    self.store.keep(self._stored_key(request), rounded)
            yield from group

    def _job(self, requests: Sequence[Request]) -> RoundingJob:
        weights = []
        for request in requests:
            refiner = partial(self._refine, request) if self._key(request).adaround else None
            weights.append(WeightToRound(request.layer, request.scheme, refiner))
        if self.samples and self._key(requests[0]).gptq:
            return RoundingJob(weights, self.samples.hessian(requests[0].layer))
        return RoundingJob(weights)

    def _refine(self, request: Request, piece: Piece) -> Array:
        layer, _, affine = request
        rows = self._rows(layer)
        activation = activation_of(layer)
        bias = layer.bias()
        bias = np.zeros(layer.outputs, np.float32) if bias is None else bias
        bias = bias.reshape(layer.groups, 1, -1)[..., piece.channels]
        wanted = activation.forward(matmul(rows, piece.weight) + bias)
        seen = affine.round_trip(rows) if affine else rows
        problem = Reconstruction(seen, wanted, bias, activation)
        return refine(piece.integers, piece.positions, piece.grid, problem, self.seed)

    def _has_rows(self, layer: Layer) -> bool:
        return self.samples is not None and self.samples.source(layer) is not None

    def _rows(self, layer: Layer, most: int | None = None) -> Array:
        assert self.samples is not None
        return self.samples.rows(layer, most)


def _run(_: None, job: RoundingJob) -> list[Rounded]:
    return job.run()
