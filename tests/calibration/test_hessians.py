import numpy as np
import onnx
import pytest

from quantcli.calibration.hessians import Hessian
from quantcli.calibration.samples import Samples
from quantcli.calibration.walk import BlockWalk
from quantcli.config.run import RunSettings
from quantcli.data.spill import SpilledBatch
from quantcli.graph.layers import find_layers
from tests.graphs import batches, build, prepared, session
from tests.pipeline.large import count_as_large, decoder, prompts


def assert_is_gram(hessian, rows):
    wanted = np.float64(rows).swapaxes(-1, -2) @ rows
    assert hessian.count == rows.shape[-2]
    found = hessian.take_mean().reshape(wanted.shape)
    np.testing.assert_allclose(found / found.max(), wanted / wanted.max(), atol=1e-5)


def walk_over(proto, data):
    model = prepared(proto, fold=False)
    spilled = [SpilledBatch(batch) for batch in data]
    walk = BlockWalk(model, spilled, 4, "model", RunSettings(threads=1))
    return walk, {layer.key: layer for layer in find_layers(model)}


def real_rows(proto, name, data):
    exposed = onnx.ModelProto.FromString(proto.SerializeToString())
    exposed.graph.output.add(name=name)
    run = session(exposed).run
    return np.concatenate([run([name], x)[0][x["attention_mask"] == 1] for x in data])


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
@pytest.mark.parametrize("shape", [(1, 300), (3, 7)])
def test_parts_of_any_loudness_sum_to_the_whole(size, shape):
    groups, inputs = shape
    random = np.random.default_rng(0)
    parts = [
        np.float32(random.normal(size=(groups, count, inputs)) * loudness * size)
        for count, loudness in ((50, 1), (2100, 0.2), (0, 1), (9, 5), (30, 0.5))
    ]
    total = Hessian(parts[0])
    total.add(parts[1])
    for part in parts[2:]:
        total.merge(Hessian(part))
    assert_is_gram(total, np.concatenate(parts, 1))


@pytest.mark.parametrize("is_large", [False, True])
def test_the_walk_sums_every_real_row_in_whatever_order_it_is_asked(is_large, monkeypatch):
    if is_large:
        count_as_large(monkeypatch)
    proto = decoder()
    data = prompts(10)
    walk, layers = walk_over(proto, data)
    for key, name in (("gate0", "n0"), ("down2", "m2"), ("up1", "n1"), ("gate1", "n1")):
        assert_is_gram(walk.hessian(layers[key]), real_rows(proto, name, data))
    assert not walk.covers(layers["head"])


def test_a_rescaled_input_gets_a_rescaled_hessian():
    proto = decoder()
    data = prompts(2)
    walk, layers = walk_over(proto, data)
    divisor = np.geomspace(1, 0.1, 64, dtype=np.float32)
    samples = Samples(list(layers.values()), 2, 1e9, 0, walk).rescaled({"n1": divisor})
    assert_is_gram(samples.hessian(layers["up1"]), real_rows(proto, "n1", data) / divisor)


def test_a_models_own_input_has_a_hessian_without_its_broken_rows():
    proto = build("(float[n,32] x) => (float[n,8] y) { [only] y = MatMul(x, w) }", w=(32, 8))
    data = batches(proto, 3)
    data[0]["x"][0, 5] = np.nan
    walk, layers = walk_over(proto, data)
    assert_is_gram(walk.hessian(layers["only"]), np.concatenate([x["x"] for x in data])[1:])
