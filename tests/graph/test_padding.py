import pytest

import quantcli
from tests.graphs import (
    as_proto,
    batches,
    build,
    on_integers,
    operators,
    prepared,
    run,
    saved,
    sqnr,
)

CONSTANTS = {
    "w": (4, 4, 3, 3), "u": (4, 4, 3, 3), "same": [0, 0, 0, 1, 0, 0, 2, 1], "one": 1.0, "zero": 0.0,
    "cut": [0, 0, -1, 0, 0, 0, 0, 0], "batch": [1, 0, 0, 0, 0, 0, 0, 0], "two": [1, 2, 0, 1],
    "axes": [-1, 2],
}  # fmt: skip


def model_of(body):
    return build(f"(float[n,4,7,7] x) => (float[] y) {{ {body} }}", 18, **CONSTANTS)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("p = Pad(x, same) y = Conv <strides = [2, 2]> (p, w)", 0),
        ("p = Pad(x, same, zero) y = Conv <pads = [1, 0, 0, 2]> (p, w)", 0),
        ('p = Pad(x, two, "", axes) y = Conv <auto_pad = "VALID"> (p, w)', 0),
        ("p = Pad(x, same) q = Pad(p, same) a = Conv(q, w) b = Conv(q, u) y = Add(a, b)", 0),
        ("p = Pad(x, same, one) y = Conv(p, w)", 1),
        ('p = Pad <mode = "reflect"> (x, same) y = Conv(p, w)', 1),
        ('p = Pad(x, same) y = Conv <auto_pad = "SAME_UPPER"> (p, w)', 1),
        ("p = Pad(x, cut) y = Conv(p, w)", 1),
        ("p = Pad(x, batch) y = Conv(p, w)", 1),
    ],
)
def test_only_zeros_around_the_map_are_folded(body, left):
    model = model_of(body)
    result, data = as_proto(prepared(model)), batches(model, 1)
    assert operators(result)["Pad"] == left
    assert sqnr(run(model, data, False), run(result, data, False)) > 100


def test_a_pad_that_only_the_runtime_can_fold_leaves_a_float_layer_in_float():
    body = (
        "a = Conv(x, w) s = Shape(x) t = Concat <axis = 0> (s, s) n = Min(t, same) p = Pad(a, n)"
        " [kept] b = Conv(p, u) y = Conv(b, w)"
    )
    model = build(f"(float[1,4,9,9] x) => (float[] y) {{ {body} }}", **CONSTANTS)
    assert on_integers(model, exclude=["kept"]).kernels["QLinearConv"] == 2


def test_statistics_saved_before_the_fold_still_serve(monkeypatch, tmp_path):
    model = model_of("p = Pad(x, same) [layer] y = Conv(p, w)")
    path, statistics = saved(model), tmp_path / "old.qcal"
    with monkeypatch.context() as patch:
        patch.setattr("quantcli.graph.prepare.fold_pads", lambda model: None)
        quantcli.calibrate(path, batches(model), statistics)
    result = on_integers(path, calibration=str(statistics))
    assert result.precisions == {"layer": "int8"}
    assert result.sqnr() > 30
