"""Run the float model, to recognise its task and to check that preparing it changed nothing."""

from collections.abc import Sequence

import onnx_ir as ir

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.data.synthetic import random_batches
from quantcli.errors import InputError, UnknownOperatorError
from quantcli.evaluation.error import Comparison, Criteria
from quantcli.evaluation.measure import criteria_of
from quantcli.evaluation.tasks.evidence import ending_nodes
from quantcli.graph.draws import with_fixed_draws
from quantcli.graph.edit import all_values
from quantcli.graph.load import Source
from quantcli.graph.operators import Trait, has, operator_of
from quantcli.graph.prepare.opset import WANTED_OPSET
from quantcli.report_types import Quality
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.options import unoptimized

# Two copies of a larger model need not fit in memory, so its graph is not run until the check.
MOST_BYTES_TO_OPEN_TWICE = 2**31
_LEAST_DECIBELS = 40  # float rounding leaves about 100, and a wrong rewrite under 20


def first_look(
    source: Source, prepared: ir.Model, batches: Sequence[Batch] | None, config: Config
) -> Criteria:
    """With no `batches` it tries a random one, which a model need not accept."""
    runtime = OnnxRuntime(source.path, threads=config.threads).adjusted(unoptimized)
    if batches is None and source.bytes > MOST_BYTES_TO_OPEN_TWICE:
        return criteria_of(source, [], [], config)
    try:
        given = batches or list(random_batches(source.model, 1, config))
        outputs = list(map(runtime.open(with_fixed_draws(source.model)).run, given))
    except InputError as error:
        if batches and not isinstance(error, UnknownOperatorError):
            raise
        return criteria_of(source, [], [], config)
    criteria = criteria_of(source, given, outputs, config)
    comparison = Comparison(Criteria(signature=criteria.signature))
    comparison.add(given[0], outputs[0], runtime.open(with_fixed_draws(prepared)).run(given[0]))
    _require_same_results(source, comparison.quality())
    return criteria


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
