"""The oldest ONNX Runtime that loads a model and runs it right."""

import functools
import json
from collections.abc import Iterator
from importlib import resources
from typing import TypeAlias

import onnx
import onnx_ir as ir
import onnxruntime as ort

from quantcli.config.quantization import OLDEST_RUNTIME
from quantcli.graph.edit import all_values
from quantcli.graph.operators import CONTRIB, op_name

Release: TypeAlias = tuple[int, int]

# The first release of each, past those that the oldest release has. Some releases load an opset
# before they have its integer kernels: 21 lacks QLinearMatMul until 1.20, and 23 its Q until 1.24.
_OPSETS = {20: 17, 21: 20, 22: 21, 23: 24, 24: 24, 25: 24, 26: 25, 27: 32}
_IR_VERSIONS = {10: 18, 11: 23, 12: 24, 13: 24, 14: 32}
# A release refuses a later version of these even if no node uses it, as in a model that it saved.
_OTHER_OPSETS = {
    "ai.onnx.ml": {4: 17, 5: 18},
    "com.ms.internal.nhwc": {20: 17, 21: 18, 22: 21, 23: 23, 24: 24, 25: 24, 26: 25, 27: 32},
}
# Attributes that builders write even when they are off, and the value that says so.
_OFF = {
    "do_rotary": 0,
    "local_window_size": -1,
    "rotary_interleaved": 0,
    "smooth_softmax": 0,
    "softcap": 0,
}
_FIRST_WITH_TYPE = {
    "FLOAT8": 9,
    "INT4": 10,
    "UINT4": 10,
    "FLOAT4": 11,
    "FLOAT8E8M0": 12,
    "INT2": 13,
    "UINT2": 13,
}
_PLAIN_IR_VERSION = 8
FOUR_BIT_BLOCKS = (1, 18)
_EXPERTS = (1, 24)  # before it, MoE has no kernel for a CPU and QMoE no zero points
_EXPERTS_FOR_A_GPU = (1, 28)
_EXPERTS_IN_ONE_BLOCK = (1, 31)  # earlier ones take that for a scale a row, in every weight
_FIRST_WEIGHT = 2  # among QMoE's inputs
EIGHT_BIT_BLOCKS = (1, 22)
EIGHT_BIT_BLOCKS_IN_FLOAT = (1, 23)


def needs(model: ir.Model) -> tuple[Release, str]:
    """The release, and what asks for it."""
    return max([(OLDEST_RUNTIME, "any model"), *_demands(model)])


def installed() -> Release:
    major, minor, *_ = ort.__version__.split(".")
    return int(major), int(minor)


def release_text(release: Release) -> str:
    return ".".join(map(str, release))


def newest_opset(release: Release) -> int:
    supported = [opset for opset, minor in _OPSETS.items() if (1, minor) <= release]
    return max(supported, default=min(_OPSETS) - 1)


def drop_needless_demands(model: ir.Model) -> None:
    """Exporters write much that an older runtime refuses, though it could run the graph."""
    _lower_ir_version(model)
    _lower_other_opsets(model)
    for node in model.graph.all_nodes():
        if op_name(node) == f"{CONTRIB}.GroupQueryAttention":
            for name, off in _OFF.items():
                if name in node.attributes and node.attributes[name].value == off:
                    del node.attributes[name]


def _lower_other_opsets(model: ir.Model) -> None:
    for domain in _OTHER_OPSETS.keys() & model.opset_imports.keys():
        version = model.opset_imports[domain]
        used = {node.op_type for node in model.graph.all_nodes() if node.domain == domain}
        if not used:
            del model.opset_imports[domain]
        elif all(onnx.defs.has(op, version, domain) for op in used):
            schemas = (onnx.defs.get_schema(op, version, domain) for op in used)
            model.opset_imports[domain] = max(schema.since_version for schema in schemas)


def _lower_ir_version(model: ir.Model) -> None:
    names = {value.dtype.name for value in all_values(model) if value.dtype is not None}
    wanted = [
        version
        for prefix, version in _FIRST_WITH_TYPE.items()
        if any(name.startswith(prefix) for name in names)
    ]
    model.ir_version = min(model.ir_version, max(wanted, default=_PLAIN_IR_VERSION))


def _demands(model: ir.Model) -> Iterator[tuple[Release, str]]:
    versions = [
        ("opset", model.opset_imports.get("", 0), _OPSETS),
        ("IR version", model.ir_version, _IR_VERSIONS),
    ]
    for domain, firsts in _OTHER_OPSETS.items():
        versions.append((f"{domain} opset", model.opset_imports.get(domain, 0), firsts))
    for what, number, firsts in versions:
        if number >= min(firsts):
            yield (1, firsts[min(number, max(firsts))]), f"{what} {number}"
    for node in model.graph.all_nodes():
        if node.domain == CONTRIB:
            yield from _contrib_demands(node)
        if op_name(node) in (f"{CONTRIB}.MoE", f"{CONTRIB}.QMoE"):
            yield from _expert_demands(node)
        elif op_name(node) == f"{CONTRIB}.MatMulNBits" and node.attributes.get_int("bits", 4) == 4:
            yield FOUR_BIT_BLOCKS, "4-bit blocks"
        elif op_name(node) == f"{CONTRIB}.MatMulNBits":
            in_float = node.attributes.get_int("accuracy_level", 0) != 4
            yield EIGHT_BIT_BLOCKS_IN_FLOAT if in_float else EIGHT_BIT_BLOCKS, "8-bit blocks"


def _expert_demands(node: ir.Node) -> Iterator[tuple[Release, str]]:
    yield _EXPERTS, "a mixture of experts"
    if "weights_prepacked" in node.attributes:
        yield _EXPERTS_FOR_A_GPU, "quantized experts"
    weight = node.inputs[_FIRST_WEIGHT]
    bits = node.attributes.get_int("expert_weight_bits", 4)
    block_bytes = node.attributes.get_int("block_size", 0) * bits // 8
    stored = weight.const_value if weight else None
    if stored is not None and stored.shape[-1] == block_bytes:
        yield _EXPERTS_IN_ONE_BLOCK, "experts that are one block wide"


def _contrib_demands(node: ir.Node) -> Iterator[tuple[Release, str]]:
    """The domain's version is always 1, yet its operators gain attributes, inputs and outputs."""
    firsts = _contrib_additions().get(node.op_type, {})
    inputs = (f"input {number}" for number in range(len(node.inputs)))
    outputs = (f"output {number}" for number in range(len(node.outputs)))
    if "" in firsts:
        yield (1, firsts[""]), node.op_type
    for part in (*node.attributes, *inputs, *outputs):
        if part in firsts:
            yield (1, firsts[part]), f"{node.op_type}'s {part}"


@functools.cache
def _contrib_additions() -> dict[str, dict[str, int]]:
    """Read from the releases themselves, by tests/real_runtimes/contrib_table.py."""
    return json.loads(resources.files(__package__).joinpath("contrib.json").read_bytes())
