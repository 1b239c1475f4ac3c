import numpy as np
import pytest

from quantcli.config import Config
from quantcli.data.companions import GenerationConfig
from quantcli.data.spill import SpilledBatch
from quantcli.graph.storage import scratch
from quantcli.pipeline.subjects import open_subjects
from quantcli.pipeline.subjects.generation.decoding import Decoding
from tests.pipeline.subjects.builders import LAYOUTS, PROMPTS, answer, export, prompts


def opened(tmp_path, layout, seed=0):
    (subject,) = open_subjects(export(tmp_path / "m", layout), Config(seed=seed))
    return subject, subject.read_to_calibrate(prompts(tmp_path))


def decoding_with(**settings):
    return Decoding(GenerationConfig(**settings), most_tokens=8)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_loop_writes_what_numpy_does(tmp_path, layout):
    subject, requests = opened(tmp_path, layout)
    driver = subject.driver(subject.open_float)
    states = (driver.begin(request) for request in requests)
    answers = [[token for _, token in driver.generate(state)] for state in states]
    assert answers == [answer(prompt, layout != "alone") for prompt in PROMPTS]


@pytest.mark.parametrize("layout", ["merged", "split"])
def test_both_branches_get_a_bounded_seeded_sample(tmp_path, layout):
    def pasts(seed):
        subject, requests = opened(tmp_path, layout, seed)
        feeds = list(subject.feeds(subject.decoder, requests))
        whole = [feed["input_ids"][0].tolist() for feed in feeds if not feed["use_cache_branch"]]
        assert whole == [[0, *answer(prompt)[:-1]] for prompt in PROMPTS]
        cached = (feed for feed in feeds if feed["use_cache_branch"])
        return [feed["past_key_values.0.decoder.key"].shape[2] for feed in cached]

    lengths = pasts(0)
    assert len(lengths) <= 3 * len(PROMPTS) and set(lengths) == {1, 2, 3, 4, 5, 6}
    assert lengths == pasts(0) != pasts(1)


def test_the_encoders_output_is_stored_once(tmp_path):
    subject, _ = opened(tmp_path, "merged")
    long = {"input_ids": np.full((1, 80), 5), "attention_mask": np.ones((1, 80), int)}
    requests = subject.read([long], Config())
    feeds = list(subject.feeds(subject.decoder, requests).stream)
    before = set(scratch().path.iterdir())
    kept = list(map(SpilledBatch, feeds))
    assert (len(kept), len(set(scratch().path.iterdir()) - before)) == (4, 2)  # and its keys


@pytest.mark.parametrize(
    ("settings", "tokens", "written", "wanted"),
    [
        ({}, [0], 0, 3),
        ({"suppress_tokens": [3, 99]}, [0], 1, 2),
        ({"begin_suppress_tokens": [3]}, [0], 0, 2),
        ({"begin_suppress_tokens": [3]}, [0, 0], 1, 3),
        ({"eos_token_id": [3], "min_new_tokens": 2}, [0, 0], 1, 2),
        ({"eos_token_id": 3, "min_length": 2}, [0, 0], 1, 3),
        ({"repetition_penalty": 2}, [3], 0, 2),
        ({"no_repeat_ngram_size": 2}, [1, 3, 1], 2, 2),
        ({"no_repeat_ngram_size": 2}, [1, 3, 0], 2, 3),
        ({"bad_words_ids": [[2], [0, 3]]}, [0], 0, 1),
    ],
)
def test_the_generation_config_steers_the_choice(settings, tokens, written, wanted):
    assert decoding_with(**settings).choose(np.arange(4.0), tokens, written) == wanted


WHISPER = {
    "lang_to_id": {"<|en|>": 11, "<|fr|>": 12},
    "task_to_id": {"transcribe": 21, "translate": 22},
    "no_timestamps_token_id": 30,
}


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({"forced_bos_token_id": 0}, [5, 0]),
        ({"forced_decoder_ids": [(1, 30)], "no_timestamps_token_id": 30}, [5, 30]),
        (WHISPER, [5, None, 21, 30]),
        (WHISPER | {"forced_decoder_ids": [(1, 12), (2, 22)]}, [5, 12, 22, 30]),
        (WHISPER | {"forced_decoder_ids": [(1, None), (2, 21)], "language": "fr"}, [5, 12, 21, 30]),
    ],
)
def test_the_decoders_opening(settings, wanted):
    assert decoding_with(decoder_start_token_id=5, **settings).opening() == wanted


def test_generation_stops_where_the_positions_do():
    decoding = decoding_with(positions=4)
    assert [decoding.ends(0, length, 1) for length in (4, 5)] == [False, True]
    assert [decoding_with(positions=n).longest_prompt for n in (4, 100, None)] == [2, 92, None]
