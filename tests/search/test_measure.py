"""The table: its rows, and whether its figures are those of the models that it describes."""

import numpy as np
import pytest

from quantcli import Config
from quantcli.calibration.observe import Observe
from quantcli.calibration.watched import watched_tensors
from quantcli.data.split import numbered
from quantcli.deadline import OutOfTime, deadline
from quantcli.graph.layers import find_layers
from quantcli.planning.planner import Planner
from quantcli.planning.timing import Timing
from quantcli.search.measure import _Rows, measure, raised
from quantcli.search.noise import LocalNoise
from quantcli.search.recipe import Recipe
from quantcli.search.runs import _from_the_noisier_end
from quantcli.search.sensitivity import Sensitivities
from quantcli.search.size import model_bytes
from tests.graphs import as_proto, batches, build, prepared


def recipe_of(source, **settings):
    model = prepared(source)
    config = Config(threads=1, **settings)
    names = watched_tensors(model, find_layers(model), False)
    tensors = Observe("model", config)(model, names, numbered(batches(source, 1)))
    return Recipe(Planner(model, tensors, config))


def sensitivities_of(recipe, **losses):
    """A layer's loss is 1 unless given. A tenth is its weight's, and the rest its input's."""
    layers = recipe.planner.layers
    noises = {
        x: LocalNoise(recipe.plan.layers[x.key], 1, dynamic=6, per_token=2, maps={x.input: 9})
        for x in layers
    }
    return Sensitivities({x: losses.get(x.key, 1.0) for x in layers}, noises, {})


def table_of(recipe, counts_time=True, **losses):
    return measure(recipe, sensitivities_of(recipe, **losses), counts_time=counts_time)


def linear(names, width=64, **settings):
    """Layers l0, l1, ... in a row, which read the weights with these one-letter names."""
    body = " ".join(
        f"[l{i}] m{i} = MatMul(t{i}, {name}) t{i + 1} = Tanh(m{i})" for i, name in enumerate(names)
    )
    ports = f"(float[256,{width}] t0) => (float[256,{width}] t{len(names)})"
    source = build(f"{ports} {{ {body} }}", **dict.fromkeys(names, (width, width)))
    return recipe_of(source, **settings)


def formats(row):
    return [list(option.formats.values()) for option in row]


def test_a_linear_layer_has_an_option_for_each_higher_format():
    recipe = linear("uv", 320, target="ort-vnni")
    table = table_of(recipe, l0=10)
    row = table.rows[0]
    assert formats(row) == [
        [],
        ["int8-dynamic"],
        ["int8-token"],
        ["int8-weights"],
        ["fp16"],
        ["float32"],
    ]
    assert table.loss == 11
    assert [option.loss for option in row] == pytest.approx([0, -3, -7, -9, -10, -10])
    assert [option.bytes / 320**2 for option in row] == [0, 0, 0, 0, 1, 3]
    assert len(table.times) == 1
    for number, option in enumerate(row):
        moved = raised(recipe, option.formats, sensitivities_of(recipe, l0=10))
        times = table.totals((number, 0)).times
        assert times == pytest.approx(Timing(recipe.planner).of(moved.plan))
    assert moved.moves["l0"].reason == "raised: it is sensitive (91% of the error as int8)"


def test_the_weight_that_loses_least_stays_quantized_unless_a_pinned_one_does():
    rows = table_of(linear("uv"), l1=2).rows
    assert [formats(row)[-1] for row in rows] == [["int8-weights"], ["float32"]]
    pinned = linear("uv", rules=[{"pattern": "l1", "precision": "int8"}])
    (row,) = table_of(pinned, l1=2).rows
    assert row[-1].formats == {"l0": "float32"} and ["fp16"] not in formats(row)


def test_a_shared_weight_is_widened_for_all_its_readers_and_paid_for_once():
    recipe = linear("uuv")
    table = table_of(recipe, l1=5)
    shared, _ = table.rows
    assert shared[1].formats == {"l1": "int8-dynamic"}
    assert {option.bytes for option in shared[:-1]} == {0}
    assert (shared[-1].formats, shared[-1].bytes) == ({"l0": "float32", "l1": "float32"}, 3 * 64**2)
    wider = raised(recipe, shared[-1].formats, sensitivities_of(recipe))
    assert model_bytes(wider) - table.bytes == 3 * 64**2
    one_reader = raised(recipe, {"l0": "float32"}, sensitivities_of(recipe))
    assert model_bytes(one_reader) - table.bytes == 4 * 64**2


def test_in_a_run_the_weight_that_loses_most_for_its_size_is_widened_first():
    source = build(
        """(float[1,32,32,32] x) => (float[] y) {
            [large] a = Conv(x, v) [small] b = Conv(a, w) [harmless] y = Conv(b, u) }""",
        u=(32, 32, 1, 1),
        w=(32, 32, 1, 1),
        v=(32, 32, 3, 3),
    )
    recipe = recipe_of(source)
    rows = _Rows(recipe, sensitivities_of(recipe, large=8, harmless=0))
    rungs = rows._storage_rungs(recipe.planner.layers)
    assert [layer.key for (layer,) in rungs] == ["small", "large"]


def test_an_lstms_weights_leave_the_integer_kernel_together():
    source = build(
        "(float[9,1,64] x) => (float[] y) { [cell] y = LSTM <hidden_size = 64> (x, w, r) }",
        w=(1, 256, 64),
        r=(1, 256, 64),
    )
    (row,) = table_of(recipe_of(source)).rows
    assert formats(row)[1] == ["int8-weights", "int8-weights"]


def test_weights_alone_have_no_times_and_pay_for_their_scales():
    table = table_of(linear("uv", weights="int4"), counts_time=False, l0=2)
    assert table.times == [] and table.rows[0][1].times == []
    assert table.rows[0][1].formats == {"l0": "int8-block"}
    assert table.rows[0][1].bytes == pytest.approx(64**2 * (8.5 - 4.6) / 8)


def test_the_size_is_about_the_files():
    names = [f"/encoder/layer.{i}/attention/output/dense/MatMul" for i in range(4)]
    body = " ".join(
        f'["{name}"] "{name}_output_0" = MatMul(t{i}, w{i}) t{i + 1} = Add("{name}_output_0", b{i})'
        for i, name in enumerate(names)
    )
    weights = {f"w{i}": (128, 128) for i in range(4)} | {f"b{i}": (128,) for i in range(4)}
    source = build(
        f"(float[n,64,128] t0) => (float[] y) {{ {body} y = Mul(t4, k) }}", k=(64, 128), **weights
    )
    recipe = recipe_of(source)
    assert model_bytes(recipe) == pytest.approx(as_proto(recipe.build()).ByteSize(), rel=0.08)


def test_each_output_channel_adds_its_scales_to_the_size():
    source = build("(float[n,2] x) => (float[] y) { y = Gemm(x, w, b) }", w=(2, 9000), b=(9000,))
    recipe = recipe_of(source, placement="all")
    assert model_bytes(recipe) == pytest.approx(as_proto(recipe.build()).ByteSize(), rel=0.08)


def off_the_integers(row):
    return max(number for number, option in enumerate(row) if not option.bytes)


def convolutions(**settings):
    """Six in a row."""
    body = " ".join(f"[c{i}] t{i + 1} = Conv <pads = [1,1,1,1]> (t{i}, w{i})" for i in range(6))
    weights = {f"w{i}": (32, 32, 3, 3) for i in range(6)}
    source = build(f"(float[1,32,32,32] t0) => (float[1,32,32,32] t6) {{ {body} }}", **weights)
    return recipe_of(source, **settings)


def test_a_noisy_feature_map_takes_its_writer_and_its_reader_off_the_integers_together():
    recipe = convolutions()
    table = table_of(recipe, c3=100)
    (row,) = (row for row in table.rows if "c3" in row[1].formats)
    _, alone, both, wider, _ = row
    assert both.formats == {"c2": "int8-weights", "c3": "int8-weights"}
    assert wider.formats == {"c2": "int8-weights", "c3": "float32"}
    # An input stays rounded while its writer is on integers. A weight gains as its limit is lifted.
    assert (alone.loss, both.loss) == pytest.approx((-0.4 * 10, -90 - 0.4 * 10.1))
    timing = Timing(recipe.planner)
    moved = raised(recipe, both.formats, sensitivities_of(recipe))
    assert both.times == pytest.approx(timing.of(moved.plan) - timing.of(recipe.plan))
    apart = [option[1].times for option in table_of(convolutions(placement="all")).rows[2:4]]
    assert (both.times < 0.9 * np.sum(apart, 0)).all()


@pytest.mark.parametrize(
    "losses", [{"c3": 100}, {"c0": 1e4, "c4": 10}, {"c1": 0, "c2": 0, "c3": 0}]
)
def test_all_the_runs_together_take_the_float_models_time_and_leave_no_feature_map_rounded(losses):
    recipe = convolutions()
    table = table_of(recipe, **losses)
    totals = table.totals(tuple(map(off_the_integers, table.rows)))
    assert totals.raised == 6
    assert totals.times == pytest.approx(Timing(recipe.planner).in_float())
    assert totals.loss == pytest.approx(table.loss * 0.06)


@pytest.mark.parametrize(("noisy", "quiet"), [("c2", "c4"), ("c4", "c2")])
def test_a_run_leaves_the_integers_from_its_noisier_end(noisy, quiet):
    recipe = convolutions()
    run = tuple(recipe.planner.layers[2:5])
    losses = {layer: 5 if layer.key == noisy else 1 for layer in run}
    assert [x.key for (x,) in _from_the_noisier_end(run, losses)] == [noisy, "c3", quiet]
    assert list(map(len, _from_the_noisier_end(run * 4, losses))) == [3, 3, 3, 3]


def test_the_time_limit_holds_while_runs_are_sought():
    recipe = convolutions()
    with deadline(0), pytest.raises(OutOfTime):
        table_of(recipe)


def test_a_ruinous_convolution_does_not_hide_which_of_the_others_is_worst():
    table = table_of(convolutions(), c0=1e5, c5=30)
    assert [set(row[-1].formats) for row in table.rows] == [
        {"c0"},
        {"c1", "c2", "c3"},
        {"c4", "c5"},
    ]
