"""What the search aims for: the user's gates, or else a good verdict."""

import math
from collections.abc import Iterator

from quantcli.config.gates import GateSettings
from quantcli.config.quantization import QuantizationSettings
from quantcli.evaluation.tasks.task import Task
from quantcli.numerics.formats import FORMATS
from quantcli.planning.targets import target_of
from quantcli.search.judge import Judgement

# The verdict is taken on other batches, so the search leaves room: 1 dB, or a tenth of the errors.
_MARGIN_DB = 1.0
_MARGIN_SHARE = 0.1
# A prediction from one trial holds no further than these.
_LEAST_FACTOR = 0.05
_MOST_FACTOR = 4.0
_BLIND_FACTOR = 0.5  # how the user's metric or another output depends on the loss is unknown


class Goal:
    def __init__(self, config: QuantizationSettings, gates: GateSettings, task: Task) -> None:
        self.gates = gates
        self.task = task
        self.is_gate = gates.gates_accuracy
        # Weights alone are quantized for their size, which a default must not give away.
        self.values_speed = config.effective_mode != "weights"
        self._wants_good = gates.strict or (self.values_speed and not self.is_gate)
        # Whoever asks for integers everywhere, or for an exact format, gets just that.
        mixes = config.placement != "all" and target_of(config).mixes_precisions
        self.takes_cheap_upgrades = mixes and FORMATS[config.precision].tunable
        self.few_bits = FORMATS[config.precision].bits < 8

    @property
    def label(self) -> str:
        flags = ["--strict"] if self.gates.strict else []
        for name in ("score", "sqnr", "agreement", "metric"):
            if getattr(self.gates, f"min_{name}") is not None:
                flags.append(f"--min-{name}")
        return ", ".join(flags) or "a good verdict"

    def is_met(self, judgement: Judgement) -> bool:
        """What cannot be measured counts as met: the verdict says what is wrong with it."""
        return self.loss_factor(judgement) >= 1

    def is_broken(self, judgement: Judgement) -> bool:
        return self.broken_factor(judgement) < 1

    def loss_factor(self, judgement: Judgement) -> float:
        """By how much the loss must shrink, or may grow, to just meet the goal."""
        return _within_reason(min(self._factors(judgement), default=math.inf))

    def broken_factor(self, judgement: Judgement) -> float:
        """Likewise, to be just short of broken."""
        if judgement.score is None:
            return _MOST_FACTOR
        return _within_reason(self._to_reach(self.task.broken, judgement.score))

    def predicted_score(self, known: Judgement, loss: float) -> float | None:
        if known.score is None or not known.loss:
            return known.score
        growth = (loss / known.loss) ** (1 / self._power)
        return float(max(0, 100 - (100 - known.score) * growth))

    @property
    def _power(self) -> int:
        """The loss goes as this power of the task's errors."""
        return 1 if self.task.linear else 2

    def _factors(self, judgement: Judgement) -> Iterator[float]:
        """One for each thing that the goal asks."""
        gates = self.gates
        quality = judgement.quality
        agreement = quality["agreement"]
        if agreement is None or self.task.has_top1:  # the score counts the same answers, smoothly
            agreement = judgement.score
        wanted = [(judgement.score, gates.min_score), (agreement, gates.min_agreement)]
        if self._wants_good:
            wanted.append((judgement.score, self.task.good))
        for score, least in wanted:
            if score is not None and least is not None:
                yield self._to_reach(least, with_margin(score))
        if quality["sqnr"] is not None and gates.min_sqnr is not None:
            room = quality["sqnr"] - _MARGIN_DB - gates.min_sqnr
            yield 10 ** (min(room, 100) / 10)  # an exact output has an SQNR that would overflow
        if gates.min_metric is not None:
            yield 1 if quality.get("metric", math.inf) >= gates.min_metric else _BLIND_FACTOR
        if self._wants_good and not judgement.sound:
            yield _BLIND_FACTOR

    def _to_reach(self, least: float, score: float) -> float:
        return ((100 - least) / (100 - score)) ** self._power if score < 100 else math.inf


def with_margin(score: float) -> float:
    return score - _MARGIN_SHARE * (100 - score)


def _within_reason(factor: float) -> float:
    return min(max(factor, _LEAST_FACTOR), _MOST_FACTOR)
