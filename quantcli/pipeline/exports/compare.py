"""Judge one export against another, whoever made them."""

from functools import partial

from quantcli.config import Config
from quantcli.data.stream import Data
from quantcli.evaluation.check import checking_runtime
from quantcli.evaluation.measure import open_labels
from quantcli.files import PathLike, check_outputs
from quantcli.pipeline import compare as one_file
from quantcli.pipeline.exports.decoding import Decoding
from quantcli.pipeline.exports.feeds import read_requests
from quantcli.pipeline.exports.judging import generation_criteria, judge
from quantcli.pipeline.exports.layout import open_alike
from quantcli.pipeline.exports.reports import decoding_notes
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.progress import Progress, silent
from quantcli.report.common import data_info, new_report
from quantcli.report.measured import add_measured, add_runtime
from quantcli.report.write import report_paths, write_reports
from quantcli.report_types import Report


@with_custom_ops
def compare(
    reference: PathLike,
    other: PathLike,
    data: Data | None = None,
    config: Config | None = None,
    *,
    progress: Progress = silent,
) -> Report:
    """Error, speed and size of `other` against `reference`. A missed gate clears "passed"."""
    config = config or Config()
    paths = report_paths(config, None, "compare")
    files, exports = open_alike([reference, other], config)
    if files:
        return one_file.compare(files[0], files[1], data, config, progress=progress)
    first, second = exports
    decoding, criteria = Decoding.of(first), generation_criteria(first, config)
    data = (config.eval_data or config.data) if data is None else data
    requests = read_requests(first, data, config)
    stream, count = requests.stream, len(requests.items)
    inputs = [*first.files, *second.files, *stream.files, *one_file.measuring_inputs(config)]
    check_outputs(paths, inputs)
    checked = checking_runtime(config, config.provider).trying(
        partial(
            judge,
            (first, second),
            requests,
            open_labels(config),
            (),
            criteria,
            decoding,
            config,
            progress,
        )
    )
    report = new_report("compare", config)
    report["model"], report["other"] = first.info, second.info
    report["data"] = data_info(stream, 0, count, "data")
    report["data"]["notes"] += decoding_notes(first, decoding)
    report["warnings"] += [*stream.warnings, *checked.evaluation.warnings, *checked.warnings]
    add_measured(report, checked.evaluation.measured, config)
    add_runtime(report, checked)
    report["layers"] = checked.layers
    write_reports(report, paths, checked.evaluation.shown)
    return report
