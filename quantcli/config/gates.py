"""The settings that say how a model is scored, and what it must reach."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from quantcli.config.part import Amount, FunctionName, Part
from quantcli.errors import InputError

TaskName: TypeAlias = Literal[
    "auto",
    "classification",
    "multi-label",
    "tagging",
    "span",
    "regression",
    "embedding",
    "token-embedding",
    "ranking",
    "detection",
    "segmentation",
    "masks",
    "image",
    "ctc",
    "language-model",
    "generation",
    "audio",
    "tensor",
]


@dataclass(frozen=True, kw_only=True)
class GateSettings(Part):
    """How a model is scored, and the limits that it must meet."""

    task: TaskName = "auto"
    strict: bool = False
    min_score: float | None = None
    min_sqnr: float | None = None
    min_agreement: float | None = None
    min_speedup: Amount | None = None
    max_size: Amount | None = None
    metric: FunctionName | None = None
    min_metric: float | None = None
    keep_failed: bool = False
    show_samples: Annotated[int, Meta(ge=0, le=100, description="from 0 to 100")] = 0

    @property
    def gates_accuracy(self) -> bool:
        limits = self.min_score, self.min_sqnr, self.min_agreement, self.min_metric
        return self.strict or any(limit is not None for limit in limits)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, limit in (("score", self.min_score), ("agreement", self.min_agreement)):
            if limit and not 1 < limit <= 100:
                raise InputError(
                    f"--min-{name}: must be a percentage from 0 to 100, such as 99, not {limit:g}."
                )
        if self.min_metric is not None and self.metric is None:
            raise InputError(
                "--min-metric: there is no metric to gate. Add --metric FILE.py:FUNCTION."
            )
