"""MatMul, Gemm and other products, with weights that are shared, tied or computed."""

from tests.graph.awkward.case import Case
from tests.graphs import weight

TABLE = weight(32, 24)


def product(shape, body, integer=1, **constants):
    """`body` turns x and p = x w into y."""
    free = ",".join("?" * len(shape.split(",")))
    text = f"(float[{shape}] x) => (float[{free}] y) {{ p = MatMul(x, w) {body} }}"
    return Case(integer, text, w=(16, 16), **constants)


def gemm(attributes, x="6,16", **constants):
    text = f"(float[{x}] x) => (float[6,8] y) {{ y = Gemm {attributes} (x, w, b) }}"
    return Case(1, text, **{"w": (16, 8), "b": (8,)} | constants)


CASES = {
    "a bias after a 2-D product": product("n,16", "y = Add(p, b)", b=(16,)),
    "a bias after a product of static shape": product("2,5,16", "y = Add(b, p)", b=(16,)),
    "a bias after a product of free shape": product("n,t,16", "y = Add(p, b)", b=(16,)),
    "a bias after a vector's product": product("16", "y = Add(p, b)", b=(16,)),
    "a bias of one row": product("n,16", "y = Add(p, b)", b=(1, 16)),
    "a bias for every row": product("4,16", "y = Add(p, b)", b=(4, 16)),
    "a residual after a 2-D product": product("n,16", "y = Add(p, x)"),
    "a residual after a product of static shape": product("2,5,16", "y = Add(p, x)"),
    "a bias, then a residual": product("n,16", "q = Add(p, b) y = Add(q, x)", b=(16,)),
    "a shape that only the runtime infers": Case(
        1,
        """(float[2,80] x) => (float[2,5,16] y) {
            g = com.microsoft.Gelu(x) r = Reshape(g, shape) p = MatMul(r, w) y = Add(p, b)
        }""",
        shape=[2, 5, 16], w=(16, 16), b=(16,),
    ),
    "an activation after a bias": product("n,16", "q = Add(p, b) y = Tanh(q)", b=(16,)),
    "an activation after a bias, of static shape": product(
        "2,5,16", "q = Add(p, b) y = Relu(q)", b=(16,)
    ),
    "a table of positions after a product": product("2,5,16", "y = Add(p, b)", b=(5, 16)),
    "gemms and what follows them": Case(
        5,
        """(float[n,16] x) => (float[16,n] y) {
            a = Gemm(x, w, b) r = Relu(a) c = Gemm(r, u, b) l = LeakyRelu(c)
            d = Gemm(l, v) s = Sum(d, x) e = Gemm(s, w, b) g = Sigmoid(e)
            f = Gemm(g, u) y = Transpose(f)
        }""",
        w=(16, 16), u=(16, 16), v=(16, 16), b=(16,),
    ),
    "a product of two weights": Case(
        0,
        "(float[n] x) => (float[8,8] y, float[n] z) { y = MatMul(w, u) z = Neg(x) }",
        w=(8, 16), u=(16, 8),
    ),
    "a scaled product of a transposed input": Case(
        1,
        """(float[2,16,5] x) => (float[2,5,16] y, float[2,5,16] p) {
            t = Transpose <perm = [0,2,1]> (x) p = MatMul(t, w) y = Mul(p, half)
        }""",
        w=(16, 16), half=0.5,
    ),
    "a 2-D product of a transposed input": Case(
        1,
        "(float[16,5] x) => (float[8,5] y) { t = Transpose(x) p = Gemm(t, w, b) y = Transpose(p) }",
        w=(16, 8), b=(8,),
    ),
    "gemm with alpha and beta": gemm("<alpha = 0.5, beta = -2.0>"),
    "gemm with beta zero": gemm("<beta = 0.0>"),
    "gemm with both transposed": gemm("<transA = 1, transB = 1>", "16,6", w=(8, 16)),
    "gemm with a bias of one row": gemm("", b=(1, 8)),
    "gemm with a bias of one column": gemm("<alpha = 2.0>", b=(6, 1)),
    "gemm with a computed addend": Case(
        1, "(float[6,16] x) => (float[6,16] y) { y = Gemm <beta = 0.5> (x, w, x) }", w=(16, 16)
    ),
    "a shared weight and bias": Case(
        2,
        """(float[n,16] x) => (float[n,16] y) {
            p = Gemm(x, w, b) q = Mul(p, nine) y = Gemm(q, w, b)
        }""",
        w=(16, 16), b=(16,), nine=9.0,
    ),
    "a weight that is also data": product("16,16", "y = Mul(p, w)"),
    "a computed weight": Case(
        1,
        """(float[n,16] x) => (float[n,8] y) {
            delta = MatMul(down, up) w = Add(base, delta) y = MatMul(x, w)
        }""",
        base=(16, 8), down=(16, 2), up=(2, 8),
    ),
    "a weight on the left": Case(
        0, "(float[n,16,5] x) => (float[n,8,5] y) { y = MatMul(w, x) }", w=(8, 16)
    ),
    "a 3-D weight": Case(
        0, "(float[3,n,16] x) => (float[3,n,8] y) { y = MatMul(x, w) }", w=(3, 16, 8)
    ),
    "einsum": Case(
        0,
        '(float[n,16] x) => (float[n,2,8] y) { y = Einsum <equation = "nk,khd->nhd"> (x, w) }',
        w=(16, 2, 8),
    ),
    "recurrent layers": Case(
        0,
        """(float[5,n,8] x) => (float[1,n,8] y) {
            all = LSTM <hidden_size = 8> (x, w, r) s = Squeeze(all, one)
            "", y = GRU <hidden_size = 8> (s, u, v)
        }""",
        w=weight(1, 32, 8) * 4, r=(1, 32, 8), u=weight(1, 24, 8) * 4, v=(1, 24, 8), one=[1],
    ),
    "an embedding tied by a transpose": Case(
        1,
        """(int64[n,t] ids) => (float[n,t,32] y) {
            e = Gather(table, ids) head = Transpose(table) y = MatMul(e, head)
        }""",
        table=TABLE,
    ),
    "an embedding tied by a copy": Case(
        1,
        "(int64[n,t] ids) => (float[n,t,32] y) { e = Gather(table, ids) y = MatMul(e, head) }",
        table=TABLE, head=TABLE.T,
    ),
    "an embedding tied to a gemm": Case(
        1,
        """(int32[n] ids) => (float[n,32] y, float[n,24] e) {
            e = Gather(table, ids) y = Gemm <transB = 1> (e, table)
        }""",
        lambda ids: {"ids": ids - 8},
        table=TABLE,
    ),
    "an embedding that feeds a convolution": Case(
        1,
        """(int64[n,6] ids) => (float[n,8,4] y) {
            e = Gather(table, ids) t = Transpose <perm = [0,2,1]> (e) y = Conv(t, w)
        }""",
        table=TABLE, w=(8, 24, 3),
    ),
}  # fmt: skip
