"""Time by operator, from ONNX Runtime's profiler."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from quantcli.arrays import Batch
from quantcli.graph.operators import Trait, operator_named
from quantcli.graph.storage import scratch_folder
from quantcli.report_types import OperatorTime
from quantcli.runtimes.ort import OnnxRuntime


def operator_times(
    model: ir.Model, runtime: OnnxRuntime, batches: Sequence[Batch]
) -> list[OperatorTime]:
    """Slowest first."""
    microseconds = Counter[str]()
    nodes: defaultdict[str, set[str]] = defaultdict(set)
    for event in _profile(model, runtime, batches):
        if event.get("name", "").endswith("_kernel_time"):
            op = event["args"]["op_name"]
            # The time of an If or a Loop is that of its subgraphs, which are listed too.
            if Trait.CONTROL_FLOW not in operator_named(op).traits:
                microseconds[op] += event["dur"]
                nodes[op].add(event["name"])
    total = microseconds.total() or 1
    return [
        OperatorTime(op=op, nodes=len(nodes[op]), ms=time / 1e3 / len(batches), share=time / total)
        for op, time in microseconds.most_common()
    ]


def _profile(
    model: ir.Model, runtime: OnnxRuntime, batches: Sequence[Batch]
) -> list[dict[str, Any]]:
    """The events after a warm-up run. Profiling slows a session, so this one gives no latency."""
    with scratch_folder() as folder:

        def enable_profiling(options: ort.SessionOptions) -> None:
            options.enable_profiling = True
            options.profile_file_prefix = str(folder / "profile")

        session = runtime.adjusted(enable_profiling).open_whole(model)
        try:
            for batch in (batches[0], *batches):
                session.run(batch)
        finally:
            trace = Path(session.runtime.end_profiling())
        # The runtime writes node names unescaped, so an odd one spoils its own line only.
        events = [_event(line) for line in trace.read_text("utf-8", "replace").split("\n")]
    return list(dropwhile(lambda event: event.get("name") != "model_run", events))


def _event(line: str) -> dict[str, Any]:
    try:
        event = json.loads(line.rstrip().rstrip(","), strict=False)
    except ValueError:
        return {}
    return event if isinstance(event, dict) else {}
