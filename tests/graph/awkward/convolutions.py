"""Convolutions of every form, and what stands between them."""

import numpy as np

from tests.graph.awkward.case import Case
from tests.graphs import weight

VARIANCE = np.linspace(0.5, 2, 8, dtype=np.float32)


def between(middle, channels=8, integer=2, **constants):
    """`middle` turns a, the first convolution's output, into c, the second's input."""
    text = f"""(float[n,4,6,6] x) => (float[n,4,?,?] y) {{
        a = Conv <pads = [1,1,1,1]> (x, w, b)
        {middle}
        y = Conv(c, u)
    }}"""
    return Case(integer, text, w=(8, 4, 3, 3), b=(8,), u=(4, channels, 1, 1), **constants)


def alone(size, attributes, *shape):
    ports = f"(float{list(size)} x) => (float[{','.join('?' * len(size))}] y)"
    text = f"{ports} {{ a = Conv {attributes} (x, w, b) y = Relu(a) }}"
    return Case(1, text, w=shape, b=shape[:1])


CASES = {
    "1-D convolution": alone((2, 4, 20), "<dilations = [2]>", 8, 4, 3),
    "3-D convolution": alone((2, 4, 5, 5, 5), '<auto_pad = "SAME_UPPER">', 8, 4, 3, 3, 3),
    "grouped convolution": alone((2, 6, 6, 6), "<group = 2, strides = [2,1]>", 10, 3, 3, 3),
    "depthwise convolution": alone((2, 5, 6, 6), "<group = 5>", 5, 1, 3, 3),
    "one output channel": alone((2, 3, 6, 6), "", 1, 3, 3, 3),
    "transposed convolution": between(
        "c = ConvTranspose <strides = [2,2], group = 2> (a, t)", 6, t=(8, 3, 2, 2)
    ),
    "a convolution's output is the model's, and feeds others": Case(
        2,
        """(float[n,4,6,6] x) => (float[n,8,6,6] a, float[n,4,6,6] y, float[n,8,6,6] r) {
            a = Conv(x, w) r = Relu(a) y = Conv(r, u)
        }""",
        w=(8, 4, 1, 1), u=(4, 8, 1, 1),
    ),
    "a computed bias": Case(
        0,
        """(float[n,4,6,6] x, float[8] b) => (float[n,8,6,6] y) {
            a = Conv(x, w, b) y = Mul(a, three)
        }""",
        w=(8, 4, 1, 1), three=3.0,
    ),
    "a convolution of a constant": Case(
        0,
        "(float[8] b) => (float[1,8,3,3] y) { y = Conv(grid, w, b) }",
        grid=(1, 4, 3, 3), w=(8, 4, 1, 1),
    ),
    "batch norm": between(
        "n = BatchNormalization(a, g, s, m, v) c = Relu(n)", g=VARIANCE, s=(8,), m=(8,), v=VARIANCE
    ),
    "a clamp with a second reader": between("r = Relu(a) c = Sub(r, a)"),
    "a clamp that a range enforces": between("c = Clip(a, low, high)", low=-0.3, high=0.5),
    "a clamp above zero": between("c = Clip(a, low, high)", low=0.5, high=1.5),
    "a clamp with one bound": between("c = Clip(a, , high)", high=0.25),
    "two clamps": between("r = Relu(a) c = Clip(r, , high)", high=0.5),
    "a clamp after a sigmoid": between("s = Sigmoid(a) c = Clip(s, , high)", high=0.5),
    "a clamp after a pool": between("p = MaxPool <kernel_shape = [2,2]> (a) c = Relu(p)"),
    "pool indices": between(
        "p, places = MaxPool <kernel_shape = [1,1]> (a) f = Cast <to = 1> (places)"
        " s = Sin(f) c = Add(p, s)"
    ),
    "softmax over channels": between("c = Softmax <axis = 1> (a)"),
    "instance norm": between("c = InstanceNormalization(a, g, s)", g=VARIANCE, s=(8,)),
    "batch norm on its own": between(
        "r = Relu(a) n = BatchNormalization(r, g, s, m, v) c = Relu(n)",
        g=VARIANCE, s=(8,), m=(8,), v=VARIANCE,
    ),
    "a pool with dilations of one": between(
        "c = AveragePool <kernel_shape = [3,3], pads = [1,1,1,1], dilations = [1,1]> (a)", opset=19
    ),
    "a pool that overhangs": between(
        "c = AveragePool <kernel_shape = [3,3], strides = [2,2], ceil_mode = 1> (a)"
    ),
    "average pools": between(
        "p = AveragePool <kernel_shape = [3,3], pads = [1,1,1,1], strides = [2,2], ceil_mode = 1,"
        " count_include_pad = 1> (a) g = GlobalAveragePool(p) s = Sigmoid(g) c = Mul(p, s)"
    ),
    "a dilated pool": between(
        "c = AveragePool <kernel_shape = [2,2], dilations = [2,2]> (a)", opset=19
    ),
    "a residual sum": between("r = Conv(a, t) s = Add(r, a) c = Relu(s)", 8, 3, t=(8, 8, 1, 1)),
    "a tensor used twice by one node": between("s = Add(a, a) c = Concat <axis = 1> (s, s)", 16),
    "split and join": between(
        "p, q = Split <axis = 1> (a) l = LeakyRelu(q) c = Concat <axis = 1> (l, p, x)", 12
    ),
    "a channel shuffle": between(
        "p = Reshape(a, five) q = Transpose <perm = [0,2,1,3,4]> (p) c = Reshape(q, four)",
        five=[0, 2, 4, 6, 6], four=[0, 8, 6, 6],
    ),
    "an omitted pad value": between("c = Pad(a, pads, )", pads=[0, 0, 1, 1, 0, 0, 1, 1]),
    "resize with an empty roi": between(
        "c = Resize(a, roi, scales)", roi=np.float32([]), scales=np.float32([1, 1, 2, 2])
    ),
    "resize with computed scales": between(
        "s = Shape(a) f = Cast <to = 1> (s) k = Mul(f, ratio) scales = Div(k, f)"
        ' c = Resize <mode = "linear"> (a, , scales)',
        ratio=np.float32([1, 1, 1.5, 1.5]),
    ),
    "resize that fills from outside": between(
        'c = Resize <coordinate_transformation_mode = "tf_crop_and_resize",'
        " extrapolation_value = 2.5> (a, roi, , sizes)",
        roi=np.float32([0, 0, -0.5, 0, 1, 1, 1.5, 1]), sizes=[4, 8, 6, 6],
    ),
    "hard swish spelled out": between(
        "p = Add(a, three) q = Clip(p, zero, six) r = Mul(a, q) c = Div(r, six)",
        zero=0.0, three=3.0, six=6.0,
    ),
    "a dead channel with a large bias": Case(
        1,
        "(float[n,4,6,6] x) => (float[n,3,6,6] y) { y = Conv(x, w, b) }",
        w=weight(3, 4, 1, 1) * np.float32([1, 1e-12, 0]).reshape(3, 1, 1, 1),
        b=np.float32([0, 2, -2]),
    ),
}  # fmt: skip
