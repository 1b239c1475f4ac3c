"""Masks, infinities, NaN, empty and constant tensors, and arithmetic that must stay exact."""

import numpy as np

from tests.graph.awkward.case import Case


def attention(fill):
    text = """(float[2,6,16] x) => (float[2,6,16] y) {
        q = MatMul(x, wq) k = Transpose <perm = [0,2,1]> (x) s = MatMul(q, k) t = Mul(s, scale)
        masked = Add(t, mask) p = Softmax(masked) a = MatMul(p, x) y = MatMul(a, wo)
    }"""
    mask = np.triu(np.full((6, 6), fill, np.float32), 1)
    return Case(2, text, wq=(16, 16), wo=(16, 16), mask=mask, scale=0.25)


def second_layer(middle, integer=2, change=None, **constants):
    """`middle` turns p, the first layer's output, into q, the second's input."""
    text = f"""(float[n,16] x) => (float[?,8] y) {{
        p = MatMul(x, w) {middle} y = Gemm(q, u, b)
    }}"""
    return Case(integer, text, change, w=(16, 16), u=(16, 8), b=(8,), **constants)


CASES = {
    "a mask of the lowest float": attention(np.finfo(np.float32).min),
    "a mask of infinities": attention(-np.inf),
    "NaN in rows that are dropped": second_layer(
        "q = Slice(p, one, end)", 2,
        lambda x: {"x": np.concatenate([x[:1] * np.nan, x])}, one=[1], end=[99],
    ),
    "an activation that is always zero": second_layer("a = Abs(p) m = Neg(a) q = Relu(m)"),
    "a constant activation": second_layer(
        "s = Shape(p) q = ConstantOfShape <value = float[1] {3}> (s)"
    ),
    "tiny activations": second_layer("q = Identity(p)", 2, lambda x: {"x": x * 1e-12}),
    "a square and a root": second_layer(
        "s = Pow(p, two) m = ReduceMean <axes = [1]> (s) e = Add(m, tiny) r = Sqrt(e)"
        " q = Div(p, r)",
        two=2.0, tiny=1e-6,
    ),
    "layer norm and gelu": second_layer(
        "n = LayerNormalization(p, g, s) q = Gelu(n)", opset=20, g=(16,), s=(16,)
    ),
    "a cube": second_layer("c = Pow(p, three) q = Tanh(c)", three=3.0),
    "an empty cache": Case(
        2,
        """(float[1,t,16] x, float[1,past,16] cache) => (float[1,?,16] y) {
            old = MatMul(cache, u) new = MatMul(x, w) all = Concat <axis = 1> (old, new)
            y = MatMul(all, v)
        }""",
        lambda x, cache: {"cache": cache[:, :0]},
        u=(16, 16), w=(16, 16), v=(16, 16),
    ),
    "no ids to look up": Case(
        0,
        """(int64[2,t] ids, int64[2,more] none) => (float[2,?,24] y) {
            a = Gather(table, ids) b = Gather(table, none) y = Concat <axis = 1> (a, b)
        }""",
        lambda ids, none: {"none": none[:, :0]},
        table=(32, 24),
    ),
    "a weight of zeros": Case(
        1,
        "(float[n,16] x) => (float[n,8] y) { y = Gemm(x, w, b) }",
        w=np.zeros((16, 8), np.float32), b=(8,),
    ),
    "a weight with infinities": Case(
        0,
        "(float[n,2] x) => (float[n,2] y) { p = MatMul(x, w) y = Tanh(p) }",
        w=np.float32([[np.inf, 1], [0, 1]]),
    ),
    "integer tensors": Case(
        1,
        """(float[n,16] x, int64[n,3] counts) => (float[n,8] y, int64[n,2] total) {
            y = MatMul(x, w) total = MatMul(counts, table)
        }""",
        w=(16, 8), table=np.arange(6).reshape(3, 2) * 100_003,
    ),
    "a product that decides a shape": Case(
        1,
        """(float[4,16] x) => (float[?,?] y) {
            s = Shape(x) f = Cast <to = 1> (s) g = MatMul(f, halve) shape = Cast <to = 7> (g)
            p = MatMul(x, w) y = Reshape(p, shape)
        }""",
        w=(16, 16), halve=np.float32([[0.5, 1], [0, 1.75]]),
    ),
    "boxes and scores in one output": Case(
        2,
        """(float[n,4,6,6] x) => (float[n,3,6,6] found) {
            a = Conv(x, w) boxes = Mul(a, size) c = Conv(x, u) scores = Sigmoid(c)
            y = Concat <axis = 1> (boxes, scores) found = Slice(y, start, end, axis)
        }""",
        w=(4, 4, 1, 1), u=(3, 4, 1, 1), size=640.0, start=[4], end=[7], axis=[1],
    ),
}  # fmt: skip
