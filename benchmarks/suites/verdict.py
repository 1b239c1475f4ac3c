"""Whether quantcli's verdict is true: on the peers' models, faithful and ruined, and on its own."""

import json
import random
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks import scoring, streams
from benchmarks.bench import QUANTCLI, Bench
from benchmarks.catalog import BASELINE, VERDICT_PEERS
from benchmarks.process import measure
from benchmarks.suites.tallies import Case, case_tables

OURS = "quantcli"
# These take minutes each and add no task, so they run only when --only names them.
SLOW = ["resnet50", "wav2vec2"]


def tables(bench: Bench) -> Iterator[str]:
    with ThreadPoolExecutor(bench.jobs) as pool:
        judged = [pool.submit(judge_peers, bench, workload) for workload in workloads(bench)]
    cases = [case for future in judged for case in future.result()]
    yield from case_tables("`compare`, on a third of the test set", cases)


def own_tables(bench: Bench) -> Iterator[str]:
    cases = []
    for workload in workloads(bench):
        with bench.attempt(f"{workload}/{OURS}"):
            cases.append(judge_own_model(bench, workload))
    yield from case_tables("`quantize`, on its own share of the calibration data", cases)


def workloads(bench: Bench) -> list[str]:
    usual = [name for name in VERDICT_PEERS if name not in SLOW]
    return bench.chosen(list(VERDICT_PEERS), default=usual)


def judge_peers(bench: Bench, workload: str) -> list[Case]:
    cases = []
    for peer in VERDICT_PEERS[workload]:
        if peer == BASELINE and bench.baseline is None:
            continue
        with bench.attempt(f"{workload}/{peer}"):
            make_model(bench, workload, peer)
            scores = bench.task_scores(workload, peer, third_of_test_set(bench, workload))
            case = Case(
                name=f"{workload}/{peer}",
                task=scoring.task_of(bench.folder(workload)),
                report=json.loads(compare(bench, workload, peer).read_text()),
                test_score=scores["whole"],
                same_samples_score=scores["subset"],
            )
            if case.is_faithful:
                case = replace(case, baseline_verdict=baseline_verdict(bench, workload, peer))
            cases.append(case)
    return cases


def make_model(bench: Bench, workload: str, peer: str) -> None:
    if peer == BASELINE:
        bench.by_baseline(workload)
    else:
        bench.peer(workload, peer)


def judge_own_model(bench: Bench, workload: str) -> Case:
    folder = bench.folder(workload)
    data = folder / "calib"
    if streams.state_of(folder):
        data = recording(bench, workload, folder / "calib-clips", QUANTCLI)
    model = bench.model(workload, OURS)
    command = [QUANTCLI, "quantize", folder / "model.onnx", "--data", data, "-o", model]
    bench.timed(workload, OURS, command, model)
    return Case(
        name=f"{workload}/{OURS}",
        task=scoring.task_of(folder),
        report=json.loads(model.with_suffix(".report.json").read_text()),
        test_score=bench.task_scores(workload, OURS, third_of_test_set(bench, workload))["whole"],
    )


def compare(bench: Bench, workload: str, tool: str) -> Path:
    """Run `compare`, and give its report. The report's name changes with the model's bytes."""
    report = bench.record(workload, "compare", [tool])
    command = compare_command(bench, workload, tool, QUANTCLI)
    page = bench.out / workload / f"compare-{tool}.html"  # to look into a disagreement
    command += ["--report", report, "--report", page, "--show-samples", "3"]
    bench.timed(workload, f"compare-{tool}", command, report)
    return report


def baseline_verdict(bench: Bench, workload: str, tool: str) -> str | None:
    if bench.baseline is None:
        return None
    report = bench.record(workload, f"compare-by-{bench.baseline.name}", [tool])
    if not report.exists():
        command = compare_command(bench, workload, tool, bench.baseline)
        measure([*command, "--report", report], report.with_suffix(".log"))
    return json.loads(report.read_text())["verdict"]


def compare_command(bench: Bench, workload: str, tool: str, program: Path) -> list[str | Path]:
    data = bench.out / workload / "verdict-data"
    shutil.rmtree(data, ignore_errors=True)
    data.mkdir(parents=True)
    for file in third_of_test_set(bench, workload):
        (data / file.name).symlink_to(file)
    if streams.state_of(bench.folder(workload)):
        data = recording(bench, workload, data, program)
    models = [bench.model(workload, "float"), bench.model(workload, tool)]
    return [program, "compare", *models, "--data", data, "--threads", "1"]


def third_of_test_set(bench: Bench, workload: str) -> list[Path]:
    """The same batches on every run."""
    files = scoring.held_out_files(bench.folder(workload))
    return random.Random(0).sample(files, round(len(files) / 3))


def recording(bench: Bench, workload: str, clips: Path, program: Path) -> Path:
    """A stream's data is what `record` hears while the float model plays the clips."""
    name = f"{clips.name}-recorded-by-{program.name}"
    feeds = bench.out / workload / name
    player = [sys.executable, "-m", "benchmarks.streams", bench.folder(workload), clips]
    bench.timed(workload, name, [program, "record", "-o", feeds, "--", *player], feeds)
    return feeds
