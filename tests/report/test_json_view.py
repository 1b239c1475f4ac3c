import numpy as np
import pytest
from jsonschema import Draft202012Validator, ValidationError

from quantcli.report import json_view, schema
from tests.report.documents import SCHEMA, valid_report
from tests.report.records import HOSTILE_NAMES, hostile, quantization


def test_schema_is_in_step_with_the_record():
    Draft202012Validator.check_schema(SCHEMA)
    mend = "Run: python -m quantcli.report.schema > quantcli/report/schema.json"
    assert schema.build() == SCHEMA, mend


def test_schema_refuses_a_layer_without_a_reason():
    report = quantization()
    del report["layers"][0]["reason"]
    with pytest.raises(ValidationError, match="reason"):
        valid_report(json_view.render(report))


@pytest.mark.parametrize("name", HOSTILE_NAMES, ids=ascii)
def test_round_trip_is_exact(name):
    assert valid_report(json_view.render(hostile(name))) == hostile(name)


def test_numpy_values_and_non_finite_numbers_become_strict_json():
    speed = {"speedup": np.float32(2), "reference_ms": np.inf, "ms": np.nan, "runs": np.int64(3)}
    written = valid_report(json_view.render(quantization(speed=speed)))
    assert written["speed"] == {"speedup": 2, "reference_ms": None, "ms": None, "runs": 3}
