"""Save the statistics of each of an export's graphs, in a folder of .qcal files."""

from pathlib import Path

from quantcli.calibration.checkpoint import checkpoint_path
from quantcli.config import Config
from quantcli.data.stream import Data
from quantcli.errors import InputError
from quantcli.files import PathLike, check_outputs
from quantcli.folders import atomic_folder, check_folder
from quantcli.pipeline import calibrate as one_file
from quantcli.pipeline.exports.decoding import Decoding
from quantcli.pipeline.exports.driver import DecoderInputs
from quantcli.pipeline.exports.feeds import graph_batches, sample_requests
from quantcli.pipeline.exports.layout import open_export
from quantcli.pipeline.exports.reports import add_graph, decoding_notes, statistics_file
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.progress import Progress, silent
from quantcli.report.common import data_info, new_report
from quantcli.report.write import report_paths, write_reports
from quantcli.report_types import Report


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
    config, output = config or Config(), Path(output)
    export = open_export(model, config)
    if isinstance(export, Path):
        return one_file.calibrate(export, data, output, config, progress=progress)
    if config.resume:
        raise InputError(f"--resume: {model} is calibrated whole or not at all. Leave it out.")
    paths = report_paths(config, output, "calibrate")
    DecoderInputs(export)  # refuses a decoder that cannot be driven, before any data is read
    decoding = Decoding.of(export)
    requests = sample_requests(export, config.data if data is None else data, config)
    inputs = [*export.files, *requests.stream.files]
    check_folder(output, inputs, paths)
    check_outputs(paths, inputs)

    report = new_report("calibrate", config)
    report["model"], report["output"] = export.info, str(output)
    report["data"] = data_info(requests.stream, len(requests.items), 0, "none")
    report["data"]["notes"] += decoding_notes(export, decoding)
    report["warnings"] += requests.stream.warnings
    with atomic_folder(output, paths) as draft:
        for graph in export.graphs:
            batches = graph_batches(export, graph, requests, decoding, config)
            file = statistics_file(draft, graph)
            add_graph(
                report, one_file.calibrate_graph(graph, batches, file, config, progress), graph
            )
            checkpoint_path(file).unlink(missing_ok=True)
    write_reports(report, paths)
    return report
