from dataclasses import FrozenInstanceError
from pathlib import Path

import pytest

from quantcli import Config, InputError, Rule


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("min_sqnr", "25", 25.0),
        ("min_speedup", ".9", 0.9),
        ("data", Path("calib"), ("calib",)),
        ("exclude", "head", ("head",)),
        ("exclude", {"b", "a"}, ("a", "b")),
        ("shard", "1/4", (1, 4)),
        ("image_size", "224", (224, 224)),
        ("mean", "0.5, 0.25,0", (0.5, 0.25, 0)),
        ("shape", ["a=b=1x8:128"], {"a=b": "1x8:128"}),
        ("shape", {"x": [1, 3]}, {"x": "1x3"}),
        ("range", "x=-1:1", {"x": (-1, 1)}),
    ],
)
def test_values_may_be_spelled_as_their_flags(name, given, value):
    assert getattr(Config(**{name: given}), name) == value


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "entrpy"}, "--method: .*Did you mean 'entropy'"),
        ({"weights": "q5_1"}, "no 5-bit kernel"),
        ({"min_sqnr": "nan"}, "--min-sqnr: expected a finite number"),
        ({"limit": 1.5}, "whole number"),
        ({"limit": True}, "whole number"),
        ({"limit": 0}, "above 0"),
        ({"min_agreement": 101}, "0 to 100"),
        ({"min_agreement": 0.99}, "such as 99"),
        ({"exclude": ["("]}, "not a regular expression"),
        ({"exclude": [""]}, "pattern is empty"),
        ({"data": [""]}, "path is empty"),
        ({"encoding": "rot13"}, "not a text encoding"),
        ({"std": "1,0,1"}, "--std: must be above 0"),
        ({"shard": "0/4"}, "count from 1"),
        ({"shape": ["1x3"]}, "names no input"),
        ({"metric": "score.py"}, "FILE.py:FUNCTION"),
        ({"min_metric": 1}, "Add --metric"),
        ({"mode": "static", "weights": "int4"}, "Use --mode weights"),
        ({"weights": "q4_0", "block_size": 64}, "blocks of 32"),
        ({"mode": "dynamic", "target": "qnn"}, "Use --target ort-cpu or ort-vnni"),
        ({"rules": [{"pattern": "a"}]}, "sets nothing"),
        ({"rules": [{"pattern": "a", "range": [1, 0]}]}, "low below high"),
    ],
)
def test_bad_settings_are_refused_with_the_mend(settings, message):
    with pytest.raises(InputError, match=message):
        Config(**settings)


def test_weights_imply_their_mode():
    assert (Config().effective_mode, Config(weights="int4").effective_mode) == ("static", "weights")


def test_recorded_settings_rebuild_the_config():
    config = Config(shard="2/3", range="x=0:1", rules=[Rule(pattern="a", range=(0, 6))])
    assert Config(**config.settings()) == config


def test_a_config_cannot_change():
    with pytest.raises(FrozenInstanceError):
        Config().effort = "fast"
