"""ConvTranspose, which has no integer kernel, as a convolution and a pixel shuffle.

Output position m * stride + r reads only the taps r, r + stride, ... So each phase r is a plain
convolution, and one with channels for every phase computes them all (Shi et al. 2016, "Is the
deconvolution layer the same as a convolutional layer?").
"""

import math

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import Editor, Step, constant, name_of, producer, sole_reader

_END = np.iinfo(np.int64).max


def transposed_as_convolution(editor: Editor, node: ir.Node) -> None:
    rounding = sole_reader(node.outputs[0])
    weight = producer(node.inputs[1], "DequantizeLinear")
    integers = constant(weight.inputs[0]) if weight else None
    if rounding is None or integers is None:
        return
    settings = node.attributes
    axes = integers.ndim - 2
    strides = np.array(settings.get_ints("strides", [1] * axes))
    phases = _by_phase(integers, strides)
    taps = np.array(phases.shape[2:])
    # What to crop from a convolution that is padded in full. Whole strides come off its padding.
    crops = np.array(settings.get_ints("pads", [0] * 2 * axes)).reshape(2, axes)
    crops[1] += (
        taps * strides - integers.shape[2:] - np.array(settings.get_ints("output_padding", [0]))
    )
    spared = np.minimum(crops // strides, taps - 1)
    step = editor.steps(node, f"{name_of(node.outputs[0])}_phases")
    operands = [
        for_each_phase(step, value, math.prod(strides), phases if index == 0 else None)
        for index, value in enumerate(node.inputs[1:])
        if value is not None
    ]
    result = step("Conv", node.inputs[0], *operands, pads=(taps - 1 - spared).ravel().tolist())
    convolution = result.producer()
    result = step("QuantizeLinear", result, *rounding.inputs[1:])
    result = _shuffled(step, result, strides, integers.shape[1], crops - spared * strides)
    editor.replace(rounding.outputs[0], result)
    assert convolution is not None and node.graph is not None
    convolution.name = node.name
    node.graph.remove([rounding, node], safe=True)


def _by_phase(weight: Array, strides: Array) -> Array:
    """[inputs, outputs, *kernel] as [phases * outputs, inputs, *taps]."""
    inputs, outputs, *kernel = weight.shape
    filler = -np.array(kernel) % strides
    weight = np.pad(weight, [(0, 0), (0, 0), *((0, size) for size in filler)])
    taps = (kernel + filler) // strides
    split = weight.reshape(inputs, outputs, *np.column_stack([taps, strides]).ravel())
    tap_axes, phase_axes = (tuple(range(first, split.ndim, 2)) for first in (2, 3))
    ordered = np.flip(split, tap_axes).transpose(*phase_axes, 1, 0, *tap_axes)
    return ordered.reshape(-1, inputs, *taps)


def for_each_phase(
    step: Step, value: ir.Value | None, phases: int, integers: Array | None = None
) -> ir.Value:
    """A DQ like that of `value`, with each output channel's numbers repeated for every phase."""
    reader = producer(value, "DequantizeLinear")
    assert reader is not None
    parts = [np.asarray(constant(part)) for part in reader.inputs]
    parts = [np.tile(part, phases) if part.ndim == 1 else part for part in parts]
    return step("DequantizeLinear", parts[0] if integers is None else integers, *parts[1:], axis=0)


def _shuffled(step: Step, x: ir.Value, strides: Array, channels: int, crops: Array) -> ir.Value:
    """With channels last, where whole pixels move. DepthToSpace would move single bytes."""
    axes = len(strides)
    x = step("Transpose", x, perm=[0, *range(2, axes + 2), 1])
    grown = step("Mul", step("Shape", x), np.array([1, *strides, 1]))
    shape = step("Div", grown, np.array([1] * (axes + 1) + [math.prod(strides)]))
    if axes == 2:
        rows = step("Reshape", x, np.array([0, 0, 0, strides[0], strides[1] * channels]))
        x = step("Transpose", rows, perm=[0, 1, 3, 2, 4])
    x = step("Reshape", x, shape)
    if crops.any():
        ends = np.where(crops[1] > 0, -crops[1], _END)
        x = step("Slice", x, crops[0], ends, np.arange(1, axes + 1))
    return step("Transpose", x, perm=[0, axes + 1, *range(1, axes + 1)])
