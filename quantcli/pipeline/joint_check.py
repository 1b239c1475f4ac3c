"""One verdict for graphs that were each judged by themselves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from quantcli.data.conform import listed
from quantcli.evaluation.check import Check
from quantcli.evaluation.gates import Measured
from quantcli.evaluation.measure import Evaluation
from quantcli.pipeline.gathering import gathered_weights, names_of, summed
from quantcli.pipeline.subjects.subject import Subject
from quantcli.report_types import Quality, Size, Speed

_WORST_FIRST = ("broken", "degraded", "unverified", "good")


def gathered_checks(subjects: Sequence[Subject], checks: Sequence[Check]) -> Check:
    """The verdict is that of the worst subject, and the speed that of one run of each.

    A subject that the data never reached adds no score and no time, and rules out `good`.
    """
    if len(checks) == 1:
        return checks[0]
    names = names_of(subjects)
    measured = {name: check.evaluation.measured for name, check in zip(names, checks, strict=True)}
    with_data = [
        name for name, check in zip(names, checks, strict=True) if check.evaluation.batches
    ]
    judged = with_data or names
    never_ran = [name for name in names if name not in judged]
    worst = min(judged, key=lambda name: _rank(measured[name]))
    verdict = measured[worst].verdict
    task = measured[worst].task
    assert task
    task = task.copy()
    task["caveats"] = list(task["caveats"])
    if with_data:
        task["caveats"].append(
            "the graphs were not judged together, but each on its own feeds; "
            f"this is {worst}'s score"
        )
    if never_ran:
        verdict = min(verdict, "unverified", key=_WORST_FIRST.index)
        task["caveats"].insert(
            0,
            f"the recording holds no run of {listed(never_ran)}, which you can record too or take "
            "out of the folder",
        )
    task["parts"] = [
        {**part, "output": f"{name}:{part['output']}"}
        for name in sorted(names, key=lambda name: name != worst)
        if (own := measured[name].task)
        for part in own.get("parts", [])
    ]
    together = replace(
        measured[worst],
        verdict=verdict,
        task=task,
        quality=_worst_quality(measured),
        speed=_one_run_of_each([measured[name].speed for name in judged]),
        prompt_speed=None,
        size=_total_size([own.size for own in measured.values() if own.size]),
        unjudged=[f"{name}:{output}" for name in names for output in measured[name].unjudged],
        never_ran=never_ran,
    )
    evaluation = Evaluation(
        together,
        batches=sum(check.evaluation.batches for check in checks),
        shown=checks[names.index(worst)].evaluation.shown,
        warnings=[text for check in checks for text in check.evaluation.warnings],
    )
    runtimes = [check.runtime for check in checks if check.runtime]
    return Check(
        evaluation,
        kernels=summed(check.kernels for check in checks),
        layers=[layer for check in checks for layer in check.layers],
        warnings=list(dict.fromkeys(text for check in checks for text in check.warnings)),
        runtime=max(runtimes, key=lambda info: info.get("needs", ""), default=None),
    )


def _rank(measured: Measured) -> tuple[int, float]:
    """Among equal verdicts, the one with the least room above its task's bar comes first."""
    task = measured.task
    margin = task["score"] - task["good"] if task and task["score"] is not None else -100
    return _WORST_FIRST.index(measured.verdict), margin


def _worst_quality(measured: Mapping[str, Measured]) -> Quality | None:
    parts = {name: own.quality for name, own in measured.items() if own.quality}
    if not parts:
        return None
    sqnrs = [x["sqnr"] for x in parts.values() if x["sqnr"] is not None]
    agreements = [x["agreement"] for x in parts.values() if x["agreement"] is not None]
    quality = Quality(
        sqnr=min(sqnrs, default=None),
        agreement=min(agreements, default=None),
        outputs={f"{name}:{k}": v for name, x in parts.items() for k, v in x["outputs"].items()},
        not_compared={
            f"{name}:{k}": why for name, x in parts.items() for k, why in x["not_compared"].items()
        },
    )
    for name in measured.keys() - parts.keys():
        quality["not_compared"][name] = "the graph was given no data"
    if metrics := [x["metric"] for x in parts.values() if "metric" in x]:
        quality["metric"] = min(metrics)
    return quality


def _one_run_of_each(speeds: Sequence[Speed | None]) -> Speed | None:
    timed = [speed for speed in speeds if speed]
    if len(timed) < len(speeds):
        return None
    before = sum(speed["reference_ms"] for speed in timed)
    after = sum(speed["ms"] for speed in timed)
    runs = min(speed["runs"] for speed in timed)
    total = Speed(speedup=before / after, reference_ms=before, ms=after, runs=runs)
    if any(speed.get("estimated") for speed in timed):
        total["estimated"] = True
    return total


def _total_size(sizes: Sequence[Size]) -> Size:
    total = Size(
        reference_bytes=sum(size["reference_bytes"] for size in sizes),
        bytes=sum(size["bytes"] for size in sizes),
    )
    if "float_bytes" in sizes[0]:
        total["float_bytes"] = sum(size["float_bytes"] for size in sizes)
        weights = [weight for size in sizes for weight in size["float_weights"]]
        total["float_weights"] = gathered_weights({None: weights})
    return total
