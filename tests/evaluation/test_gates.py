from dataclasses import replace

import pytest

from quantcli.config import Config
from quantcli.errors import InputError
from quantcli.evaluation.gates import Measured, check_gates

QUALITY = {"sqnr": 20.0, "agreement": 99.0, "metric": 0.5, "outputs": {}, "not_compared": {}}
SPEED = {"speedup": 2.0, "reference_ms": 2.0, "ms": 1.0, "runs": 3}
SIZE = {"reference_bytes": 8_000_000, "bytes": 2_000_000}
TASK = {"score": 97.0, "good": 98, "measure": "boxes matched", "caveats": []}
MEASURED = Measured("degraded", TASK, QUALITY, SPEED, SIZE)


@pytest.mark.parametrize(
    ("field", "value", "missed"),
    [
        ("min_score", 97, 97.1),
        ("min_sqnr", 20, 20.1),
        ("min_agreement", 99, 99.1),
        ("min_metric", 0.5, 0.6),
        ("min_speedup", 2, 2.1),
        ("max_size", 2, 1.95),
    ],
)
def test_a_gate_passes_at_its_limit_and_no_further(field, value, missed):
    for limit in (value, missed):
        config = Config(metric="score.py:f", **{field: limit})
        name, passed = field.replace("_", "-"), limit == value
        assert check_gates(config, MEASURED) == [
            {"name": name, "limit": limit, "value": value, "passed": passed}
        ]
        with pytest.raises(InputError, match=f"--{name}"):
            check_gates(config, Measured())


def test_agreement_where_it_means_nothing_gates_on_the_score_and_says_so():
    measured = replace(MEASURED, quality=QUALITY | {"agreement": None})
    (gate,) = check_gates(Config(min_agreement=96), measured)
    assert (gate["value"], gate["passed"]) == (97, True) and "boxes matched" in gate["detail"]
    with pytest.raises(InputError, match="means nothing"):
        check_gates(Config(min_agreement=0), replace(measured, task=None))


@pytest.mark.parametrize("verdict", ["good", "degraded", "broken", "unverified"])
def test_strict_passes_only_a_good_model(verdict):
    (gate,) = check_gates(Config(strict=True), replace(MEASURED, verdict=verdict))
    assert gate["passed"] == (verdict == "good")


def test_an_output_that_was_not_compared_misses_every_gate_that_needs_it():
    quality, config = QUALITY | {"not_compared": {"boxes": "why"}}, Config(min_sqnr=1, min_score=2)
    passed = [
        [
            gate["passed"]
            for gate in check_gates(config, replace(MEASURED, quality=quality, unjudged=unjudged))
        ]
        for unjudged in ([], ["boxes"])
    ]
    assert passed == [[True, False], [False, False]]
