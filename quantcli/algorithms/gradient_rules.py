"""For each operator, the gradient at one of its inputs, from the gradient g at its output y."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import is_constant, scalar
from quantcli.graph.operators import CONTRIB, op_name
from quantcli.numerics import gradients
from quantcli.runtimes.blas import matmul

# From a node, its inputs, its first output and that output's gradient: the gradient of one input.
Rule: TypeAlias = Callable[[ir.Node, int, Sequence[Array], Array, Array], Array]


def has_rule(node: ir.Node | None) -> bool:
    if node is None:
        return True
    op = op_name(node)
    settings = node.attributes
    has_fixed_settings = all(value is None or is_constant(value) for value in node.inputs[1:])
    if op in ("Conv", "MaxPool"):
        is_padded_as_told = settings.get_string("auto_pad", "NOTSET") in ("NOTSET", "VALID")
        return is_padded_as_told and has_fixed_settings and not settings.get_int("ceil_mode", 0)
    if op == "Resize":
        return settings.get_string("mode", "nearest") == "nearest"
    if op == "Gemm":
        return has_fixed_settings and not settings.get_int("transA", 0)
    if op == "LayerNormalization":
        return has_fixed_settings and settings.get_int("axis", -1) == -1
    if op in ("Clip", "InstanceNormalization", "PRelu"):
        return has_fixed_settings
    return op in RULES


def summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting."""
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return gradient.sum(axes).reshape(shape)


def _windows(
    node: ir.Node, kernel: Sequence[int], x: Array, y: Array
) -> tuple[Array, Iterator[tuple[tuple[int, ...], tuple[slice, ...]]], tuple[slice, ...]]:
    """Zeros like the padded input, the part of that which each tap reads, and the input's part."""
    axes = len(kernel)
    strides = node.attributes.get_ints("strides", [1] * axes)
    dilations = node.attributes.get_ints("dilations", [1] * axes)
    pads = node.attributes.get_ints("pads", [0] * 2 * axes)
    sizes = np.add(x.shape[2:], pads[:axes]) + pads[axes:]

    def read_by(tap: tuple[int, ...]) -> tuple[slice, ...]:
        runs = zip(np.multiply(tap, dilations), strides, y.shape[2:], strict=True)
        return (slice(None),) * 2 + tuple(slice(a, a + s * (n - 1) + 1, s) for a, s, n in runs)

    taps = ((tap, read_by(tap)) for tap in itertools.product(*map(range, kernel)))
    inside = (slice(pad, pad + size) for pad, size in zip(pads, x.shape[2:], strict=False))
    return np.zeros((*x.shape[:2], *sizes), np.float32), taps, (slice(None), slice(None), *inside)


def _conv(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    x, weight = inputs[:2]
    groups = node.attributes.get_int("group", 1)
    total, taps, inside = _windows(node, weight.shape[2:], x, y)
    grouped = g.reshape(len(g), groups, -1, math.prod(g.shape[2:]))
    by_tap = np.moveaxis(weight, (0, 1), (-2, -1))
    for tap, window in taps:
        matrices = by_tap[tap].reshape(groups, -1, weight.shape[1]).swapaxes(1, 2)
        if matrices.shape[2] == 1:
            share = matrices * grouped
        else:
            share = np.matmul(np.ascontiguousarray(matrices), grouped)
        total[window] += share.reshape(*x.shape[:2], *y.shape[2:])
    return total[inside]


def _max_pool(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    total, taps, inside = _windows(node, node.attributes.get_ints("kernel_shape", ()), inputs[0], y)
    padded = np.full_like(total, -np.inf)
    padded[inside] = inputs[0]
    unclaimed = np.ones(y.shape, bool)  # of equal values, the first takes the gradient
    for _, window in taps:
        wins = (padded[window] == y) & unclaimed
        total[window] += g * wins
        unclaimed &= ~wins
    return total[inside]


def _resize(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    """Exact for whole factors. Otherwise a pixel's gradient may go to its neighbour."""
    for axis, size in enumerate(inputs[0].shape):
        if size != g.shape[axis]:
            sources = np.arange(g.shape[axis]) * size // g.shape[axis]
            spread = (sources[:, None] == np.arange(size)).astype(np.float32)
            g = np.moveaxis(np.moveaxis(g, axis, -1) @ spread, -1, axis)
    return g


def _product(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    a = inputs[0] if inputs[0].ndim > 1 else inputs[0][None]
    b = inputs[1] if inputs[1].ndim > 1 else inputs[1][:, None]
    g = g.reshape(*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    share = matmul(g, b.swapaxes(-1, -2)) if index == 0 else matmul(a.swapaxes(-1, -2), g)
    return summed_to(share, (a, b)[index].shape).reshape(inputs[index].shape)


def _gemm(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    weight = inputs[1] if node.attributes.get_int("transB", 0) else inputs[1].T
    return g @ weight * node.attributes.get_float("alpha", 1)


def _concat(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    axis = node.attributes.get_int("axis", 0)
    ends = np.cumsum([part.shape[axis] for part in inputs])
    return np.split(g, ends[:-1], axis)[index]


def _slice(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    x, starts, ends, *rest = inputs
    axes = rest[0] if rest and rest[0].size else range(len(starts))
    strides = rest[1] if len(rest) > 1 and rest[1].size else [1] * len(starts)
    window = [slice(None)] * x.ndim
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        window[axis] = slice(int(start), int(end), int(stride))
    total = np.zeros_like(x)
    total[tuple(window)] = g
    return total


def _gather(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    total = np.zeros_like(inputs[0])
    axis = node.attributes.get_int("axis", 0) % total.ndim
    picks = inputs[1]
    picked = np.moveaxis(g, range(axis, axis + picks.ndim), range(picks.ndim))
    np.add.at(np.moveaxis(total, axis, 0), picks, picked)
    return total


def _transpose(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    order = node.attributes.get_ints("perm", range(g.ndim)[::-1])
    return g.transpose(np.argsort(order))


def _softmax(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    return y * (g - (g * y).sum(node.attributes.get_int("axis", -1), keepdims=True))


def _layer_norm(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    epsilon = node.attributes.get_float("epsilon", 1e-5)
    return gradients.layer_norm_gradient(inputs[0], g * inputs[1], epsilon)


def _instance_norm(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    x, gain, _ = inputs
    planes = (*x.shape[:2], -1)
    epsilon = node.attributes.get_float("epsilon", 1e-5)
    share = gradients.layer_norm_gradient(x.reshape(planes), g.reshape(planes), epsilon)
    return (share * gain[:, None]).reshape(x.shape)


def _clip(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    low, high = (scalar(value) for value in [*node.inputs[1:], None, None][:2])
    low = -math.inf if low is None else low
    return gradients.clip_gradient(y, g, low, math.inf if high is None else high)


def _hard_sigmoid(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    return gradients.clip_gradient(y, g, 0, 1) * node.attributes.get_float("alpha", 0.2)


def _leaky_relu(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    slope = inputs[1] if node.op_type == "PRelu" else node.attributes.get_float("alpha", 0.01)
    return np.where(inputs[0] > 0, g, g * slope)


def _mean(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    x = inputs[0]
    if g.ndim < x.ndim:
        given = inputs[1] if len(inputs) > 1 else node.attributes.get_ints("axes")
        g = np.expand_dims(g, tuple(range(x.ndim) if given is None else given))
    return np.broadcast_to(g * (y.size / x.size), x.shape)


def _reshape(node: ir.Node, index: int, inputs: Sequence[Array], y: Array, g: Array) -> Array:
    return g.reshape(inputs[0].shape)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Flatten", "Identity", "Reshape", "Split", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(
        ("Gelu", f"{CONTRIB}.Gelu"), lambda _, i, x, y, g: gradients.gelu_gradient(x[0], g)
    ),
    "Add": lambda _, i, x, y, g: g,
    "Clip": _clip,
    "Concat": _concat,
    "Conv": _conv,
    "Div": lambda _, i, x, y, g: g / x[1] if i == 0 else -g * y / x[1],
    "Expand": lambda _, i, x, y, g: g,
    "Gather": _gather,
    "Gemm": _gemm,
    "GlobalAveragePool": _mean,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda _, i, x, y, g: gradients.hard_swish_gradient(x[0], g),
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": _leaky_relu,
    "MatMul": _product,
    "MaxPool": _max_pool,
    "Mul": lambda _, i, x, y, g: g * x[1 - i],
    "PRelu": _leaky_relu,
    "ReduceMean": _mean,
    "Relu": lambda _, i, x, y, g: g * (y > 0),
    "Resize": _resize,
    "Sigmoid": lambda _, i, x, y, g: g * y * (1 - y),
    "Slice": _slice,
    "Softmax": _softmax,
    "Sub": lambda _, i, x, y, g: g if i == 0 else -g,
    "Tanh": lambda _, i, x, y, g: g * (1 - y * y),
    "Transpose": _transpose,
}
