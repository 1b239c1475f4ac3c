"""Hold measurements against the limits that the user set."""

from quantcli.config.parts import GateSettings
from quantcli.errors import InputError
from quantcli.record import Gate, Quality, Size, Speed

_NO_DATA = "Give --data or --eval-data, so that the models can be run."


def check_gates(
    config: GateSettings, quality: Quality | None, speed: Speed | None, size: Size | None
) -> list[Gate]:
    """One entry for each gate that is set. A gate never passes for want of a measurement."""
    sqnr, agreement, metric = (
        (quality["sqnr"], quality["agreement"], quality.get("metric")) if quality else (None,) * 3
    )
    no_sqnr = "No output could be compared value by value. Use --metric with --min-metric."
    no_agreement = (
        "No output has classes along its last axis, so top-1 agreement means nothing. Use "
        "--min-sqnr, or --metric with --min-metric."
    )
    no_metric = "Give the function that scores a batch: --metric FILE.py:FUNCTION."
    wanted = [
        ("min-sqnr", config.min_sqnr, sqnr, no_sqnr if quality else _NO_DATA),
        ("min-agreement", config.min_agreement, agreement, no_agreement if quality else _NO_DATA),
        ("min-metric", config.min_metric, metric, no_metric if quality else _NO_DATA),
        ("min-speedup", config.min_speedup, speed["speedup"] if speed else None, _NO_DATA),
        ("max-size", config.max_size, size["bytes"] / 1e6 if size else None, "No model was made."),
    ]
    gates = []
    for name, limit, value, mend in wanted:
        if limit is None:
            continue
        if value is None:
            raise InputError(f"--{name}: cannot be measured. {mend}")
        passed = value <= limit if name.startswith("max") else value >= limit
        gates.append(Gate(name=name, limit=limit, value=value, passed=bool(passed)))
    return gates
