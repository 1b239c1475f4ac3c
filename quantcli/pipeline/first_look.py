"""Run the float model, to recognise its task and to check that preparing it changed nothing."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.data.synthetic import random_batches
from quantcli.errors import InputError, UnknownOperatorError
from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.measure import criteria_of
from quantcli.evaluation.output_errors import OutputErrors
from quantcli.evaluation.tasks.evidence import ending_nodes
from quantcli.graph.draws import with_fixed_draws
from quantcli.graph.edit import all_values
from quantcli.graph.load import Source
from quantcli.graph.operators import Trait, has, operator_of
from quantcli.graph.prepare.opset import WANTED_OPSET
from quantcli.report_types import Quality
from quantcli.runtimes import Session
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.options import unoptimized

_ENOUGH_OUTPUT_BYTES = 1 << 27  # one such batch tells the task, and testing that copies it often
_LEAST_DECIBELS = 40  # float rounding leaves about 100, and a wrong rewrite under 20


class FloatRun(NamedTuple):
    """What one batch takes in the float model; zeros if it could not be run."""

    seconds: float = 0
    output_bytes: int = 0


class FirstLook(NamedTuple):
    criteria: Criteria
    float_run: FloatRun = FloatRun()


def first_look(
    source: Source, prepared: ir.Model, batches: Sequence[Batch] | None, config: Config
) -> FirstLook:
    """With no `batches` it tries a random one, which a model need not accept."""
    runtime = OnnxRuntime(source.path, threads=config.threads).adjusted(unoptimized)
    try:
        given = batches or list(random_batches(source.model, 1, config))
        outputs, float_run = _timed_outputs(runtime.open(with_fixed_draws(source.model)), given)
    except InputError as error:
        if batches and not isinstance(error, UnknownOperatorError):
            raise
        return FirstLook(criteria_of(source, [], [], config))
    if float_run.output_bytes > _ENOUGH_OUTPUT_BYTES:
        del outputs[1:]
    criteria = criteria_of(source, given[: len(outputs)], outputs, config)
    del outputs[1:]  # make room for the prepared model's
    found = runtime.open(with_fixed_draws(prepared)).run(given[0])
    errors = OutputErrors(Criteria(signature=criteria.signature))
    errors.add(criteria.run(given[0], outputs[0], found))
    _require_same_results(source, errors.quality())
    return FirstLook(criteria, float_run)


def _timed_outputs(
    session: Session, batches: Sequence[Batch]
) -> tuple[list[dict[str, Any]], FloatRun]:
    """With the run that gave the most bytes: a decoder's batches are prompts and single steps."""
    outputs = []
    runs = []
    for batch in batches:
        began = time.perf_counter()
        outputs.append(session.run(batch))
        seconds = time.perf_counter() - began
        output_bytes = sum(getattr(value, "nbytes", 0) for value in outputs[-1].values())
        runs.append(FloatRun(seconds, output_bytes))
    # Of equals the later one, since the first also pays for warming up.
    return outputs, max(reversed(runs), key=lambda run: run.output_bytes)


def _require_same_results(source: Source, quality: Quality) -> None:
    if any(value.dtype == ir.DataType.FLOAT16 for value in all_values(source.model)):
        return  # it is computed in float32 now, and may well differ
    for name, error in quality["outputs"].items():
        # After a sort or a choice, a difference in the last bit can swap whole values.
        nodes = (n for n in ending_nodes(source.model, name) if not has(n, Trait.READS_SHAPE))
        if error["sqnr"] < _LEAST_DECIBELS and not any(operator_of(n).ends_exact for n in nodes):
            raise InputError(
                f"{source.path}: converting and folding its graph changed the output {name!r} "
                f"({error['sqnr']:.1f} dB), before anything was quantized. Export it with opset "
                f"{WANTED_OPSET} or later, or try --without folding."
            )
