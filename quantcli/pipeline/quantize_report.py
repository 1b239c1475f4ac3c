"""Put together the report of `quantize`, from each graph's plan and each subject's check."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from quantcli.config import Config
from quantcli.data.conform import listed
from quantcli.evaluation.check import Check
from quantcli.evaluation.views import ShownSample
from quantcli.graph.prepare.defaults import frozen_inputs
from quantcli.pipeline.fitting import Fitted, QuantizedGraph
from quantcli.pipeline.gathering import add_graph, gathered_data
from quantcli.pipeline.joint_check import gathered_checks
from quantcli.pipeline.padding import padding_advice, padding_notes, padding_warnings
from quantcli.pipeline.subjects.subject import Subject, info_of
from quantcli.planning.choices import unmatched_patterns
from quantcli.report import frontier
from quantcli.report.common import data_info, new_report, statistics_data_info
from quantcli.report.describe import gap_warnings
from quantcli.report.quantization import add_check, add_plan
from quantcli.report_types import DataInfo, EvaluationSource, Report

_LATE = 1.25  # times --time-limit


class Result(NamedTuple):
    subject: Subject
    fitted: Fitted
    check: Check
    evaluation_source: EvaluationSource
    written_bytes: Mapping[Path, int]  # by the source's path


def quantize_report(
    results: Sequence[Result], config: Config, started: float
) -> tuple[Report, Sequence[ShownSample]]:
    """With the worst samples, which only the HTML view shows."""
    subjects = [result.subject for result in results]
    graphs = [graph for result in results for graph in result.fitted.graphs]
    report = new_report("quantize", config)
    report["model"] = info_of(subjects)
    report["data"] = gathered_data(subjects, list(map(_describe_data, results)))
    report["data"]["notes"] += _resuming_notes(graphs, config)
    report["data"]["notes"] += [note for graph in graphs for note in padding_notes(graph.model)]
    for result in results:
        if not result.fitted.data.is_builtin:
            report["warnings"] += _data_warnings(result, is_alone=len(results) == 1)
        for graph in result.fitted.graphs:
            part = _graph_report(result, graph, graphs)
            add_graph(report, part, result.subject.name_of(graph.source))
    if len(graphs) == 1 and "frontier" in report:  # it is the whole model's, and names no graph
        report["frontier"] = graphs[0].built.outcome.frontier

    check = gathered_checks(subjects, [result.check for result in results])
    # The advice is on the last graph, which gives the answer.
    last = graphs[-1]
    out_of_time = any(graph.built.outcome.out_of_time for graph in graphs)
    outcome = replace(last.built.outcome, out_of_time=out_of_time)
    add_check(report, outcome, check, replace(config, mode=last.config.mode))
    has_data = any(result.fitted.data.streams for result in results)
    report["warnings"] += _lateness(started, config, has_data=has_data)
    if samples := results[-1].fitted.data.fitting:
        report["advice"] += padding_advice(last.model, last.source, samples.first)
    return report, check.evaluation.shown


def _graph_report(
    result: Result, graph: QuantizedGraph, all_graphs: Sequence[QuantizedGraph]
) -> Report:
    subject = result.subject
    config = graph.config
    outcome = graph.built.outcome
    sources = subject.sources_of(graph.source)
    names = {subject.name_of(source) for source in sources}
    running = [layer for layer in result.check.layers if layer.get("graph") in names]
    report = new_report("quantize", config)
    if graph.built.saved:
        report["warnings"] += gap_warnings(graph.built.saved)
    add_plan(report, outcome, replace(result.check, layers=running), config)
    if len(all_graphs) > 1:
        frontier.correct_sizes(outcome.frontier, result.written_bytes[graph.source.path])

    # A pattern need only match in one of the graphs.
    all_layers = [x for other in all_graphs for x in other.built.outcome.recipe.planner.layers]
    elsewhere = set(unmatched_patterns(outcome.recipe.planner.layers, config))
    elsewhere -= set(unmatched_patterns(all_layers, config))
    report["warnings"] = [text for text in report["warnings"] if text not in elsewhere]
    report["warnings"] += padding_warnings(graph.model, graph.source, config)
    if frozen := frozen_inputs(graph.source.model):
        report["warnings"].append(
            f"The input(s) {listed(map(repr, frozen))} had default values, and are now constants."
        )
    return report


def _data_warnings(result: Result, *, is_alone: bool) -> Iterator[str]:
    subject = result.subject
    label = "" if is_alone else f"{subject.name_of(subject.sources[0])}: "
    for stream in result.fitted.data.streams:
        yield from (label + text for text in stream.warnings)


def _describe_data(result: Result) -> DataInfo:
    fitted = result.fitted
    streams = fitted.data.streams
    info = data_info(
        streams[0] if streams else None,
        calibration_batches=fitted.data_split.calibrating if fitted.learned else 0,
        evaluation_batches=result.check.evaluation.batches,
        evaluation_source=result.evaluation_source,
    )
    for stream in streams[1:]:
        info["skipped"] += stream.skipped
    info["notes"] += result.subject.notes()
    if saved := fitted.graphs[0].built.saved:
        remembered = statistics_data_info(saved)
        info["calibration_batches"] = remembered["calibration_batches"]
        info["shapes"] = remembered["shapes"]
        info["random"] |= remembered["random"]
        digests = {digest for _, digest in saved.batches}
        set_aside = fitted.data_split.set_aside if result.evaluation_source == "set-aside" else []
        if any(entry.digest in digests for entry in set_aside):
            info["notes"].append(
                "The verdict's batches also set ranges in the --calibration file. For a verdict "
                "on unseen data, give --eval-data."
            )
    return info


def _resuming_notes(graphs: Sequence[QuantizedGraph], config: Config) -> Iterator[str]:
    if restored := sum(graph.built.restored for graph in graphs):
        yield f"Resumed with {restored} saved result(s)."
    elif config.resume:
        yield "No usable checkpoint was found, so the search began anew."


def _lateness(started: float, config: Config, *, has_data: bool) -> Iterator[str]:
    spent = time.monotonic() - started
    if config.time_limit and spent > _LATE * config.time_limit:
        mend = "Give less data, with --limit, or more time." if has_data else "Give more time."
        yield (
            f"--time-limit {config.time_limit:g}: the run took {spent:.0f} s, because preparing, "
            f"calibrating and checking the model alone need that long. {mend}"
        )
