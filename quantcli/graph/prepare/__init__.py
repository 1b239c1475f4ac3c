"""Make any exporter's graph plain. A name that survives keeps its meaning."""

import sys
from typing import NamedTuple

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, LiftConstantsToInitializersPass

from quantcli.errors import InputError, first_line
from quantcli.graph.edit import remove_unused
from quantcli.graph.load import Source
from quantcli.graph.masks import copy_padding_values
from quantcli.graph.prepare.constants import Evaluate, fold_constants
from quantcli.graph.prepare.defaults import settle_defaults
from quantcli.graph.prepare.double import narrow_doubles
from quantcli.graph.prepare.gemm import simplify_gemms
from quantcli.graph.prepare.half import widen_half
from quantcli.graph.prepare.loops import hoist_loop_constants
from quantcli.graph.prepare.names import name_everything
from quantcli.graph.prepare.opset import check_attributes, opset_of, raise_opset, set_opset
from quantcli.graph.prepare.padding import fold_pads
from quantcli.graph.prepare.patterns import recognise_patterns
from quantcli.graph.prepare.picking import pick_tokens_early
from quantcli.graph.prepare.redundancy import remove_identities, tie_copies
from quantcli.graph.prepare.resize import spell_out_axes
from quantcli.graph.prepare.scalings import fold_scalings
from quantcli.graph.prepare.shapes import infer_shapes
from quantcli.graph.prepare.splits import split_convolutions
from quantcli.graph.prepare.stacks import flatten_stacks


class Opsets(NamedTuple):
    """The opsets that the written model may have."""

    least: int = 0
    most: int = sys.maxsize
    why: str = ""  # the flag that limits them


def normalize(source: Source, opsets: Opsets | None = None) -> ir.Model:
    """A sorted, named and typed copy with no functions, which keeps every source tensor."""
    model = source.model
    try:
        for graph in (model.graph, *(function.graph for function in model.functions.values())):
            graph.sort()
        model = model.clone()
        InlinePass()(model)
        check_attributes(model)
    except (ValueError, RuntimeError, ir.passes.PassError, ir.passes.PreconditionError) as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(
            f"{source.path}: its graph is broken ({cause}). Export it again."
        ) from error
    settle_defaults(model)
    model.ir_version = max(model.ir_version, 8)
    model = raise_opset(model, source.path)
    if opsets and not opsets.least <= opset_of(model) <= opsets.most:
        version = min(max(opset_of(model), opsets.least), opsets.most)
        model = set_opset(model, source.path, version, opsets.why)
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    name_everything(model)
    copy_padding_values(source.model, model)
    infer_shapes(model)
    return model


def prepare(
    source: Source, evaluate: Evaluate, fold: bool = True, opsets: Opsets | None = None
) -> ir.Model:
    """The graph that gets quantized. Without `fold`, every weight keeps its source values."""
    model = normalize(source, opsets)
    hoist_loop_constants(model)
    widen_half(model)
    remove_identities(model)
    spell_out_axes(model)
    fold_constants(model, evaluate)
    flatten_stacks(model)
    infer_shapes(model)
    narrow_doubles(model)
    fold_pads(model)
    simplify_gemms(model)
    tie_copies(model)
    remove_unused(model)
    if fold:
        recognise_patterns(model)
        remove_unused(model)
        fold_scalings(model)
        remove_unused(model)
        split_convolutions(model)
        remove_unused(model)
        pick_tokens_early(model)
    return model
