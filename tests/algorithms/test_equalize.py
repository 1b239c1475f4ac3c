import numpy as np
import pytest

from quantcli.calibration.observe import Observe
from quantcli.calibration.watched import watched_tensors
from quantcli.config import Config, Rule
from quantcli.data.split import numbered
from quantcli.graph.layers import find_layers
from quantcli.planning.planner import Planner
from quantcli.search.recipe import Recipe
from quantcli.search.rewrites import equalized
from tests.graphs import as_proto, batches, build, operators, prepared, run, sqnr, weight

LOUD = np.float32([30, 1, 1, 1, 1, 1, 12, 1])
QUIET = 1 / LOUD
IMAGE = "(float[n,8,6,6] x) => (float[n,8,h,w] y)"
ROWS = "(float[n,t,8] x) => (float[n,t,8] y)"
WRITER = {"w1": weight(8, 8, 1, 1) * LOUD[:, None, None, None], "b": LOUD}
READER = {"w2": weight(8, 8, 3, 3) * QUIET[:, None, None]}
LINEAR = {"w1": weight(8, 8) * LOUD, "w2": weight(8, 8, seed=1) * QUIET[:, None]}
ATTENTION = """{
    parts = Reshape(x, heads)
    queries = Transpose<perm=[0,2,1,3]>(parts)
    keys = Transpose<perm=[0,2,3,1]>(parts)
    raw = MatMul(queries, keys)
    scores = Softmax(raw)
    v = MatMul(x, w1)
    split = Reshape(v, heads)
    values = Transpose<perm=[0,2,1,3]>(split)
    mixed = MatMul(scores, values)
    back = Transpose<perm=[0,2,1,3]>(mixed)
    c = Reshape(back, joined)
    y = MatMul(c, w2)
}"""


def convolutions(middle, **more):
    text = f"{IMAGE} {{[first] a = Conv(x, w1, b) {middle} [second] y = Conv(c, w2)}}"
    return build(text, **WRITER | READER | more)


# Each with the Mul nodes that equalizing it may add.
MODELS = {
    "relu": (convolutions("c = Relu(a)"), 0),
    "pooled": (convolutions("r = LeakyRelu(a) c = MaxPool<kernel_shape=[2,2]>(r)"), 0),
    "residual": (convolutions("d = Conv(x, w3) s = Add(a, d) c = Relu(s)", w3=(8, 8, 1, 1)), 0),
    "depthwise": (convolutions("r = Relu(a) c = Conv<group=8>(r, w3)", w3=(8, 1, 3, 3)), 0),
    "gated": (convolutions("g = Sigmoid(x) c = Mul(g, a)"), 0),
    "hard swish": (convolutions("c = HardSwish(a)"), 0),
    "layer norm": (
        build(
            f"{ROWS} {{a = LayerNormalization(x, g, b) y = MatMul(a, w2)}}",
            g=LOUD,
            b=LOUD,
            w2=LINEAR["w2"],
        ),
        0,
    ),
    "norm beside a residual": (
        build(
            f"{ROWS} {{a = LayerNormalization(x, g) m = MatMul(a, w2) y = Add(m, a)}}",
            g=LOUD,
            w2=LINEAR["w2"],
        ),
        1,
    ),
    "biased linear": (
        build(
            f"{ROWS} {{m = MatMul(x, w1) a = Add(m, b) c = Relu(a) y = MatMul(c, w2)}}",
            b=LOUD,
            **LINEAR,
        ),
        0,
    ),
    "attention": (build(ROWS + ATTENTION, heads=[0, 0, 2, 4], joined=[0, 0, 8], **LINEAR), 0),
    "square": (build(f"{ROWS} {{a = MatMul(x, w1) c = Mul(a, a) y = MatMul(c, w2)}}", **LINEAR), 1),
}


def recipes(model, data, **settings):
    config, graph = Config(placement="all", threads=1, **settings), prepared(model)
    names = watched_tensors(graph, find_layers(graph), False)
    whole, fit_statistics = (
        Observe("model", config)(graph, names, numbered(d)) for d in (data, data[:4])
    )
    before = Recipe(Planner(graph, whole, config))
    return before, equalized(before, fit_statistics)[0]


@pytest.mark.parametrize("name", MODELS)
def test_the_float_model_is_unchanged_and_the_quantized_one_better(name):
    model, added = MODELS[name]
    before, after = recipes(model, batches(model, 16, t=16))
    rescaled, others = as_proto(after.planner.model), batches(model, 4, seed=1, t=16)
    wanted = run(model, others)
    assert sqnr(wanted, run(rescaled, others)) > 110
    assert operators(rescaled)["Mul"] == operators(model)["Mul"] + added
    if name != "hard swish":  # there the first layer's output stays uneven
        seen = batches(model, 4, t=16)
        old, new = (sqnr(run(model, seen), run(as_proto(r.build()), seen)) for r in (before, after))
        assert new > old + (0 if "residual" in name else 3)


def test_a_rescaled_tensor_gets_a_new_name_and_its_exact_extremes():
    model = MODELS["relu"][0]
    data = batches(model, 8)
    _, after = recipes(model, data)
    assert after.origins["c_equalized"] == "c"
    seen = Observe("model", Config())(after.planner.model, ["c", "c_equalized"], numbered(data))
    assert list(seen) == ["c_equalized"]
    assert after.planner.statistics["c_equalized"].high == pytest.approx(seen["c_equalized"].high)


def test_channels_that_reach_a_relu6_bound_keep_it():
    writer = {"w1": WRITER["w1"] / 4, "b": LOUD / 4}
    model = convolutions("c = Clip(a, zero, six)", zero=0.0, six=6.0, **writer)
    data = batches(model, 16)
    before, after = recipes(model, data)
    assert before.planner.statistics["c"].high == 6 and after.origins
    others = batches(model, 4, seed=1)
    assert sqnr(run(model, others), run(as_proto(after.planner.model), others)) > 110


@pytest.mark.parametrize(
    "settings",
    [{"exclude": ["second"]}, {"rules": [Rule(pattern="second", range=(0, 50))]}],
)
def test_an_excluded_layer_and_a_forced_range_are_left_alone(settings):
    model = MODELS["relu"][0]
    assert "c" not in recipes(model, batches(model, 8), **settings)[1].origins.values()


def test_channels_that_are_loud_only_by_chance_are_not_fitted():
    """Any channel may fire, so stretching those that did not would clip them on new data."""
    model = build("(float[n,64] x) => (float[n,8] y) {y = MatMul(x, w)}", w=(64, 8))
    data = batches(model, 16)
    for number, batch in enumerate(data):
        batch["x"][0, number] = 50
    assert not recipes(model, data)[1].origins
