"""A model in every format, and a way to run it in another process's runtime."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np

from tests.graphs import batches, build, quantized, run, sqnr, weight

HERE = Path(__file__).parent
# A tied head, an input with an outlier channel, convolutions with their faster forms, and an LSTM.
NETWORK = """(int64[n,6] ids, float[n,64] x, float[n,3,8,8] image)
    => (float[n,6,16] scores, float[n,64] y, float[n,16,16,16] picture, float[6,1,n,16] states) {
    e = Gather(table, ids) h = MatMul(e, w1) a = Add(h, b) r = Relu(a) [down] d = MatMul(r, w2)
    head = Transpose(table) scores = MatMul(d, head)
    loud = Mul(x, gains) y = MatMul(loud, w3)
    c = Conv <pads = [1,1,1,1]> (image, k1) s = HardSwish(c)
    g = Conv <group = 24, pads = [1,1,1,1]> (s, k2) p = Relu(g)
    picture = ConvTranspose <strides = [2,2]> (p, k3)
    steps = Transpose <perm = [1,0,2]> (e) states = LSTM <hidden_size = 16> (steps, lw, lr)
}"""
GAINS = np.where(np.arange(64) == 5, 30, 1).astype(np.float32)
WEIGHTS = {
    "table": 8 * weight(64, 16).T.copy(), "w1": (64, 128), "b": (128,), "w2": (128, 64),
    "gains": GAINS, "w3": weight(64, 64, seed=9), "k1": (24, 3, 3, 3), "k2": (24, 1, 3, 3),
    "k3": (24, 16, 2, 2), "lw": (1, 64, 64), "lr": (1, 64, 16),
}  # fmt: skip
FORMATS = {
    "static": {"placement": "all"},
    "token": {"placement": "all", "rules": [{"pattern": "down", "precision": "int8-token"}]},
    "dynamic": {"mode": "dynamic"},
    "float16": {"float_type": "fp16"},
    **{name: {"weights": name} for name in ("int8", "int4", "q4_0", "q4_1", "q8_0", "fp16")},
}


def written(format, opset=17, **settings):
    model = build(NETWORK, opset, 8 if opset < 21 else 10, **WEIGHTS)
    return quantized(model, batches(model), effort="fast", **FORMATS[format], **settings)


def run_elsewhere(command, result, **environment):
    """The finished process, for the first batch."""
    feed = result.path.with_name("feed.json")
    arrays = {
        name: {"type": array.dtype.name, "shape": array.shape, "data": array.ravel().tolist()}
        for name, array in result.data[0].items()
    }
    feed.write_text(json.dumps(arrays))
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **environment}
    arguments = [*command, result.path, feed]
    return subprocess.run(arguments, env=environment, capture_output=True, text=True, timeout=300)


def assert_as_accurate_as_here(process, result):
    """Kernels differ in how they round, so each output may lose up to 3 dB."""
    assert process.returncode == 0, process.stderr
    there = json.loads(process.stdout)["outputs"]
    wanted, here = (run(path, result.data[:1]) for path in (result.source, result.path))
    for exact, ours, theirs in zip(wanted, here, there, strict=True):
        assert sqnr([exact], [theirs]) > min(sqnr([exact], [ours]), 50) - 3
