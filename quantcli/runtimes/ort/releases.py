"""The oldest ONNX Runtime that loads a model and runs it right."""

from collections.abc import Iterator
from typing import TypeAlias

import onnx_ir as ir

from quantcli.config.quantization import OLDEST_RUNTIME
from quantcli.graph.edit import all_values
from quantcli.graph.operators import CONTRIB, op_name

Release: TypeAlias = tuple[int, int]

# The first release of each, past those that the oldest release has. Some releases load an opset
# before they have its integer kernels: 21 lacks QLinearMatMul until 1.20, and 23 its Q until 1.24.
_OPSETS = {20: 17, 21: 20, 22: 21, 23: 24, 24: 24, 25: 24, 26: 25, 27: 32}
_IR_VERSIONS = {10: 18, 11: 23, 12: 24, 13: 24, 14: 32}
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
_EXPERTS_IN_BLOCKS = (1, 24)
_EXPERTS_FOR_A_GPU = (1, 28)
EIGHT_BIT_BLOCKS = (1, 22)
EIGHT_BIT_BLOCKS_IN_FLOAT = (1, 23)


def needs(model: ir.Model) -> tuple[Release, str]:
    """The release, and what asks for it."""
    return max([(OLDEST_RUNTIME, "any model"), *_demands(model)])


def release_text(release: Release) -> str:
    return ".".join(map(str, release))


def newest_opset(release: Release) -> int:
    supported = [opset for opset, minor in _OPSETS.items() if (1, minor) <= release]
    return max(supported, default=min(_OPSETS) - 1)


def lower_ir_version(model: ir.Model) -> None:
    """Exporters stamp their own, which an older runtime refuses though it could run the graph."""
    names = {value.dtype.name for value in all_values(model) if value.dtype is not None}
    wanted = [
        version
        for prefix, version in _FIRST_WITH_TYPE.items()
        if any(name.startswith(prefix) for name in names)
    ]
    model.ir_version = min(model.ir_version, max(wanted, default=_PLAIN_IR_VERSION))


def _demands(model: ir.Model) -> Iterator[tuple[Release, str]]:
    for what, number, firsts in (
        ("opset", model.opset_imports.get("", 0), _OPSETS),
        ("IR version", model.ir_version, _IR_VERSIONS),
    ):
        if number >= min(firsts):
            yield (1, firsts[min(number, max(firsts))]), f"{what} {number}"
    for node in model.graph.all_nodes():
        if op_name(node) == f"{CONTRIB}.GatherBlockQuantized":
            yield (1, 20), node.op_type
        elif op_name(node) == f"{CONTRIB}.QMoE":
            for_a_gpu = "weights_prepacked" in node.attributes
            yield _EXPERTS_FOR_A_GPU if for_a_gpu else _EXPERTS_IN_BLOCKS, "quantized experts"
        elif op_name(node) == f"{CONTRIB}.MatMulNBits" and node.attributes.get_int("bits", 4) == 4:
            yield FOUR_BIT_BLOCKS, "4-bit blocks"
        elif op_name(node) == f"{CONTRIB}.MatMulNBits":
            in_float = node.attributes.get_int("accuracy_level", 0) != 4
            yield EIGHT_BIT_BLOCKS_IN_FLOAT if in_float else EIGHT_BIT_BLOCKS, "8-bit blocks"
