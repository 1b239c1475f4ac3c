import sys

import numpy as np
import pytest

from quantcli.config import Config
from quantcli.data.builtin_sentences import builtin_batches
from quantcli.errors import InputError
from tests.data.builders import graph, taking, written
from tests.data.texts.test_tokens import BERT, IDS, TOKENIZER


@pytest.fixture
def path(tmp_path):
    return written(tmp_path / "tokenizer.json", TOKENIZER).with_name("model.onnx")


@pytest.mark.parametrize(
    ("inputs", "size"), [(BERT, 4), (IDS, 1), ("int64[2,9] input_ids, int64[2,9] mask", 2)]
)
def test_every_sentence_is_fed_whatever_the_flags_for_files_say(path, inputs, size):
    config = Config(column=["review"], limit=3, encoding="utf-16")
    stream = builtin_batches(taking(inputs), config, path)
    assert [len(batch["input_ids"]) for batch in stream] == [size] * (128 // size)
    assert "128 built-in sentences" in stream.notes[0]
    assert (stream.origins[-1], stream.warnings) == ("built-in sentence 128", [])


@pytest.mark.parametrize("inputs", [f"{IDS}, float[n,s,8] encoder_hidden_states", "float[n,4] x"])
def test_none_if_text_cannot_fill_the_inputs(path, inputs):
    assert builtin_batches(taking(inputs), Config(tokenizer=str(path.parent)), path) is None


def test_none_without_a_tokenizer_or_its_package(path, monkeypatch):
    assert builtin_batches(taking(BERT), Config(), path.parent / "other/model.onnx") is None
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert builtin_batches(taking(BERT), Config(tokenizer=str(path.parent)), path) is None


def test_another_models_tokenizer_is_an_error_only_if_it_was_asked_for(path):
    model = graph(f"g ({IDS}) => (y) {{ y = Gather(t, input_ids) }}", t=np.ones((2, 2)))
    assert builtin_batches(model, Config(), path) is None
    with pytest.raises(InputError, match="knows only 2"):
        builtin_batches(model, Config(tokenizer=str(path.parent)), path)
