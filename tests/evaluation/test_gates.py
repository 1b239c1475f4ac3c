import pytest

from quantcli.config import Config
from quantcli.errors import InputError
from quantcli.evaluation.gates import check_gates

QUALITY = {"sqnr": 20.0, "agreement": 99.0, "metric": 0.5, "outputs": {}, "not_compared": {}}
SPEED = {"speedup": 2.0, "reference_ms": 2.0, "ms": 1.0, "runs": 3}
SIZE = {"reference_bytes": 8_000_000, "bytes": 2_000_000}


@pytest.mark.parametrize(
    ("field", "value", "missed"),
    [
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
        assert check_gates(config, QUALITY, SPEED, SIZE) == [
            {"name": name, "limit": limit, "value": value, "passed": passed}
        ]
        with pytest.raises(InputError, match=f"--{name}"):
            check_gates(config, None, None, None)


def test_agreement_where_it_means_nothing_is_an_error():
    quality = QUALITY | {"agreement": None}
    assert check_gates(Config(), quality, None, None) == []
    with pytest.raises(InputError, match="means nothing"):
        check_gates(Config(min_agreement=0), quality, None, None)
