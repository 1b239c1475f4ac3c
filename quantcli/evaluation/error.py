"""How far one model's outputs are from another's, gathered a batch at a time."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from quantcli.arrays import Batch
from quantcli.errors import InputError, first_line
from quantcli.evaluation.criteria import Criteria, Metric
from quantcli.evaluation.output_errors import OutputErrors
from quantcli.evaluation.scores import Scores
from quantcli.evaluation.tasks.language_model import NextToken
from quantcli.evaluation.tasks.task import Run
from quantcli.report_types import Quality


class Comparison:
    """Streams pairs of outputs, and keeps a few numbers for each sample."""

    def __init__(self, criteria: Criteria) -> None:
        self.batches = 0
        self.scores = Scores(criteria)
        self._criteria = criteria
        self._errors = OutputErrors(criteria)
        self._metric_sum = 0.0

    def add(self, batch: Batch, wanted: Mapping[str, Any], found: Mapping[str, Any]) -> None:
        run = self._criteria.run(batch, wanted, found)
        self.add_errors(run)
        self.scores.add(run)

    def add_errors(self, run: Run) -> None:
        """All but the scores, for a caller that chooses which samples those rest on."""
        self.batches += 1
        self._errors.add(run)
        if self._criteria.metric:
            self._metric_sum += score_by(self._criteria.metric, run.batch, run.wanted, run.found)

    def quality(self) -> Quality:
        quality = self._errors.quality()
        if self._criteria.metric and self.batches:
            quality["metric"] = self._metric_sum / self.batches
        main = self.scores.main
        if main and main.scored and isinstance(main.task, NextToken):
            language_model = main.task.perplexities(main.scored)
            if language_model:
                quality["language_model"] = language_model
        return quality


def score_by(
    metric: Metric, batch: Batch, reference_outputs: Mapping[str, Any], outputs: Mapping[str, Any]
) -> float:
    name = getattr(metric, "__name__", "the function")
    mend = (
        "It must take (inputs, float_outputs, quantized_outputs), each a dictionary by name, and "
        "return one finite number."
    )
    try:
        returned = metric(dict(batch), dict(reference_outputs), dict(outputs))
        score = float(np.asarray(returned).item())
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(f"--metric: {name} failed ({cause}). {mend}") from error
    if not math.isfinite(score):
        raise InputError(f"--metric: {name} returned {score}. {mend}")
    return score
