"""Run two models side by side, for `compare` and for the check that ends `quantize`."""

import copy
from collections.abc import Iterable, Sequence
from pathlib import Path

from quantcli.arrays import Batch
from quantcli.config.parts import DataSettings, GateSettings
from quantcli.data.user_code import load_function
from quantcli.evaluation.accuracy import Predictions, class_output
from quantcli.evaluation.error import Comparison, Metric
from quantcli.evaluation.labels import Labels
from quantcli.record import Quality
from quantcli.runtimes import Session

_KEPT_BATCHES = 4  # for timing, and for looking inside the models


def open_metric(config: GateSettings) -> Metric | None:
    return load_function(config.metric, "--metric") if config.metric else None


def open_labels(config: DataSettings) -> Labels | None:
    sampled = config.limit is not None
    return Labels(Path(config.labels), sampled, config.encoding) if config.labels else None


def run_both(
    sessions: Sequence[Session],
    batches: Iterable[Batch],
    comparison: Comparison,
    labels: Labels | None = None,
    origins: Sequence[str] = (),
) -> tuple[Quality, list[Batch]]:
    """The second session's quality against the first, and a few of the batches."""
    predictions = Predictions(), Predictions()
    kept: list[Batch] = []
    for batch in batches:
        outputs = [session.run(batch) for session in sessions]
        if len(kept) < _KEPT_BATCHES:
            kept.append(copy.deepcopy(batch))  # a loader may fill the same arrays again
        if labels:
            name = class_output(outputs[0])
            for prediction, output in zip(predictions, outputs, strict=True):
                prediction.add(output, name)
        comparison.add(batch, *outputs)
    quality = comparison.quality()
    if labels:
        quality["reference_accuracy"] = predictions[0].accuracy(labels, origins)
        quality["accuracy"] = predictions[1].accuracy(labels, origins)
    return quality, kept


def not_compared(quality: Quality) -> list[str]:
    return [
        f"The output {name!r} was not compared, so only --metric can judge it: {why}."
        for name, why in quality["not_compared"].items()
    ]
