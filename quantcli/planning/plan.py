"""What to quantize and how, as plain data with a reason for each choice."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from quantcli.graph.edit import name_of
from quantcli.graph.layers import Layer
from quantcli.numerics.affine import Affine
from quantcli.numerics.formats import Scheme


@dataclass(frozen=True, kw_only=True)
class Choice(Scheme):
    """How one layer is stored and computed, and why."""

    reason: str
    rounds_input: bool = True  # on MatMulNBits: to 8 bits, as it runs
    pinned: bool = False  # by the user or by necessity: no search may change it


@dataclass(frozen=True)
class Wiring:
    """Where tensors pass through integers. Nodes and tensors are given by name."""

    written: frozenset[str] = frozenset()  # quantized for every reader
    reads: frozenset[tuple[str, int]] = frozenset()  # a node's input, quantized for it
    absorbed: frozenset[str] = frozenset()  # clamps that a range replaces
    # A tensor that takes another's scale and zero point.
    shares: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Scale:
    affine: Affine
    method: str


@dataclass(frozen=True)
class QdqPatterns:
    """The nodes that are written in a faster or finer pattern than plain QDQ, by name."""

    fused_biases: frozenset[str] = frozenset()  # MatMuls written as MatMulInteger
    rough_gelus: frozenset[str] = frozenset()  # rounding their results hides an approximation
    float_results: frozenset[str] = frozenset()  # 1x1 convolutions whose results are not rounded
    lone_pools: frozenset[str] = frozenset()  # integer MaxPools that no integer node leads to
    transposes_keys: bool = False  # attention's product does it


@dataclass(frozen=True)
class Join:
    """A Concat along channels whose parts stay on their own grids."""

    parts: tuple[Affine, ...]
    widths: tuple[int, ...]

    @property
    def affine(self) -> Affine:
        """How its readers take the integers. Their weights and biases make up the difference."""
        return Affine(max(part.scale for part in self.parts), 0, "uint8")


@dataclass(frozen=True)
class Plan:
    layers: Mapping[str, Choice]  # by Layer.key; a layer that is absent is left alone
    wiring: Wiring
    scales: Mapping[str, Scale]  # for every computed tensor that the wiring quantizes
    integer_nodes: frozenset[str] = frozenset()  # they run on integers with calibrated ranges
    patterns: QdqPatterns = QdqPatterns()
    joins: Mapping[str, Join] = field(default_factory=dict)  # by the name of the Concat's result

    def join_read_by(self, layer: Layer) -> Join | None:
        return self.joins.get(name_of(layer.input)) if layer.input else None

    def input_affine(self, layer: Layer) -> Affine | None:
        """What quantizes the layer's input, where a calibrated range does."""
        if self.layers[layer.key].format.static and layer.input:
            return self.scales[name_of(layer.input)].affine
        return None
