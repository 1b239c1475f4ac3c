"""Models are compiled for the HTP, and run on its emulator."""

import numpy as np

from tests.graphs import batches, build, on_integers

ENCODER = """(int64[n,t] ids) => (float[n,t,32] y) {
    e = Gather(table, ids) normed = LayerNormalization(e, gain, b)
    [first] h = MatMul(normed, w) r = Relu(h) [second] y = MatMul(r, v)
}"""
WEIGHTS = {"table": (16, 32), "gain": (32,), "b": (32,), "w": (32, 32), "v": (32, 32)}


def on_the_htp(text=ENCODER, **settings):
    model = build(text, **WEIGHTS)
    return on_integers(model, batches(model, 8), target="qnn", **settings).report


def test_an_encoder_with_fixed_shapes_runs_whole_on_the_htp():
    report = on_the_htp(shape={"ids": "1x4"})
    assert report["runtime"]["name"] == "qnn"
    assert all(kernel.startswith("HTP") for kernel in report["kernels"])
    assert report["quality"]["sqnr"] > 30
    assert "speed" not in report


def test_an_excluded_layer_stays_on_the_htp():
    report = on_the_htp(shape={"ids": "1x4"}, exclude=["second"])
    integer = {layer["name"]: layer.get("integer_kernel") for layer in report["layers"]}
    assert (integer["first"], integer["second"]) == (True, False)
    assert all(kernel.startswith("HTP") for kernel in report["kernels"])


def test_what_falls_back_to_the_cpu_is_listed():
    text = ENCODER.replace("r = Relu(h)", "r = Shrink(h)")
    report = on_the_htp(text, shape={"ids": "1x4"})
    assert report["kernels"]["CPU Shrink"] == 1
    assert any("to the CPU: 1 Shrink" in warning for warning in report["warnings"])


def test_dynamic_shapes_leave_the_model_unverified():
    report = on_the_htp()
    assert (report["runtime"]["name"], report["verdict"]) == ("onnxruntime", "unverified")


def test_a_mask_of_booleans_compiles():
    text = ENCODER.replace(
        "r = Relu(h)",
        "u = Unsqueeze(ids, last) c = Cast <to = 9> (u) s = Where(c, h, big) r = Softmax(s)",
    )
    model = build(text, **WEIGHTS, last=np.array([2]), big=np.float32(-1e4))
    report = on_integers(model, batches(model, 8), target="qnn", shape={"ids": "1x4"}).report
    assert report["runtime"]["name"] == "qnn"
