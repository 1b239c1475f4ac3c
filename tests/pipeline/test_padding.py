"""When `quantize` skips padding, and what its report says."""

import json

import numpy as np
import pytest

import quantcli
from tests.emission.encoders import HIDDEN, encoder, tokens
from tests.graphs import operators, quantized, run, saved, session

DATA = [tokens("1" * 24, "1" * 6 + "0" * 18, seed=seed) for seed in range(4)]
# By default, layers this small would compute in float.
SETTINGS = {"effort": "fast", "rules": [{"pattern": ".*", "precision": "int8"}]}


def is_packed(result):
    return operators(result.model)["NonZero"] == 1


def padding_advice(result):
    return [text for text in result.report["advice"] if "--drop-padding" in text]


@pytest.mark.parametrize("precision", ["int8", "int8-token"])
def test_a_classifier_skips_padding_by_default_and_gives_the_same_logits(precision):
    settings = SETTINGS | {"rules": [{"pattern": ".*", "precision": precision}]}
    result = quantized(encoder(), DATA, **settings)
    plain = quantized(encoder(), DATA, without=["packing"], **settings)
    assert (is_packed(result), is_packed(plain)) == (True, False)
    np.testing.assert_allclose(run(result.path, DATA), run(plain.path, DATA), atol=1e-5)
    assert result.kernels["MatMulIntegerToFloat"] == plain.kernels["MatMulIntegerToFloat"] > 5
    assert result.precisions == plain.precisions
    assert not padding_advice(result)


def test_hidden_states_keep_their_padded_rows_and_the_report_advises_the_flag():
    result = quantized(encoder(ending=HIDDEN), DATA, **SETTINGS)
    (advice,) = padding_advice(result)
    assert not is_packed(result)
    assert advice.startswith("38% of the positions")  # 18 of 48
    assert "1.60x" in advice
    unpadded = [tokens("1" * 8, seed=seed) for seed in range(4)]
    assert not padding_advice(quantized(encoder(ending=HIDDEN), unpadded, **SETTINGS))


@pytest.mark.parametrize("settings", [SETTINGS, {"mode": "dynamic"}, {"weights": "int4"}])
def test_the_flag_drops_padding_in_any_mode(settings):
    result = quantized(encoder(ending=HIDDEN), DATA, drop_padding=True, **settings)
    assert is_packed(result)
    assert result.report["quality"]["sqnr"] > 12
    assert not padding_advice(result)
    assert any("Padding is skipped" in note for note in result.report["data"]["notes"])


def test_a_pooling_module_shows_that_no_padded_row_is_read():
    source = saved(encoder(ending=HIDDEN))
    (source.parent / "1_Pooling").mkdir()
    modes = json.dumps({"pooling_mode_cls_token": True})
    (source.parent / "1_Pooling/config.json").write_text(modes)
    result = quantized(source, DATA, **SETTINGS)
    plain = quantized(source, DATA, without=["packing"], **SETTINGS)
    wanted, found = (session(x.path).run(None, tokens("0011"))[0][:, 0] for x in (plain, result))
    assert is_packed(result)
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_flag_that_cannot_be_followed_says_why():
    model = encoder(ending="[pool] y = ReduceMean <axes = [1]> (h)")
    result = quantized(model, DATA, drop_padding=True, **SETTINGS)
    assert not is_packed(result)
    assert any("ReduceMean 'pool' may mix" in text for text in result.report["warnings"])


@pytest.mark.parametrize(
    "settings", [{"target": "openvino"}, {"without": ["packing"]}, {"float_type": "fp16"}]
)
def test_the_flag_is_refused_where_it_has_no_meaning(settings):
    with pytest.raises(quantcli.InputError, match="--drop-padding"):
        quantcli.Config(drop_padding=True, **settings)


def test_compare_finds_the_error_of_packed_layers():
    def errors(**settings):
        result = quantized(encoder(), DATA, **SETTINGS, **settings)
        report = quantcli.compare(result.source, result.path, DATA, quantcli.Config(threads=1))
        return {row["tensor"]: row["sqnr"] for row in report["layer_errors"]}

    plain = errors(without=["packing"])
    found = errors()
    assert [found[name] for name in "kv"] == pytest.approx([plain[name] for name in "kv"], abs=0.01)
