import pytest

from quantcli.config import Config
from quantcli.data.companions import Companions
from quantcli.errors import InputError
from tests.data.builders import written


@pytest.mark.parametrize("model", ["m.onnx", "onnx/m.onnx", "."])
def test_a_file_is_found_beside_the_model(tmp_path, model):
    file = written(tmp_path / "config.json", {"id2label": {"0": "cat", "1": 7}})
    companions = Companions.beside(tmp_path / model)
    assert companions.model.class_names == {0: "cat", 1: "7"}
    assert companions.files == [file]
    assert companions.pooling.mode == "mean" and companions.tokenizer_path is None


def test_a_flag_wins_and_must_name_a_file(tmp_path):
    written(tmp_path / "tokenizer.json", {})
    other = written(tmp_path / "other/tokenizer.json", {})
    assert Companions.beside(tmp_path, Config(tokenizer=str(other.parent))).tokenizer_path == other
    with pytest.raises(InputError, match="absent: no such file"):
        assert Companions.beside(tmp_path, Config(tokenizer="absent")).tokenizer_path


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "is not a JSON object"),
        ("[]", "is not a JSON object"),
        ("[" * 100_000, "is not a JSON object"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ({"architectures": 3}, r"cannot be used .*\$\.architectures"),
    ],
    ids=["cut", "list", "deep", "pointer", "type"],
)
def test_a_bad_file_is_named_unless_it_is_only_a_hint(tmp_path, content, cause):
    written(tmp_path / "config.json", content)
    with pytest.raises(InputError, match=f"config.json: .*{cause}"):
        assert Companions.beside(tmp_path).model
    assert Companions.beside(tmp_path, as_hints=True).model.architectures == []


def test_a_hint_keeps_its_good_keys(tmp_path):
    content = '{"pad_token_id": [1], "limit": Infinity, "architectures": ["GPT2LMHeadModel"]}'
    written(tmp_path / "config.json", content.encode("utf-16"))
    model = Companions.beside(tmp_path, as_hints=True).model
    assert model.is_causal and model.pad_token_id is None


def test_generation_settings_come_from_both_files(tmp_path):
    older = {"decoder": {"n_positions": 9, "eos_token_id": 2}, "num_beams": 4}
    written(tmp_path / "config.json", older)
    alone = Companions.beside(tmp_path).generation
    assert (alone.positions, alone.eos_token_id, alone.num_beams) == (9, 2, 4)
    written(tmp_path / "generation_config.json", {"min_length": 3, "eos_token_id": None})
    both = Companions.beside(tmp_path).generation
    assert (both.positions, both.eos_token_id, both.num_beams, both.min_length) == (9, 2, 1, 3)


@pytest.mark.parametrize("language", ["ht", "<|ht|>", "haitian", "Haitian Creole"])
def test_a_language_goes_by_its_name_or_code(tmp_path, language):
    known = {"lang_to_id": {"<|en|>": 1, "<|ht|>": 2}}
    written(tmp_path / "generation_config.json", known | {"language": language})
    assert Companions.beside(tmp_path).generation.language_token == 2
    written(tmp_path / "generation_config.json", known | {"language": "Hindi"})
    with pytest.raises(InputError, match=r"generation_config\.json: .*'Hindi' is none of"):
        assert Companions.beside(tmp_path).generation


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("vocab.json", {"b": 1, "a": 0}),
        ("tokenizer.json", {"model": {"vocab": {"b": 1, "a": 0}}}),
        ("tokenizer.json", {"model": {"vocab": [["a", -1.0], ["b", -2.0]]}}),
    ],
)
def test_vocabulary(tmp_path, name, content):
    written(tmp_path / name, content)
    assert Companions.beside(tmp_path).vocabulary == {0: "a", 1: "b"}
