"""Qualcomm's HTP through ONNX Runtime's QNN provider: 16-bit activations around every operator."""

from functools import partial

import onnx_ir as ir

from quantcli.graph.layers import Layer
from quantcli.graph.signature import input_ports
from quantcli.numerics.affine import Affine, asymmetric
from quantcli.numerics.formats import UINT16, Format
from quantcli.planning.target import Target
from quantcli.planning.wiring import wire_everything
from quantcli.runtimes.ort.barriers import protect_floats
from quantcli.runtimes.qnn import Qnn
from quantcli.runtimes.target_runtime import VendorRuntime

_MIN_WIDTH = 1e-4


class _Runtime(VendorRuntime):
    title = "QNN"
    module = "onnxruntime_qnn"
    extra = "qnn"
    never_timed = "an emulator's speed is not the HTP's"

    def start(self, label: object) -> Qnn:
        return Qnn(label, self.threads)


def _fallback(layer: Layer, format: Format) -> tuple[Format, str] | None:
    """The HTP looks up integers that have one scale, which 8 bits would make too coarse."""
    return (UINT16, UINT16.description) if layer.kind == "table" and format.integer else None


def _objections(model: ir.Model) -> list[str]:
    found = []
    free = [
        port.name
        for port in input_ports(model)
        if port.shape is None or not all(isinstance(size, int) for size in port.shape)
    ]
    if free:
        found.append(
            f"QNN needs static shapes, and the input {free[0]!r} has a dynamic one. Fix it with "
            f"--shape {free[0]}=SIZES, written as in 1x128."
        )
    if any(True for _ in model.graph.subgraphs()):
        found.append("QNN runs no If, Loop or Scan: those parts will fall back to the CPU.")
    return found


TARGET = Target(
    runtime=_Runtime,
    wire=wire_everything,
    affine=lambda span, inside: asymmetric(span, "uint16", inside, _MIN_WIDTH),
    integer_bias=lambda model, layer: layer.has_bias_input,
    protect=partial(protect_floats, copy="Max"),  # the HTP has no Sum
    keeps_gelu=lambda node: True,
    quantizes_outputs=True,
    needs_static_shapes=True,
    mixes_precisions=False,
    fallback=_fallback,
    every_operator=True,
    wide_activations=True,
    fixed={"Sigmoid": Affine(1 / 65536, 0, "uint16"), "Tanh": Affine(1 / 32768, 32768, "uint16")},
    objections=_objections,
)
