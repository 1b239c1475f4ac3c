"""`quantcli.load`."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import quantcli
from quantcli import Config, InputError
from tests.graphs import batches, build, on_integers, run, saved, sqnr, weight

TEXT = "(float[n,64] x) => (float[n,8] y) { p = MatMul(x, w) [head] y = MatMul(p, u) }"
MODEL = build(TEXT, w=(64, 64), u=(64, 8))
DATA = batches(MODEL, 1)


def answer(*arguments, **options):
    return quantcli.load(*arguments, **options).run(None, DATA[0])[0].ravel()


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("config", [None, Config(), Config(threads=1)])
def test_with_no_format_the_model_is_unchanged(config, external):
    path = saved(build(TEXT, w=(64, 64), u=(64, 8)), save_as_external_data=external)
    np.testing.assert_array_equal(answer(path, config), run(MODEL, DATA)[0])


@pytest.mark.parametrize(
    "settings", [{"weights": "q4_0", "exclude": ["head"]}, {"mode": "dynamic"}], ids=str
)
def test_it_gives_what_quantize_writes_and_leaves_no_file(settings):
    path = saved(MODEL)
    found = answer(path, Config(**settings))
    np.testing.assert_array_equal(found, run(on_integers(MODEL, [], **settings).path, DATA)[0])
    assert list(path.parent.iterdir()) == [path]


def test_static_quantization_takes_data_from_the_config(tmp_path):
    np.savez(tmp_path / "batch.npz", **DATA[0])
    config = Config(data=[str(tmp_path)], effort="fast", placement="all")
    assert 25 < sqnr(run(MODEL, DATA), [answer(saved(MODEL), config)]) < 60


def test_layers_without_a_format_are_refused():
    with pytest.raises(InputError, match="no format"):
        quantcli.load(saved(MODEL), Config(exclude=["head"]))


def test_the_callers_options_are_used():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = quantcli.load(saved(MODEL), Config(weights="int8"), options=options)
    assert session.get_session_options().intra_op_num_threads == 1


def test_the_cache_spares_a_second_conversion(tmp_path, monkeypatch):
    config = Config(weights="int4")
    first = answer(saved(MODEL), config, cache=tmp_path / "cache")
    monkeypatch.setattr("quantcli.pipeline.load.fit", None)
    monkeypatch.setattr("quantcli.graph.load.spill", None)
    np.testing.assert_array_equal(answer(saved(MODEL), config, cache=tmp_path / "cache"), first)


def test_the_cache_tells_models_and_configs_apart(tmp_path):
    path = saved(MODEL)
    first = answer(path, Config(weights="int8"), cache=tmp_path)
    assert (answer(path, Config(weights="int4"), cache=tmp_path) != first).any()
    onnx.save(build(TEXT, w=(64, 64), u=-weight(64, 8, seed=1)), path)
    np.testing.assert_allclose(answer(path, Config(weights="int8"), cache=tmp_path), -first, 1e-4)


def test_the_cache_sees_a_changed_loader(tmp_path):
    path, loader = saved(MODEL), tmp_path / "samples.py"
    config = Config(loader=f"{loader}:read", effort="fast", placement="all")
    for size in (1, 100):
        loader.write_text(
            f"import numpy\ndef read():\n    yield {{'x': numpy.eye(64, dtype='f') * {size}}}\n"
        )
        quantcli.load(path, config, cache=tmp_path / "cache")
    assert len(list((tmp_path / "cache").iterdir())) == 2


def test_a_damaged_cache_entry_is_made_again(tmp_path):
    path, config = saved(MODEL), Config(weights="q8_0")
    first = answer(path, config, cache=tmp_path)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    np.testing.assert_array_equal(answer(path, config, cache=tmp_path), first)
