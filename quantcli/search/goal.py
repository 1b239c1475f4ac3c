"""What the search aims for: the user's gates, or else a good verdict."""

from quantcli.config.parts import GateSettings, QuantizationSettings
from quantcli.evaluation.tasks.task import Task
from quantcli.numerics.formats import FORMATS
from quantcli.search.judge import Judgement

_NEGLIGIBLE = 10**-3.3  # a loss below it is not worth even a cheap upgrade
# The verdict is taken on other batches, so the search leaves room: 1 dB, or a tenth of the errors.
_MARGIN_DB, _MARGIN_SHARE = 1.0, 0.1


class Goal:
    def __init__(self, config: QuantizationSettings, gates: GateSettings, task: Task) -> None:
        self._gates, self._good, self.is_gate = gates, task.good, gates.gates_accuracy
        # Weights alone are quantized for their size, which a default must not give away.
        self._wants_good = gates.strict or not (self.is_gate or config.effective_mode == "weights")
        # Whoever asks for integers everywhere, or for an exact format, gets just that.
        self._insists = config.placement == "all" or not FORMATS[config.precision].tunable
        self.few_bits = FORMATS[config.precision].bits < 8
        names = ("score", "sqnr", "agreement", "metric")
        flags = [f"--min-{name}" for name in names if getattr(gates, f"min_{name}") is not None]
        self.label = ", ".join(["--strict"] * gates.strict + flags) or "a good verdict"

    def wants_cheap_upgrades(self, judgement: Judgement) -> bool:
        return (judgement.loss or 0) > _NEGLIGIBLE and not self._insists

    def is_met(self, judgement: Judgement) -> bool:
        """What cannot be measured counts as met: the verdict says what is wrong with it."""
        gates, quality = self._gates, judgement.quality
        score = judgement.score and judgement.score - _MARGIN_SHARE * (100 - judgement.score)
        limits = [
            (score, self._good if self._wants_good else None),
            (score, gates.min_score),
            (quality["sqnr"] and quality["sqnr"] - _MARGIN_DB, gates.min_sqnr),
            (score if quality["agreement"] is None else quality["agreement"], gates.min_agreement),
            (quality.get("metric"), gates.min_metric),
        ]
        within = all(value is None or limit is None or value >= limit for value, limit in limits)
        return within and (judgement.sound or not self._wants_good)
