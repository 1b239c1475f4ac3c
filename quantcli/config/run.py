"""The settings that say where and how a run goes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from quantcli.config.part import Amount, Count, NonEmptyPath, Part
from quantcli.errors import InputError


@dataclass(frozen=True, kw_only=True)
class RunSettings(Part):
    """Where a model runs, and with how much memory and scratch space."""

    provider: Literal["cpu", "cuda"] = "cpu"
    threads: Count | None = None
    sample_limit: Amount = 2048  # MB of layer inputs that searches may keep in scratch files
    memory_limit: Amount | None = None  # MB of activations alive at once
    shard: tuple[int, int] | None = None  # I of N, from 1
    resume: bool = False
    time_limit: Amount | None = None  # seconds
    scheduler: str | None = None
    suffix: str | None = None  # of the names of a folder's graphs
    custom_ops: Sequence[NonEmptyPath] = ()  # ONNX Runtime operator libraries

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.suffix is not None and not re.fullmatch(r"[A-Za-z0-9][\w-]{0,31}", self.suffix):
            raise InputError(
                f"--suffix {self.suffix!r}: give a short name of letters and digits, such as q4."
            )
        index, count = self.shard or (1, 1)
        if not 1 <= index <= count:
            raise InputError(
                f"--shard {index}/{count}: shards count from 1, so I/N needs 1 <= I <= N."
            )
