"""Gather every tensor's statistics, and save them."""

from collections.abc import Iterator
from pathlib import Path

from quantcli.calibration.qcal import write_qcal
from quantcli.calibration.statistics import Statistics
from quantcli.calibration.watched import watched_tensors
from quantcli.config import Config
from quantcli.data.stream import Data, open_batches
from quantcli.files import PathLike, check_outputs
from quantcli.graph.edit import name_of
from quantcli.graph.fingerprint import fingerprint
from quantcli.graph.flow import around_convolutions
from quantcli.graph.layers import find_layers
from quantcli.graph.load import load_model
from quantcli.graph.prepare import prepare
from quantcli.pipeline.describe import describe_tensors, unseen_warnings
from quantcli.pipeline.observe import observe
from quantcli.pipeline.record import data_info, model_info, new_report
from quantcli.pipeline.reserve import Numbered, numbered
from quantcli.progress import Progress, silent
from quantcli.record import Report
from quantcli.report.write import report_paths, write_reports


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
    source = load_model(model)
    stream = open_batches(config.data if data is None else data, source.model, config, source.path)
    check_outputs([output, *paths], [*source.files, *stream.files])
    identity = fingerprint(source.model)
    prepared = prepare(source, fold="folding" not in config.without)
    layers, seen = find_layers(prepared), []

    def batches() -> Iterator[Numbered]:
        for item in numbered(progress(stream, "Calibrating", stream.total)):
            seen.append((item.number, item.digest))
            yield item

    names = watched_tensors(prepared, layers, every_operator=True)
    tensors = observe(prepared, names, batches(), source.path, config)
    write_qcal(Statistics(identity, tensors, tuple(seen), stream.random, stream.shapes), output)

    report = new_report("calibrate", config)
    report["model"] = {**model_info(source), "fingerprint": identity}
    report["output"] = str(output)
    report["data"] = data_info(stream, len(seen), 0, "none")
    feature_maps = set(map(name_of, around_convolutions(layers)))
    report["tensors"] = describe_tensors(tensors, config, feature_maps)
    report["warnings"] += [*stream.warnings, *unseen_warnings(layers, tensors)]
    write_reports(report, paths)
    return report
