"""A small network on disk, its batches, and a quick way to calibrate it."""

import quantcli
from tests.graphs import batches, build, saved

TEXT = """(float[n,3,6,6] x) => (float[n,5] y) {
    a = Conv(x, w1)  b = Relu(a)  c = Conv(b, w2)  d = Add(c, b)  e = Flatten(d)  y = MatMul(e, w3)
}"""
WEIGHTS = {"w1": (32, 3, 3, 3), "w2": (32, 32, 1, 1), "w3": (512, 5)}
PROTO = build(TEXT, **WEIGHTS)
MODEL = saved(PROTO)
OTHER_MODEL = saved(build(TEXT.replace("Add", "Sub"), **WEIGHTS))
BATCHES = [batches(PROTO, 1, seed, n=1 + seed % 3)[0] for seed in range(10)]


def config_for(output, **settings):
    return quantcli.Config(report=[f"{output}.json"], **settings)


def calibrate(output, data=BATCHES, model=MODEL, **settings):
    return quantcli.calibrate(model, data, output, config_for(output, **settings))
