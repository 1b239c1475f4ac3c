import numpy as np
import pytest

from quantcli.graph.layers import find_layers
from quantcli.graph.segments import split
from quantcli.runtimes.ort import OnnxRuntime
from tests.graph.awkward import CASES
from tests.graphs import build, prepared, run


@pytest.mark.parametrize(
    "name",
    [
        "if with outer values and weights",
        "sequence values",
        "split and join",
        "a convolution's output is the model's, and feeds others",
        "an embedding tied by a transpose",
        "contrib operators",
    ],
)
def test_segments_run_in_turn_give_the_models_outputs(name):
    case = CASES[name]
    model, tensors = prepared(case.model), case.data[0]
    segments = split(model, [1] * len(model.graph), 1)
    assert len(segments) > 1
    for segment in segments:
        segment.type_inputs(tensors)
        session = OnnxRuntime(name, threads=1).open(segment.model)
        tensors = tensors | session.run({key: tensors[key] for key in segment.inputs})
        tensors = {key: value for key, value in tensors.items() if key in segment.survivors}
    for output, wanted in zip(model.graph.outputs, run(case.model, case.data[:1]), strict=True):
        np.testing.assert_allclose(np.ravel(tensors[output.name]), wanted, atol=1e-5)


def test_a_layer_stays_with_its_transpose_bias_and_clamp():
    text = """(float[n,4] x) => (float[n,4] y) {
        a = Tanh(x) t = Transpose(w) p = MatMul(a, t) q = Add(p, b) r = Relu(q) y = Neg(r)
    }"""
    model = prepared(build(text, w=(4, 4), b=(4,)))
    segments = split(model, [1] * 6, 1)
    assert [len(segment.model.graph) for segment in segments] == [1, 4, 1]
    assert find_layers(segments[1].model)[0].bias() is not None
