"""What the search aims for: the user's gates, or else a good verdict."""

import math

from quantcli.config.gates import GateSettings
from quantcli.config.quantization import QuantizationSettings
from quantcli.evaluation.tasks.task import Task
from quantcli.numerics.formats import FORMATS
from quantcli.planning.targets import target_of
from quantcli.search.judge import Judgement

# The verdict is taken on other batches, so the search leaves room: 1 dB, or a tenth of the errors.
_MARGIN_DB, _MARGIN_SHARE = 1.0, 0.1
_LEAST_FACTOR, _MOST_FACTOR = 0.05, 4.0  # a prediction from one trial holds no further


class Goal:
    def __init__(self, config: QuantizationSettings, gates: GateSettings, task: Task) -> None:
        self.gates, self.task, self.is_gate = gates, task, gates.gates_accuracy
        # Weights alone are quantized for their size, which a default must not give away.
        self._wants_good = gates.strict or not (self.is_gate or config.effective_mode == "weights")
        # Whoever asks for integers everywhere, or for an exact format, gets just that.
        mixes = config.placement != "all" and target_of(config).mixes_precisions
        self.takes_cheap_upgrades = mixes and FORMATS[config.precision].tunable
        self.few_bits = FORMATS[config.precision].bits < 8
        self.values_speed = config.effective_mode != "weights"
        names = ("score", "sqnr", "agreement", "metric")
        flags = [f"--min-{name}" for name in names if getattr(gates, f"min_{name}") is not None]
        self.label = ", ".join(["--strict"] * gates.strict + flags) or "a good verdict"

    def is_met(self, judgement: Judgement) -> bool:
        """What cannot be measured counts as met: the verdict says what is wrong with it."""
        return self.loss_factor(judgement) >= 1

    def is_broken(self, judgement: Judgement) -> bool:
        return judgement.score is not None and judgement.score < self.task.broken

    def broken_factor(self, judgement: Judgement) -> float:
        """By how much the loss must shrink, or may grow, to be just short of broken."""
        if judgement.score is None or judgement.score >= 100:
            return _MOST_FACTOR
        share = (100 - self.task.broken) / (100 - judgement.score)
        return max(share if self.task.linear else share**2, _LEAST_FACTOR)

    def loss_factor(self, judgement: Judgement) -> float:
        """By how much the loss must shrink, or may grow, to just meet the goal."""
        gates, quality, score = self.gates, judgement.quality, judgement.score
        agreement = (
            score if quality["agreement"] is None or self.task.has_top1 else quality["agreement"]
        )
        good = self.task.good if self._wants_good else None
        factors = [_MOST_FACTOR]
        for value, limit in (
            (score, good),
            (score, gates.min_score),
            (agreement, gates.min_agreement),
        ):
            if value is not None and limit is not None and value < 100:
                share = (100 - limit) / (100 - with_margin(value))
                factors.append(share if self.task.linear else share**2)
        if quality["sqnr"] is not None and gates.min_sqnr is not None:
            factors.append(10 ** (min(quality["sqnr"] - _MARGIN_DB - gates.min_sqnr, 100) / 10))
        # How a metric or another output depends on the loss is unknown.
        if gates.min_metric is not None:
            factors.append(1 if quality.get("metric", math.inf) >= gates.min_metric else 0.5)
        if self._wants_good and not judgement.sound:
            factors.append(0.5)
        return max(min(factors), _LEAST_FACTOR)

    def predicted_score(self, known: Judgement, loss: float) -> float | None:
        if known.score is None or not known.loss:
            return known.score
        growth = (loss / known.loss) ** (1 if self.task.linear else 0.5)
        return max(0, 100 - (100 - known.score) * growth)


def with_margin(score: float) -> float:
    return score - _MARGIN_SHARE * (100 - score)
