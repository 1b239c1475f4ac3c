"""Add up the statistics that several runs gathered from one model."""

import functools
import operator
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from quantcli.calibration.qcal import read_qcal, write_qcal
from quantcli.calibration.statistics import Statistics
from quantcli.config import Config
from quantcli.errors import InputError
from quantcli.files import PathLike, check_outputs
from quantcli.report.common import new_report, statistics_data_info
from quantcli.report.describe import describe_tensors, gap_warnings
from quantcli.report.write import report_paths, write_reports
from quantcli.report_types import Report


class _Part(NamedTuple):
    path: Path
    statistics: Statistics


def merge(files: Iterable[PathLike], output: PathLike, config: Config | None = None) -> Report:
    """Write the sum of `files` as a .qcal file with its reports, and return the report."""
    config = config or Config()
    output = Path(output)
    sources = [Path(file) for file in files]
    paths = report_paths(config, output, "merge")
    check_outputs([output, *paths], sources)
    parts = [_Part(path, read_qcal(path)) for path in sources]
    for first, second in combinations(parts, 2):
        _check_pair(first, second)
    if not any(part.statistics.batches for part in parts):
        raise InputError(
            f"{', '.join(map(str, sources)) or 'merge'}: no batches to merge. Give the shards "
            "that hold some."
        )
    # Sums of floats round, so they are added in an order that the content decides.
    ordered = sorted((part.statistics for part in parts), key=lambda part: part.batches)
    merged = functools.reduce(operator.add, ordered)
    write_qcal(merged, output)

    report = new_report("merge", config)
    report["output"] = str(output)
    report["data"] = statistics_data_info(merged)
    report["tensors"] = describe_tensors(merged.tensors, config, merged.feature_maps)
    report["warnings"] += gap_warnings(merged)
    write_reports(report, paths)
    return report


def _check_pair(first: _Part, second: _Part) -> None:
    if first.statistics.fingerprint != second.statistics.fingerprint:
        raise InputError(
            f"{second.path}: holds the statistics of another model than {first.path} does. "
            "Calibrate every shard on the same model."
        )
    ours = first.statistics.batches
    theirs = second.statistics.batches
    # Shards of one run never share a number, so a batch in two of them is the data's own repeat.
    if {number for number, _ in ours}.isdisjoint(number for number, _ in theirs):
        return
    if shared := {digest for _, digest in ours} & {digest for _, digest in theirs}:
        raise InputError(
            f"{second.path}: has {len(shared)} batch(es) in common with {first.path}, which would "
            "be counted twice. Give each shard once, and cut them all with the same N in "
            "--shard I/N."
        )
