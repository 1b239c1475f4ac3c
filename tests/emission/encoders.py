"""Small text encoders, in the forms that exporters give them."""

import numpy as np

from tests.graphs import build

LOWEST = float(np.finfo(np.float32).min)
CONSTANTS = {
    "table": (40, 16), "places": (64, 16), "wq": (16, 16), "wk": (16, 16), "wv": (16, 16),
    "wo": (16, 16), "up": (16, 32), "down": (32, 16), "head": (16, 3), "gain": (16,),
    "shift": (16,), "bias": (16,), "taps": (16, 16, 3), "position_bias": (1, 2, 64, 64),
    "one": 1.0, "naught": 0.0, "lowest": LOWEST, "mild": -5.0, "root": 8**0.5, "half": 0.6,
    "at0": [0], "at1": [1], "at2": [2], "at12": [1, 2], "at23": [2, 3], "starts": [0, 0],
    "heads": [0, 0, 2, 8], "joined": [0, 0, 16], "flat": [-1, 16], "two": [2], "eight": [8],
    "free": [-1], "first": np.int64(0), "second": np.int64(1), "last": np.int64(-1),
    "thousands": -1e4, "at13": [1, 3],
}  # fmt: skip

KEY_MASK = (
    "m = Cast <to = 1> (attention_mask) n = Sub(one, m) o = Mul(n, {}) b = Unsqueeze(o, at12)"
)
PLAIN_MASK = KEY_MASK.format("lowest")

# As TorchScript writes eager attention: the keys' Transpose swaps both pairs of axes.
EAGER = """
    q4 = Reshape(q, heads) qt = Transpose <perm = [0, 2, 1, 3]> (q4)
    k4 = Reshape(k, heads) kt = Transpose <perm = [0, 2, 3, 1]> (k4)
    raw = MatMul(qt, kt) scores = Div(raw, root)
"""
# As the dynamo exporter writes scaled_dot_product_attention, with sizes read from the tensors.
FUSED = """
    lead = Shape <end = 2> (q) split = Concat <axis = 0> (lead, two, eight)
    q4 = Reshape(q, split) qh = Transpose <perm = [0, 2, 1, 3]> (q4) qt = Mul(qh, half)
    k4 = Reshape(k, split) kh = Transpose <perm = [0, 2, 1, 3]> (k4)
    tail = Shape <start = 2> (kh) merged = Concat <axis = 0> (free, tail) k3 = Reshape(kh, merged)
    k3t = Transpose <perm = [0, 2, 1]> (k3) front = Shape <end = 2> (kh)
    back = Concat <axis = 0> (front, eight, length) k4t = Reshape(k3t, back) kt = Mul(k4t, half)
    scores = MatMul(qt, kt)
"""
MASKED = "masked = Add(scores, b) p = Softmax(masked)"
FEED_FORWARD = "u = MatMul(a, up) r = Relu(u) d = MatMul(r, down)"
HIDDEN = "y = Identity(h)"
FIRST_TOKEN = "t = Gather <axis = 1> (h, first) y = MatMul(t, head)"


def encoder(
    mask=PLAIN_MASK,
    scores=EAGER,
    weights=MASKED,
    feed_forward=FEED_FORWARD,
    ending=FIRST_TOKEN,
    sizes="batch, length",
    opset=17,
):
    """One block. Each part reads the names that the part before it writes."""
    text = f"""(int64[{sizes}] input_ids, int64[{sizes}] attention_mask) => (float[] y) {{
        length = Shape <start = 1> (input_ids) {mask}
        words = Gather(table, input_ids) where = Slice(places, at0, length) e = Add(words, where)
        x = LayerNormalization(e, gain, shift)
        [query] q0 = MatMul(x, wq) q = Add(q0, bias) k = MatMul(x, wk) v = MatMul(x, wv)
        {scores} {weights}
        v4 = Reshape(v, heads) vt = Transpose <perm = [0, 2, 1, 3]> (v4) c = MatMul(p, vt)
        ct = Transpose <perm = [0, 2, 1, 3]> (c) c3 = Reshape(ct, joined) out = MatMul(c3, wo)
        s = Add(out, x) a = LayerNormalization(s, gain, shift)
        {feed_forward} z = Add(d, a) h = LayerNormalization(z, gain, shift) {ending}
    }}"""
    return build(text, opset, **{k: v for k, v in CONSTANTS.items() if k in words(text)})


def words(text):
    return set("".join(c if c.isalnum() or c == "_" else " " for c in text).split())


def tokens(*rows, seed=0):
    """A batch from masks written as "1100"."""
    mask = np.array([[int(flag) for flag in row] for row in rows])
    ids = np.random.default_rng(seed).integers(40, size=mask.shape)
    return {"input_ids": ids, "attention_mask": mask}
