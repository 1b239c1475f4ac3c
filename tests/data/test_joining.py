"""Several kinds of data for one model, and the command that `inspect` suggests."""

import numpy as np
import pytest
from PIL import Image

from quantcli.config import Config
from quantcli.data.needs import data_needed
from quantcli.data.reading import Reading
from quantcli.errors import InputError
from quantcli.graph.signature import input_ports
from tests.data.builders import read, taking, written
from tests.data.readers.test_datasets import png, saved
from tests.data.texts.test_tokens import TOKENIZER

CLIP = "int64[{},s] input_ids, uint8[{},3,2,2] pixel_values, int64[{},s] attention_mask"


@pytest.fixture
def pairs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path / "photos/README.txt", "sleep sleep")
    for shade in range(3):
        Image.new("L", (2, 2), shade).save(f"photos/{shade}.png")
    written(tmp_path / "texts.txt", "cats\ndogs\n")
    tokenizer = str(written(tmp_path / "tokenizer.json", TOKENIZER))

    def pairs(data, axes="nnn", **options):
        batches = read(data, CLIP.format(*axes), tokenizer=tokenizer, **options)
        return [
            (b["pixel_values"][:, 0, 0, 0].tolist(), b["input_ids"][:, 1].tolist()) for b in batches
        ]

    return pairs


def test_the_shorter_kind_repeats(pairs):
    assert pairs(["texts.txt", "photos"]) == [([0], [4]), ([1], [5]), ([2], [4])]
    assert pairs(["texts.txt", "photos"], batch_size=2) == [([0, 1], [4, 5]), ([2], [4])]
    assert pairs(["photos", "texts.txt"], "tpt") == [([0], [4, 5]), ([1], [4, 5]), ([2], [4, 5])]


def test_one_table_gives_both(pairs, tmp_path):
    manifest = written(
        tmp_path / "a.csv", "file,caption\nphotos/2.png,dogs sleep\nphotos/1.png,cats sleep"
    )
    table = saved(
        tmp_path / "a.parquet", image=[png(2), png(1)], caption=["dogs sleep", "cats sleep"]
    )
    assert pairs(manifest) == pairs(table) == [([2], [5]), ([1], [4])]


def test_a_missing_kind_is_asked_for(pairs):
    with pytest.raises(InputError, match=r"cannot fill the model's input pixel_values.*images/"):
        pairs("texts.txt")


def test_arrays_fill_what_pictures_do_not(pairs):
    np.savez("more.npz", points=[[0.5, 0.25]])
    batches = read(["photos", "more.npz"], "uint8[n,3,2,2] image, float[n,2] points")
    assert [batch["points"].tolist() for batch in batches] == [[[0.5, 0.25]]] * 3


@pytest.mark.parametrize(
    ("inputs", "flags"),
    [
        (CLIP.format(*"nnn"), "--data images/ --data samples.txt --tokenizer tokenizer.json"),
        ("float[n,3,8,8] x, int64[n,2] orig_target_sizes", "--data images/"),
        ("float[n,t] waveform, int64[n] lengths", "--data clips/ --sample-rate 16000"),
        ("float[n,80,t] audio_features", "--data samples/"),
        ("float[n,12] x", "--data rows.csv"),
        ("float[n,1] age, string[n,1] town", "--data rows.csv"),
        ("int64[n,s] input_ids, float[n,s,8] encoder_states", "--data samples/"),
        ("string[n] text", "--data samples.txt"),
    ],
)
def test_the_flags_that_a_model_needs(inputs, flags):
    model = taking(inputs)
    assert " ".join(data_needed(Reading(model, input_ports(model), Config())).flags) == flags
