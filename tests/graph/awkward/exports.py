"""What exporters leave behind: old opsets, other float types, functions, odd names and order."""

import numpy as np

from tests.graph.awkward.case import Case
from tests.graphs import weight

HALF = {
    name: weight(*shape).astype(np.float16)
    for name, shape in {"w": (8, 4, 1, 1), "b": (8,), "u": (32, 8), "table": (32, 8)}.items()
}


def old(opset, middle, **constants):
    text = f"""(float[n,4,6,6] x) => (float[?,?,?,?] y) {{ a = Conv(x, w) {middle} }}"""
    return Case(1, text, opset=opset, ir_version=6, w=(8, 4, 1, 1), **constants)


DOUBLE = np.float32([1, 1, 2, 2])
CASES = {
    "softmax over several axes": old(11, "y = Softmax <axis = 1> (a)"),
    "log softmax over several axes": old(11, "y = LogSoftmax <axis = 2> (a)"),
    "settings as attributes": old(
        9,
        "c = Clip <min = 0.0, max = 1.0> (a) p = Pad <pads = [0,0,1,1,0,0,1,1], value = 0.5> (c)"
        " d = Dropout(p) y = Slice <starts = [1], ends = [5], axes = [2]> (d)",
    ),
    "linear upsample": old(9, 'y = Upsample <mode = "linear"> (a, s)', s=DOUBLE),
    "nearest upsample": old(9, "y = Upsample(a, s)", s=np.float32([1, 1, 1.5, 2.5])),
    "the first linear resize": old(10, 'y = Resize <mode = "linear"> (a, s)', s=DOUBLE),
    "the first nearest resize": old(10, "y = Resize(a, s)", s=np.float32([1, 1, 1.5, 2.5])),
    "the first resize, downward": old(10, "y = Resize(a, s)", s=np.float32([1, 1, 0.7, 0.5])),
    "a retired resize mode": old(
        11,
        'y = Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn"> (a, roi, s)',
        roi=np.float32([]), s=DOUBLE,
    ),
    "a retired resize mode, rounding down": old(
        12,
        'y = Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn",'
        ' nearest_mode = "floor"> (a, roi, s)',
        roi=np.float32([]), s=np.float32([1, 1, 0.5, 2.5]),
    ),
    "the first roi align": old(
        10,
        "y = RoiAlign <output_height = 2, output_width = 2> (a, rois, places)",
        rois=np.float32([[0, 0, 4, 4], [1, 2, 5, 5]]), places=[0, 1],
    ),
    "initializers listed as inputs": Case(
        1,
        "(float[n,16] x, float[16,8] w, float[8] b) => (float[n,8] y) { y = Gemm(x, w, b) }",
        opset=9, ir_version=3, w=(16, 8), b=(8,),
    ),
    "weights in constant nodes": Case(
        1,
        """(float[n,2] x) => (float[n,2] y, float k) {
            w = Constant <value = float[2,2] {1, 0.5, -0.25, 2}> ()
            b = Constant <value_floats = [0.5, 1.5]> ()
            k = Constant <value_float = 2.0> ()
            y = Gemm(x, w, b)
        }""",
    ),
    "float16": Case(
        2,
        """(float16[n,4,2,2] x) => (float16[n,8] y, float16[n,8,2,2] r) {
            [conv] a = Conv(x, w, b) r = Relu(a) f = Flatten(r) [head] y = MatMul(f, u)
        }""",
        w=HALF["w"], b=HALF["b"], u=HALF["u"],
    ),
    "float16 inside float32 ports": Case(
        1,
        """(float[n,32] x, int64[n] ids) => (float[n,8] y) {
            h = Cast <to = 10> (x) p = MatMul(h, u) e = Gather(table, ids) s = Add(p, e)
            y = Cast <to = 1> (s)
        }""",
        u=HALF["u"], table=HALF["table"],
    ),
    "float16 ports that pass through": Case(
        1,
        """(float16[n,32] x) => (float16[n,8] y, float16[n,32] x, float16[8] b) {
            y = Gemm(x, u, b)
        }""",
        u=HALF["u"], b=HALF["b"],
    ),
    "float16 in a branch and a sequence": Case(
        0,
        """(float16[n,32] x, bool flag) => (seq(float16[1,8]) rows) {
            p = MatMul(x, u)
            y = If(flag) <
                then_branch = yes () => (float16[n,8] t) { t = Add(p, b) },
                else_branch = no () => (float16[n,8] e) { e = Neg(p) }>
            rows = SplitToSequence(y)
        }""",
        u=HALF["u"], b=HALF["b"],
    ),
    "float64": Case(
        1, "(double[n,16] x) => (double[n,8] y) { y = MatMul(x, w) }", w=np.float64(weight(16, 8))
    ),
    "local functions": Case(
        2,
        """(float[n,16] x) => (float[n,16] y) {
            h = local.Dense <slope = 0.5> (x, w) y = local.Dense <slope = 0.1> (h, u)
        }
        <domain: "local", opset_import: ["": 17]>
        Dense <slope> (x, w) => (y) {
            [product] p = MatMul(x, w) y = LeakyRelu <alpha: float = @slope> (p)
        }""",
        w=(16, 16), u=(16, 16),
    ),
    "contrib operators": Case(
        2,
        """(float[n,t,16] x) => (float[n,t,8] y) {
            a = com.microsoft.Attention <num_heads = 2> (x, qkv, bias)
            s = com.microsoft.SkipLayerNormalization(a, x, gain)
            p = MatMul(s, w) g = com.microsoft.BiasGelu(p, gain)
            f = com.microsoft.FusedMatMul <transB = 1> (g, v) y = MatMul(f, u)
        }""",
        qkv=(16, 48), bias=(48,), gain=(16,), w=(16, 16), v=(12, 16), u=(12, 8),
    ),
    "unsorted nodes with one name": Case(
        2,
        """(float[n,16] x) => (float[n,8] y) {
            y = MatMul(r, u) r = Relu(p) p = MatMul(x, w)
        }""",
        w=(16, 16), u=(16, 8),
    ),
    "names that quantcli would choose": Case(
        2,
        """(float[n,4,6,6] x) => (float[n,4,6,6] x_quantized) {
            w_int8 = Conv(x, w) x_scale = Relu(w_int8) x_quantized = Conv(x_scale, w_scale)
        }""",
        w=(4, 4, 1, 1), w_scale=(4, 4, 1, 1),
    ),
    "already partly quantized": Case(
        1,
        """(float[n,16] x) => (float[n,8] y) {
            q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero)
            v = DequantizeLinear(whole, step) p = MatMul(d, v) y = MatMul(p, u)
        }""",
        step=0.03, zero=np.uint8(128), whole=np.int8(weight(16, 16) * 40), u=(16, 8),
    ),
    "an input that is already quantized": Case(
        1,
        """(float[n,4,6,6] x) => (float[n,8,6,6] y) {
            q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero) y = Conv(d, w)
        }""",
        step=0.03, zero=np.uint8(128), w=(8, 4, 1, 1),
    ),
    "no layers": Case(0, "(float[n,16] x) => (float[n,16] y) { y = Relu(x) }"),
}  # fmt: skip
