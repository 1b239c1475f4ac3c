"""The public `Config`: typed, validated once and immutable. Fields mirror the flags."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from quantcli.config.data import DataSettings
from quantcli.config.gates import GateSettings
from quantcli.config.part import NonEmptyPath
from quantcli.config.quantization import QuantizationSettings
from quantcli.config.quantization import Rule as Rule
from quantcli.config.run import RunSettings
from quantcli.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Config(RunSettings, DataSettings, GateSettings, QuantizationSettings):
    """The settings of a run. A value may also be given as its flag spells it: `shard="1/4"`."""

    report: Sequence[NonEmptyPath] = ()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **overrides: Any) -> Self:
        """Read a TOML file. An override replaces the file's value, unless it is None."""
        from quantcli.config.file import read_settings

        given = {name: value for name, value in overrides.items() if value is not None}
        settings = read_settings(Path(path), cls)
        try:
            return cls(**settings | given)
        except InputError as error:
            raise InputError(f"{error} (Settings come from {path} and the flags.)") from None

    def settings(self) -> dict[str, Any]:
        """Plain JSON data from which `Config(**settings)` makes an equal config."""
        return json.loads(json.dumps(asdict(self)))
