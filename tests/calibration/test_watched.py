from quantcli.algorithms.equalization.groups import find_groups
from quantcli.calibration.watched import named_channel_axes, watched_tensors
from quantcli.graph.layers import find_layers
from tests.graphs import build, prepared

MODEL = """(float[n,4,6,6] x) => (float[n,4,6,6] y) {
    a = Conv(x, w1)  b = Relu(a)
    c = Conv(b, w2)  gate = Sigmoid(c)  d = Mul(c, gate)  e = Add(d, b)
    f = Conv(e, w3)  g = Tanh(f)
    h = Conv(g, w4)  i = Erf(h)  y = Softmax(i)
}"""


def network():
    model = prepared(build(MODEL, **{f"w{index}": (4, 4, 1, 1) for index in range(1, 5)}))
    return model, find_layers(model)


def test_only_some_targets_need_every_operator():
    model, layers = network()
    few, every = (set(watched_tensors(model, layers, flag)) for flag in (False, True))
    assert {layer.input.name for layer in layers} <= few
    assert every - few == {"i", "y"}
    assert "a" not in every  # its Relu's range stands for it


def test_channels_are_kept_just_where_rescaling_could_use_them():
    _, layers = network()
    axes = named_channel_axes(layers)
    assert {value.name for group in find_groups(layers) for value in group.values} <= set(axes)
    assert not {"f", "h"} & set(axes)
