"""What each way of raising precision does to a model's loss, size and time. It is plain data."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Self, TypeAlias

import numpy as np

from quantcli.arrays import Array

Selection: TypeAlias = tuple[int, ...]  # for each row of a table, the number of one option


@dataclass(frozen=True)
class Totals:
    """The figures of one model, or of many along the leading axes. A change has the same form."""

    values: Array

    @classmethod
    def of(cls, *, loss: float, bytes: float, raised: int, times: Sequence[float]) -> Self:
        return cls(np.array([loss, bytes, raised, *times], float))

    @property
    def loss(self) -> Array:
        return self.values[..., 0]

    @property
    def bytes(self) -> Array:
        return self.values[..., 1]

    @property
    def raised(self) -> Array:
        """How many layers have left their starting format."""
        return self.values[..., 2]

    @property
    def times(self) -> Array:
        """With a last axis for the kinds of CPU."""
        return self.values[..., 3:]


@dataclass(frozen=True)
class Option:
    """New formats for some layers, and what they add to the starting model's figures."""

    formats: Mapping[str, str]  # by Layer.key
    loss: float
    bytes: float
    times: Sequence[float]

    @property
    def change(self) -> Totals:
        raised = len(self.formats)
        return Totals.of(loss=self.loss, bytes=self.bytes, raised=raised, times=self.times)


@dataclass(frozen=True)
class Table:
    """A row lists the options of layers that move together. Its first option changes nothing."""

    loss: float
    bytes: float
    times: Sequence[float]  # one for each kind of CPU; none where time does not count
    rows: Sequence[Sequence[Option]]

    @property
    def start(self) -> Totals:
        return Totals.of(loss=self.loss, bytes=self.bytes, raised=0, times=self.times)

    @property
    def unchanged(self) -> Selection:
        return (0,) * len(self.rows)

    def totals(self, selection: Selection) -> Totals:
        changes = (option.change.values for option in self._options(selection))
        return Totals(sum(changes, self.start.values))

    def formats(self, selection: Selection) -> dict[str, str]:
        options = self._options(selection)
        return {key: name for option in options for key, name in option.formats.items()}

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        fields["rows"] = [[Option(**option) for option in row] for row in fields["rows"]]
        return cls(**fields)

    def _options(self, selection: Selection) -> list[Option]:
        return [row[number] for row, number in zip(self.rows, selection, strict=True)]
