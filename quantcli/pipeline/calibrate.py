"""Gather every tensor's statistics, and save them."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from quantcli.calibration.checkpoint import Checkpoint
from quantcli.calibration.observe import feed_observer
from quantcli.calibration.observer import Observer
from quantcli.calibration.qcal import write_qcal
from quantcli.calibration.shard import Shard
from quantcli.calibration.statistics import Statistics
from quantcli.calibration.watched import named_channel_axes, watched_tensors
from quantcli.config import Config
from quantcli.data.stream import Data
from quantcli.files import PathLike, check_outputs
from quantcli.folders import atomic_folder, check_folder, file_digest
from quantcli.graph.edit import name_of
from quantcli.graph.fingerprint import fingerprint
from quantcli.graph.flow import around_convolutions
from quantcli.graph.layers import find_layers
from quantcli.graph.load import Source
from quantcli.graph.prepare import prepare
from quantcli.graph.signature import Signature, input_ports
from quantcli.pipeline.gathering import add_graph, gathered_data
from quantcli.pipeline.given import read_all_given
from quantcli.pipeline.inputs import run_inputs
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.pipeline.resuming import checkpoint_of
from quantcli.pipeline.samples import SampleSet
from quantcli.pipeline.subjects import open_subjects
from quantcli.pipeline.subjects.data_paths import data_paths
from quantcli.pipeline.subjects.subject import info_of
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
    """Run `data`, write a .qcal file or a folder of them and the reports, and return the report."""
    config = config or Config()
    output = Path(output)
    reports = report_paths(config, output, "calibrate")
    subjects = open_subjects(model, config, data_paths(config, data))
    given = read_all_given(subjects, data, to_calibrate=True)
    into_folder = subjects[0].name_of(subjects[0].sources[0]) is not None
    checkpoints = {
        graph: checkpoint_of(subject, graph, output, into_folder=into_folder)
        for subject, _ in given
        for graph in subject.graphs
    }
    inputs = list(run_inputs(subjects, [samples.stream for _, samples in given], config))

    report = new_report("calibrate", config)
    report["model"] = info_of(subjects)
    report["output"] = str(output)
    described = []
    others = [*reports, *checkpoints.values()]
    with _place(output, others, inputs, into_folder=into_folder) as place:
        for subject, samples in given:
            if len(subject.graphs) > 1:
                samples = samples.stored()
            parts = []
            for graph in subject.graphs:
                file = subject.statistics_file(place, graph)
                feeds = subject.feeds(graph, samples)
                parts.append(_calibrate(graph, feeds, file, checkpoints[graph], config, progress))
                add_graph(report, parts[-1], subject.name_of(graph))
            info = parts[0]["data"]
            if not subject.feeds_are_samples:
                info = data_info(samples.stream, len(samples.origins), 0, "none")
                info["notes"] += [note for part in parts for note in part["data"]["notes"]]
            info["notes"] += subject.notes()
            described.append(info)
            report["warnings"][:0] = samples.stream.warnings
    if not into_folder:
        report["model"]["fingerprint"] = parts[0]["model"]["fingerprint"]
    report["data"] = gathered_data([subject for subject, _ in given], described)
    write_reports(report, reports)
    for path in checkpoints.values():
        path.unlink(missing_ok=True)
    return report


@contextmanager
def _place(
    output: Path, others: Sequence[Path], inputs: Sequence[Path], *, into_folder: bool
) -> Iterator[Path]:
    """The file to write, or a draft of the folder. `others` are written too."""
    if not into_folder:
        check_outputs([output, *others], inputs)
        yield output
        return
    check_folder(output, inputs, others, holds="statistics")
    check_outputs(others, inputs)
    with atomic_folder(output, others) as draft:
        yield draft


def _calibrate(
    source: Source, feeds: SampleSet, output: Path, saved: Path, config: Config, progress: Progress
) -> Report:
    """Write one graph's .qcal file. `saved` is its checkpoint."""
    identity = fingerprint(source.model)
    folds = "folding" not in config.without
    prepared = prepare(source, OnnxRuntime(source.path).evaluate, fold=folds)
    layers = find_layers(prepared)
    names = watched_tensors(prepared, layers, every_operator=True)
    observer = Observer(named_channel_axes(layers), Signature(prepared))
    shard = Shard(config.shard)
    checkpoint = Checkpoint(saved, observer, identity, _deciding(source, names, folds=folds))

    batches = shard.take(progress(feeds, "Calibrating", feeds.total))
    restored = checkpoint.restore(batches) if config.resume else None
    taken = restored.batches if restored else 0
    with closing(feed_observer(observer, prepared, names, batches, source.path, config)) as steps:
        for count in steps:
            taken += count
            checkpoint.save_if_due(shard.batches, taken)
    observer.freeze()
    tensors = observer.statistics()
    feature_maps = frozenset(tensors.keys() & map(name_of, around_convolutions(layers)))
    statistics = Statistics(
        identity, tensors, tuple(shard.batches), feeds.stream.random, shard.shapes, feature_maps
    )
    write_qcal(statistics, output)

    report = new_report("calibrate", config)
    report["model"] = {**model_info(source), "fingerprint": identity}
    report["data"] = data_info(feeds.stream, taken, 0, "none")
    report["data"]["shapes"] = statistics_data_info(statistics)["shapes"]  # the shard's alone
    if restored:
        report["data"]["notes"].append(restored.note)
    report["tensors"] = describe_tensors(tensors, config, feature_maps)
    report["warnings"] += shard.warnings() or unseen_warnings(layers, tensors)
    return report


def _deciding(source: Source, names: Collection[str], *, folds: bool) -> dict[str, object]:
    """What decides the statistics, besides the batches and the nodes and weights."""
    runtime = OnnxRuntime(source.path)
    return {
        "opsets": sorted(source.model.opset_imports.items()),
        "inputs": input_ports(source.model),  # their names and types say which are masks
        "observed": sorted(names),
        "folds": folds,
        "runtime": runtime.info,
        "libraries": [file_digest(library) for library in runtime.libraries],
    }
