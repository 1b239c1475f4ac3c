"""Runs tools and scores their models, doing nothing again that --out already holds."""

import json
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from benchmarks import records, scoring
from benchmarks.catalog import BASELINE
from benchmarks.process import ROOT, measure
from benchmarks.records import Figures
from benchmarks.runtimes import Runtime, ort

QUANTCLI = Path(sys.executable).with_name("quantcli")


@dataclass
class Bench:
    workloads: Path
    out: Path
    only: Sequence[str]
    peer_python: Path
    optimum_python: Path
    baseline: Path | None = None  # an earlier quantcli, whose models and verdicts are counted too
    jobs: int = 1
    failures: list[str] = field(default_factory=list)

    def chosen(self, able: Sequence[str], default: Sequence[str] | None = None) -> list[str]:
        """Of the workloads that a suite is `able` to run, those asked for."""
        return [name for name in self.only or default or able if name in able]

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """One model that cannot be made or run must not cost hours of other results."""
        try:
            yield
        except Exception as error:
            self.failures.append(f"{what}: {type(error).__name__}: {error}")
            print("failed:", self.failures[-1], file=sys.stderr)

    def folder(self, workload: str) -> Path:
        if workload == "sample":
            return self._sample
        if (self.workloads / workload / "truth.json").exists():
            return self.workloads / workload
        raise FileNotFoundError(f"build {self.workloads / workload} with benchmarks.workloads")

    def model(self, workload: str, tool: str) -> Path:
        if tool == "float":
            return self.folder(workload) / "model.onnx"
        return self.out / workload / f"{tool}.onnx"

    def peer(self, workload: str, tool: str) -> Figures:
        model = self.model(workload, tool)
        command = ["-m", "benchmarks.peers", self.folder(workload), tool, model]
        record = model.with_suffix(".json")
        if not model.exists():
            record.unlink(missing_ok=True)
        usage = records.kept(record, lambda: self._run([self.peer_python, *command], record))
        return {key: usage[key] for key in ("seconds", "peak_mb")}

    def quantize(self, workload: str, tool: str, flags: str, data: bool = True) -> Figures:
        folder = self.folder(workload)
        source = ["--data", folder / "calib"] if data else []
        arguments = [folder / "model.onnx", *source, *flags.split()]
        output = self.model(workload, tool)
        return self.timed(workload, tool, [QUANTCLI, "quantize", *arguments, "-o", output], output)

    def by_baseline(self, workload: str, flags: str = "") -> Figures:
        folder = self.folder(workload)
        model = self.model(workload, BASELINE)
        arguments = [folder / "model.onnx", "--data", folder / "calib", *flags.split()]
        command = [self.baseline, "quantize", *arguments, "-o", model]
        record = model.with_suffix(".json")
        return records.kept(record, lambda: self._run(command, record))

    def float_pass_seconds(self, workload: str) -> float:
        """Of a process that runs the float model on every calibration batch."""
        command = [sys.executable, "-m", "benchmarks.float_pass", self.folder(workload)]
        return self.timed(workload, "float-pass-0", command)["seconds"]

    def timed(
        self, workload: str, name: str, command: Sequence[object], output: Path | None = None
    ) -> Figures:
        """The `seconds` and `peak_mb` of a command.

        They are kept until the command or quantcli's source changes, or its `output` is deleted.
        """
        record = self.out / workload / f"{name}.json"
        key = {"command": [str(part) for part in command], "source": self._source_digest}
        saved = json.loads(record.read_text()) if record.exists() else {}
        if not key.items() <= saved.items() or (output and not output.exists()):
            record.unlink(missing_ok=True)
            saved = {**self._run(command, record), **key}
            records.write(record, saved)
        return {key: saved[key] for key in ("seconds", "peak_mb")}

    def accuracy(self, workload: str, tool: str, runtime: Runtime = ort) -> Figures:
        model = self.model(workload, tool)
        return records.kept(
            self.record(workload, f"accuracy-{runtime.__name__}", [tool]),
            lambda: scoring.accuracy(self.folder(workload), model, runtime),
        )

    def task_scores(self, workload: str, tool: str, subset: Sequence[Path]) -> Figures:
        model = self.model(workload, tool)
        return records.kept(
            self.record(workload, "task-scores", [tool]),
            lambda: scoring.task_scores(self.folder(workload), model, subset),
        )

    def speed(
        self, workload: str, tools: Sequence[str], peer: str | None = None, runtime: Runtime = ort
    ) -> Mapping[str, Figures]:
        """Each tool's `speedup`, and `pace` if `peer` is among them, from interleaved runs."""
        models = {tool: self.model(workload, tool) for tool in tools}
        rounds = records.kept(
            self.record(workload, f"speed-{runtime.__name__}-{'+'.join(tools)}", tools),
            lambda: scoring.speedups(self.folder(workload), models, runtime),
        )
        return scoring.summarize(rounds, peer, "speedup")

    def record(self, workload: str, kind: str, tools: Sequence[str]) -> Path:
        """Where to keep a result that depends only on the content of these tools' models."""
        digest = records.models_digest(*(self.model(workload, tool) for tool in tools))
        return self.out / workload / "scores" / f"{kind}-{digest}.json"

    def _run(self, command: Sequence[object], record: Path) -> Figures:
        print("running", record.relative_to(self.out).with_suffix(""), file=sys.stderr)
        record.parent.mkdir(parents=True, exist_ok=True)
        return measure([str(part) for part in command], record.with_suffix(".log"))

    @cached_property
    def _source_digest(self) -> str:
        return records.digest(sorted((ROOT / "quantcli").rglob("*.py")))

    @cached_property
    def _sample(self) -> Path:
        """A copy of sample_data in the workloads' format."""
        folder = self.out / "sample" / "workload"
        shutil.copytree(ROOT / "sample_data", folder, dirs_exist_ok=True)
        labels = [int(line) for line in (folder / "labels.txt").read_text().split()]
        records.write(folder / "truth.json", {"metric": "top1", "labels": labels})
        return folder
