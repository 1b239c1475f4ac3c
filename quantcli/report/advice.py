"""What a finished `quantize` suggests trying next."""

from collections.abc import Iterator, Sequence

from quantcli.config.quantization import QuantizationSettings
from quantcli.report import frontier, gain, text
from quantcli.report_types import FrontierPoint, Report
from quantcli.search.goal import with_margin
from quantcli.search.search import Outcome

_COST_GATES = {"max-size", "min-speedup"}
_WORTH_EXCLUDING = 0.2  # of the error
_WORTH_SAYING = 1.1  # times the chosen point's speed


def advice(report: Report, outcome: Outcome, config: QuantizationSettings) -> Iterator[str]:
    missed = {gate["name"] for gate in report["gates"] if not gate["passed"]}
    missed_cost = bool(missed & _COST_GATES)
    missed_accuracy = bool(missed - _COST_GATES)
    falls_short = report["verdict"] in ("degraded", "broken")

    if "quality" not in report:
        yield "Error was not measured. Give --data or --eval-data to see it."
    elif missed_accuracy and outcome.out_of_reach:
        yield _out_of_reach(report)
    elif missed == {"strict"} and report["verdict"] == "unverified":
        if "samples_needed" not in report["task"]:  # or other advice says how many
            yield "Give more real samples, with --eval-data."
    elif missed_accuracy or (falls_short and not missed_cost):
        yield from _for_accuracy(report, outcome, config)

    # More speed costs accuracy, so it is no advice for a model that lacks that already.
    if not missed_accuracy and report["verdict"] != "broken":
        for points in frontier.by_graph(report):
            yield from _for_speed(points)
    if missed_cost and (outcome.recipe.moves or config.exclude or config.include or config.rules):
        yield "Accuracy gates and --exclude cost size and speed. Loosen them, or the missed gate."
    if "speed" in report and gain.is_slower(report["speed"]):
        from_target = outcome.recipe.planner.target.advice_if_slower(config)
        if from_target:
            yield from_target


def _out_of_reach(report: Report) -> str:
    limits = [f"--{gate['name']}" for gate in report["gates"] if gate["name"] in _COST_GATES]
    if limits:
        return f"The gate is out of reach within {' and '.join(limits)}. Loosen one or the other."
    return (
        "The gate is out of reach while any layer stays quantized, so --exclude will not help. "
        "Lower it."
    )


def _for_speed(points: Sequence[FrontierPoint]) -> Iterator[str]:
    chosen = frontier.chosen(points)
    if chosen is None or not frontier.has_speed(points):
        return
    fastest = max(points, key=lambda point: point["speedup"] or 0)
    worth_saying = max(_WORTH_SAYING * (chosen["speedup"] or 0), gain.FASTER)
    if (fastest["speedup"] or 0) > worth_saying and frontier.flag(fastest):
        yield f"For more speed, {fastest['flag']} would {_trade(chosen, fastest)}."


def _for_accuracy(report: Report, outcome: Outcome, config: QuantizationSettings) -> Iterator[str]:
    ranked = [layer for layer in report["layers"] if "error_share" in layer]
    worst = max(ranked, key=lambda layer: layer["error_share"], default=None)
    if worst and worst["error_share"] >= _WORTH_EXCLUDING:
        error = f"the error of {worst['graph']}" if "graph" in worst else "the error"
        yield (
            f"{worst['name']} causes about {worst['error_share']:.0%} of {error}. To keep it in "
            f"float, add {text.exclude_flag(worst['name'])}"
        )
    if config.effort == "fast":
        yield "For less error at the same speed, drop --effort fast."
    elif outcome.lacked_samples:
        yield "For less error, give --data: the steps that learn from samples were skipped."
    elif not report["gates"]:
        yield from _for_a_good_verdict(report)
    if config.effort == "balanced" and ranked:
        yield "--effort thorough adds gradient-based rounding, and takes a few times as long."


def _for_a_good_verdict(report: Report) -> Iterator[str]:
    for points in frontier.by_graph(report):
        chosen = frontier.chosen(points)
        if chosen is None:
            continue
        better = [point for point in points if point["raised"] > chosen["raised"]]
        if "graph" in chosen:  # its scores are not the whole export's, so they promise nothing
            if better:
                yield "For less error, --strict raises more layers, at some cost in speed and size."
                return
            continue
        good = [point for point in better if with_margin(point["score"]) >= report["task"]["good"]]
        if good and (good[0]["speedup"] is None or good[0]["speedup"] > gain.FASTER):
            yield f"For a good verdict, --strict would {_trade(chosen, good[0])}."


def _trade(chosen: FrontierPoint, other: FrontierPoint) -> str:
    """Scores are given as a change, since the search's samples are not the verdict's."""
    if other["speedup"] and chosen["speedup"]:
        cost = (
            f"from {text.ratio(chosen['speedup'])} to about {text.ratio(other['speedup'])} faster"
        )
    else:
        cost = f"from {text.size(chosen['bytes'])} to about {text.size(other['bytes'])}"
    change = other["score"] - chosen["score"]
    points = f"{'gain' if change > 0 else 'lose'} about {abs(change):.2g} points of score"
    return f"take {other.get('graph', 'it')} {cost}, and {points}"
