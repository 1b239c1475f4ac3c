"""With the barriers taken away, the runtime departs from the plan in both directions."""

from dataclasses import replace

import pytest

from quantcli.planning.audit import kernel_warnings
from quantcli.planning.targets import ort_cpu
from quantcli.search.recipe import Recipe
from tests.graphs import build, on_integers

MODELS = {
    "planned for float run on integer kernels": (
        "(float[n,4,4,4] x) => (float[] y) { a = Conv(x, w) [odd] c = Conv(a, k) y = Conv(c, w) }",
        ["odd"],
    ),
    "planned for integer kernels run in float": (
        "(float[n,4] x) => (float[] y) { [odd] a = Gemm(x, m) t = Clip(a, low) y = Gemm(t, m) }",
        [],
    ),
}


@pytest.mark.parametrize("barriers", [True, False])
@pytest.mark.parametrize("fault", MODELS)
def test_a_layer_on_another_kernel_than_planned_is_named(fault, barriers, monkeypatch):
    recipes, (text, exclude), write = [], MODELS[fault], Recipe.build
    monkeypatch.setattr(Recipe, "build", lambda r, *a, **k: recipes.append(r) or write(r, *a, **k))
    if not barriers:
        monkeypatch.setattr(ort_cpu, "TARGET", replace(ort_cpu.TARGET, protect=lambda *_: None))
    model = build(text, w=(4, 4, 1, 1), k=(4, 4, 1, 1), m=(4, 4), low=0.5)
    layers = on_integers(model, exclude=exclude).layers
    kernels = {name: layer["kernel"] for name, layer in layers.items()}
    found = list(kernel_warnings(recipes[-1].plan, recipes[-1].planner.layers, kernels))
    assert [fault in text and "first is odd" in text for text in found] == (
        [] if barriers else [True]
    )
