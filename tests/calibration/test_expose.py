"""Tensors inside If, Loop and Scan."""

from collections import defaultdict

import numpy as np
import pytest

from quantcli import Monitor
from quantcli.calibration.segmented import LimitedTap
from quantcli.graph.edit import all_values
from quantcli.runtimes.ort import OnnxRuntime
from tests.graphs import build, prepared, run, saved

X = np.arange(1, 7, dtype=np.float32).reshape(3, 2)

IF = """(float[3,2] x, bool c) => (float[3,2] y) {
    [choose] y = If(c) <
        then_branch = yes () => (float[3,2] t) { u = Neg(x)  t = Add(u, u) },
        else_branch = no () => (float[3,2] e) { e = Mul(x, x) }>
}"""
LOOP = """(float[3,2] x, int64 n) => (float[3,2] y, float[k,3,2] all) {
    [repeat] z, all = Loop(n, , x) <
        body = step (int64 i, bool go, float[3,2] s) => (bool on, float[3,2] d, float[3,2] m) {
            on = Identity(go)  d = Add(s, x)  m = Neg(d)
        }>
    y = Abs(z)
}"""
SCAN = """(float[3,2] x) => (float[k] y, float[a,b] all) {{
    zero = ReduceMin <axes = [{axis}], keepdims = 0> (x)
    [scan] y, all = Scan(zero, x) <
        num_scan_inputs = 1, scan_input_axes = [{axis}], scan_input_directions = [{back}],
        body = step (float[k] s, float[k] row) => (float[k] d, float[k] m) {{
            d = Add(s, row)  m = Neg(d)
        }}>
}}"""
STATELESS_SCAN = """(float[3,2] x) => (float[3,2] y) {
    y = Scan(x, x) <num_scan_inputs = 2, scan_input_directions = [0, 1],
        body = step (float[2] p, float[2] q) => (float[2] m) { m = Mul(p, q) }>
}"""
NESTED = """(float[3,2] x, int64 n) => (float[2] y) {
    zero = Constant <value = float[2] {0, 0}> ()
    y = Loop(n, , zero) <body = outer (int64 i, bool go, float[2] s) => (bool on, float[2] r) {
        on = Identity(go)
        r = Scan(s, x) <num_scan_inputs = 1,
            body = rows (float[2] sum, float[2] row) => (float[2] picked) {
                one = Constant <value = int64 {1}> ()
                first = Less(i, one)
                picked = If(first) <
                    then_branch = yes () => (float[2] added) { added = Add(sum, row) },
                    else_branch = no () => (float[2] kept) {
                        kept = Loop(n, , sum) <body = inner (int64 j, bool g, float[2] v)
                            => (bool h, float[2] negated) { h = Identity(g)  negated = Neg(v) }>
                    }>
            }>
    }>
}"""


def seen_in(text, opset=17, **batch):
    """Every value of every tensor, by the last part of its path. The outputs must not change."""
    model, seen = build(text, opset), defaultdict(list)
    batch = {"x": X} | {name: np.asarray(value) for name, value in batch.items()}
    monitor = Monitor(saved(model))
    monitor.register(lambda name, array: seen[name.rpartition("/")[2]].append(array))
    outputs = monitor.run(batch)
    for found, wanted in zip(outputs.values(), run(model, [batch]), strict=True):
        np.testing.assert_array_equal(found.ravel(), wanted)
    return seen


def test_only_the_branch_that_runs_is_seen():
    yes, no = seen_in(IF, c=True), seen_in(IF, c=False)
    assert (set(yes), set(no)) == ({"x", "c", "u", "t", "y"}, {"x", "c", "e", "y"})
    np.testing.assert_array_equal([*yes["u"], *yes["t"], *no["e"]], [-X, -2 * X, X * X])


def test_an_inner_tensor_is_named_by_its_path():
    monitor, names = Monitor(saved(build(IF))), []
    monitor.register(lambda name, _: names.append(name), "/u$")
    monitor.run({"x": X, "c": np.array(True)})
    assert names == ["choose/then_branch/u"]


@pytest.mark.parametrize("opset", [13, 17, 21])
@pytest.mark.parametrize("steps", [0, 1, 3])
def test_a_loop_shows_every_step(steps, opset):
    seen = seen_in(LOOP, opset, n=steps)
    np.testing.assert_array_equal(seen["i"], range(steps))
    np.testing.assert_array_equal(seen["s"], [X * (step + 1) for step in range(steps)])
    np.testing.assert_array_equal(seen["m"], [-X * (step + 2) for step in range(steps)])
    np.testing.assert_array_equal(seen["z"], [X * (steps + 1)])


@pytest.mark.parametrize("back", [0, 1])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_scan_shows_every_step(axis, back):
    seen = seen_in(SCAN.format(axis=axis, back=back))
    rows = np.moveaxis(X, axis, 0)[:: -1 if back else 1]
    np.testing.assert_array_equal(seen["row"], rows)
    np.testing.assert_array_equal(seen["m"], -(X.min(axis) + rows.cumsum(0)))


def test_a_scan_needs_no_state():
    np.testing.assert_array_equal(seen_in(STATELESS_SCAN)["m"], X * X[::-1])


def test_subgraphs_nest():
    seen, total = seen_in(NESTED, n=2), X.sum(0)
    np.testing.assert_array_equal(seen["added"], X.cumsum(0))
    np.testing.assert_array_equal(seen["negated"], [-total, total] * 3)
    np.testing.assert_array_equal(seen["picked"], [*X.cumsum(0), total, total, total])
    np.testing.assert_array_equal(seen["r"], [total, total])


def test_subgraphs_run_in_segments_too():
    model, seen = prepared(build(LOOP)), defaultdict(list)
    tap = LimitedTap(model, [v.name for v in all_values(model)], OnnxRuntime("loop"), limit=1)
    tap.run({"x": X, "n": np.array(2)}, lambda name, array: seen[name].append(array))
    np.testing.assert_array_equal(seen["repeat/body/d"], [2 * X, 3 * X])
    np.testing.assert_array_equal(seen["y"], [3 * X])
