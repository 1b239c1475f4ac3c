"""Gather every tensor's statistics, and save them."""

from contextlib import closing
from pathlib import Path

from quantcli.calibration.checkpoint import Checkpoint, checkpoint_path
from quantcli.calibration.observe import feed_observer
from quantcli.calibration.observer import Observer
from quantcli.calibration.qcal import write_qcal
from quantcli.calibration.shard import Shard
from quantcli.calibration.statistics import Statistics
from quantcli.calibration.watched import named_channel_axes, watched_tensors
from quantcli.config import Config
from quantcli.data.stream import BatchStream, Data, open_batches
from quantcli.files import PathLike, check_outputs
from quantcli.graph.edit import name_of
from quantcli.graph.fingerprint import fingerprint
from quantcli.graph.flow import around_convolutions
from quantcli.graph.layers import find_layers
from quantcli.graph.load import Source, load_model
from quantcli.graph.prepare import prepare
from quantcli.graph.signature import Signature
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.progress import Progress, silent
from quantcli.report.common import data_info, model_info, new_report, statistics_data_info
from quantcli.report.describe import describe_tensors, unseen_warnings
from quantcli.report.write import report_paths, write_reports
from quantcli.report_types import Report
from quantcli.runtimes.ort import OnnxRuntime


@with_custom_ops
def calibrate(
    model: PathLike,
    data: Data | None,
    output: PathLike,
    config: Config | None = None,
    *,
    progress: Progress = silent,
) -> Report:
    """Run every batch of `data`, write a .qcal file and its reports, and return the report."""
    config, output = config or Config(), Path(output)
    paths = report_paths(config, output, "calibrate")
    saved = checkpoint_path(output)
    source = load_model(model)
    stream = open_batches(config.data if data is None else data, source.model, config, source.path)
    check_outputs([output, saved, *paths], [*source.files, *stream.files])
    report = calibrate_graph(source, stream, output, config, progress)
    report["warnings"][:0] = stream.warnings
    write_reports(report, paths)
    saved.unlink(missing_ok=True)
    return report


def calibrate_graph(
    source: Source, stream: BatchStream, output: Path, config: Config, progress: Progress
) -> Report:
    """Write the .qcal file. The caller removes its checkpoint, once nothing more can fail."""
    saved, identity = checkpoint_path(output), fingerprint(source.model)
    prepared = prepare(
        source, OnnxRuntime(source.path).evaluate, fold="folding" not in config.without
    )
    layers = find_layers(prepared)
    names = watched_tensors(prepared, layers, every_operator=True)
    observer, shard = Observer(named_channel_axes(layers), Signature(prepared)), Shard(config.shard)
    checkpoint = Checkpoint(saved, observer, identity, names)

    batches = shard.take(progress(stream, "Calibrating", stream.total))
    taken = resumed = checkpoint.restore(batches) if config.resume and saved.exists() else 0
    with closing(feed_observer(observer, prepared, names, batches, source.path, config)) as steps:
        for count in steps:
            taken += count
            checkpoint.save_if_due(shard.batches, taken)
    observer.freeze()
    tensors = observer.statistics()
    feature_maps = frozenset(tensors.keys() & map(name_of, around_convolutions(layers)))
    statistics = Statistics(
        identity, tensors, tuple(shard.batches), stream.random, shard.shapes, feature_maps
    )
    write_qcal(statistics, output)

    report = new_report("calibrate", config)
    report["model"] = {**model_info(source), "fingerprint": identity}
    report["output"] = str(output)
    report["data"] = data_info(stream, taken, 0, "none")
    report["data"]["shapes"] = statistics_data_info(statistics)["shapes"]  # the shard's alone
    if config.resume:
        report["data"]["notes"].append(
            f"Resumed after {resumed} batch(es)."
            if resumed
            else f"There is no {saved} to resume from, so every batch was run."
        )
    report["tensors"] = describe_tensors(tensors, config, feature_maps)
    report["warnings"] += shard.warnings() or unseen_warnings(layers, tensors)
    return report
