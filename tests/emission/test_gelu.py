"""A GELU is approximated only where its result is rounded at once."""

import pytest

from tests.graphs import build, quantized

ERF = "d = Div(p, root) e = Erf(d) s = Add(e, one) m = Mul(p, s) a = Mul(m, half)"
WEIGHTS = {"w": (256, 512), "v": (512, 256), "root": 2**0.5, "one": 1.0, "half": 0.5}


def network(opset, outputs="float[n,64,256] y"):
    body = f"[up] p = MatMul(x, w) {ERF} [down] y = MatMul(a, v)"
    return build(f"(float[n,64,256] x) => ({outputs}) {{ {body} }}", opset, **WEIGHTS)


def is_approximate(result):
    nodes = result.optimized.graph.node
    tanh = any(a.s == b"tanh" for node in nodes for a in node.attribute)
    return tanh or "FastGelu" in result.kernels


@pytest.mark.parametrize("opset", [17, 20])
def test_the_runtime_fuses_the_approximation(opset):
    result = quantized(network(opset), effort="fast")
    assert is_approximate(result)
    assert "Tanh" not in result.kernels
    assert result.sqnr() > 30


@pytest.mark.parametrize("settings", [{"exclude": ["down"]}, {"placement": "all"}])
def test_it_stays_exact_on_request(settings):
    assert not is_approximate(quantized(network(17), effort="fast", **settings))


def test_it_stays_exact_when_it_is_an_output():
    model = network(17, "float[n,64,256] y, float[n,64,512] a")
    assert not is_approximate(quantized(model, effort="fast"))
