from dataclasses import replace

import pytest

from quantcli.numerics.formats import FORMATS
from quantcli.planning.rounding import round_layers
from quantcli.search.rewrites import unsmoothed
from tests.algorithms.test_equalize import MODELS, recipes
from tests.graphs import as_proto, batches, operators, run, sqnr

MODEL = MODELS["square"][0]


def with_last_layer_in(precision):
    _, recipe = recipes(MODEL, batches(MODEL, 16, t=16))
    last = recipe.planner.layers[-1]
    move = recipe.planner.moved(recipe.plan.layers[last.key], last, FORMATS[precision], "")
    return replace(recipe, moves={last.key: move})


@pytest.mark.parametrize("precision", ["int8-token", "int8-weights", "float32"])
def test_the_added_mul_goes_once_its_reader_shares_no_range_between_tokens(precision):
    recipe = with_last_layer_in(precision)
    plain, count = unsmoothed(recipe)
    written = as_proto(plain.planner.model)
    data = batches(MODEL, seed=1)
    assert count == 1 and operators(written)["Mul"] == operators(MODEL)["Mul"]
    assert sqnr(run(MODEL, data), run(written, data)) > 110
    assert plain.moves == recipe.moves


@pytest.mark.parametrize("precision", ["int8", "int8-dynamic", "int4"])
def test_it_stays_where_it_evens_out_a_range_or_a_block(precision):
    recipe = with_last_layer_in(precision)
    assert unsmoothed(recipe) == (recipe, 0)


def test_only_the_changed_weight_is_rounded_again():
    recipe = with_last_layer_in("int8-token")
    plain, _ = unsmoothed(recipe)

    old, new = (round_layers(x.planner.layers, x.plan, x.rounder) for x in (recipe, plain))
    assert [old[key].weight is new[key].weight for key in old] == [True, False]
