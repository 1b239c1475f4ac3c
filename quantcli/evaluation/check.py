"""What the check of a written model found."""

from dataclasses import dataclass, field

from quantcli.evaluation.measure import Evaluation
from quantcli.report_types import LayerInfo, RuntimeInfo


@dataclass
class Check:
    evaluation: Evaluation
    kernels: dict[str, int]
    layers: list[LayerInfo]  # as the runtime runs them
    warnings: list[str] = field(default_factory=list)
    runtime: RuntimeInfo | None = None
