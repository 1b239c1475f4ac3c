"""The judge, the sensitivity analyzer and the allocator, each by itself."""

from dataclasses import replace

import pytest

from quantcli import Config
from quantcli.calibration.observe import Observe
from quantcli.calibration.watched import watched_tensors
from quantcli.data.spill import SpilledBatch
from quantcli.data.split import numbered
from quantcli.evaluation.error import Criteria
from quantcli.evaluation.tasks.classification import Classification
from quantcli.evaluation.tasks.tensor import Tensor
from quantcli.graph.layers import find_layers
from quantcli.planning.choices import left_alone
from quantcli.planning.planner import Planner
from quantcli.progress import silent
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.search.allocator import Trial, allocate
from quantcli.search.goal import Goal
from quantcli.search.judge import Judge
from quantcli.search.recipe import Recipe
from quantcli.search.sensitivity import SensitivityAnalyzer
from tests.graphs import as_proto, batches, build, prepared, run, sqnr
from tests.search.test_guard import fragile

RUNTIME = OnnxRuntime("model", threads=1)


def scaled(factor, last="Identity"):
    text = f"(float[n,8] x) => (float[n,8] y) {{ a = Mul(x, k) y = {last}(a) }}"
    return build(text, k=factor)


def judge_of(model, data):
    return Judge(prepared(model), [SpilledBatch(batch) for batch in data], RUNTIME, Criteria())


def test_the_judge_gives_noise_over_signal():
    judge = judge_of(scaled(1.0), batches(scaled(1.0)))
    near, far = (judge.of(prepared(scaled(factor))) for factor in (1.01, 1.1))
    assert (near.loss, far.loss) == pytest.approx((1e-4, 1e-2), rel=0.05)
    assert far.is_worse_than(near) and not near.is_worse_than(far)


def test_the_judge_takes_probabilities_by_their_logits():
    model, task = scaled(1.0, "Softmax"), Classification(("y",), "", probabilities=True)
    data = list(map(SpilledBatch, batches(model)))
    judge = Judge(prepared(model), data, RUNTIME, Criteria(task))
    assert judge.of(prepared(scaled(1.1, "Softmax"))).loss == pytest.approx(0.01, rel=1e-3)


@pytest.fixture(scope="module")
def ranked():
    model, config = prepared(fragile()), Config(placement="all", threads=1)
    data = batches(fragile(), 8, t=32)
    names = watched_tensors(model, find_layers(model), every_operator=False)
    recipe = Recipe(Planner(model, Observe("model", config)(model, names, numbered(data)), config))
    judge = judge_of(fragile(), data)
    analyzer = SensitivityAnalyzer(recipe, judge, steers=True)
    analyzer.rank(silent)
    return recipe, judge, analyzer, data


def test_a_sensitivity_is_that_of_a_model_with_only_that_layer_quantized(ranked):
    recipe, _, analyzer, data = ranked
    found = analyzer.sensitivities(recipe.plan.layers)
    for name in ("first", "weak", "last"):
        others = {key: left_alone("") for key in found if key != name}
        alone = as_proto(replace(recipe, moves=others).build())
        assert found[name] == pytest.approx(sqnr(run(fragile(), data), run(alone, data)), abs=0.1)


@pytest.mark.parametrize(("gate", "raised"), [(-9, set()), (20, {"weak"})])
def test_the_allocator_raises_what_the_gate_needs(ranked, gate, raised):
    recipe, judge, analyzer, data = ranked
    config = Config(placement="all", min_sqnr=gate)
    start = Trial(recipe, judge.of(recipe.build()))
    allocation = allocate(start, Goal(config, config, Tensor()), judge, analyzer, silent)
    assert set(allocation.trial.recipe.moves) == raised and not allocation.out_of_reach
    written = as_proto(allocation.trial.recipe.build())
    assert sqnr(run(fragile(), data), run(written, data)) > config.min_sqnr


def test_the_allocator_says_when_a_gate_is_out_of_reach(ranked):
    recipe, judge, analyzer, _ = ranked
    config, start = Config(min_sqnr=150), Trial(recipe, judge.of(recipe.build()))
    assert allocate(start, Goal(config, config, Tensor()), judge, analyzer, silent).out_of_reach
