"""Run batches through a monitored model."""

from collections.abc import Collection, Iterable

import onnx_ir as ir

from quantcli.calibration.monitor import GraphMonitor
from quantcli.calibration.observer import Observer
from quantcli.calibration.samples import Samples
from quantcli.calibration.statistics import TensorStatistics
from quantcli.calibration.watched import named_channel_axes
from quantcli.config import Config
from quantcli.graph.layers import find_layers
from quantcli.pipeline.reserve import Numbered


def observe(
    model: ir.Model,
    names: Collection[str],
    batches: Iterable[Numbered],
    label: object,
    config: Config,
    samples: Samples | None = None,
    by_channel: bool = True,
) -> dict[str, TensorStatistics]:
    """The statistics of the tensors in `names`. `samples` is filled along the way."""
    observer = Observer(named_channel_axes(find_layers(model)) if by_channel else {})
    monitor = GraphMonitor(model, label, config.provider, config.threads)
    monitor.watch(observer, names)
    if samples:
        monitor.watch(samples, samples.names)
    for number, _, batch in batches:
        observer.begin(number, batch)
        if samples:
            samples.begin(batch)
        monitor.run(batch)
    observer.freeze()
    return observer.statistics()
