"""What the hook of `record` takes for state, and what playing it back gives."""

import numpy as np
import pytest

from quantcli.data.sequences import recorded_stream
from quantcli.errors import InputError
from quantcli.pipeline.recording import collect
from quantcli.pipeline.recording.hook import sequences
from quantcli.pipeline.recording.hook.sample import Limits, Sample


class Recording:
    def __init__(self, root, model, most_files=128, most_bytes=10**9):
        self.root = root
        self.model = model
        self.limits = Limits(0, most_files, most_bytes)
        self.folder = root / "model@0"
        self.folder.mkdir()
        Sample(self.folder, self.limits).offer({"x": np.zeros(1)})
        self.hook = sequences.Sequences(self.folder / ".sequences", self.limits)

    def run(self, feed):
        outputs = self.model(feed)
        self.hook.offer(feed, lambda: {name: array.copy() for name, array in outputs.items()})
        return outputs

    def stream(self):
        collect.collect(self.root, collect.Limits(*self.limits))
        return recorded_stream(self.root / "model")


def frames(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 1, 3)).astype(np.float32)


def recurrent(feed, gain=0.9):
    h = np.tanh(gain * feed["h"] + feed["x"])
    return {"y": h.sum(keepdims=True), "next": h}


def caching(feed, gain=0.9):
    row = feed["x"] + gain * feed["h"].mean(1)
    return {"y": row * 2, "next": np.concatenate([feed["h"], row[:, None]], 1)}


def stacked(feed, gain=0.9):
    h = np.tanh(gain * feed["h"] + feed["x"])
    return {"y": h * 2, "next": np.stack([h * 3, h, h * 5], 1)}


def play(run, clip, start, carry=lambda state: state):
    state = np.zeros(start, np.float32)
    for x in clip:
        outputs = run({"x": x, "h": state})
        state = carry(outputs["next"])
        yield outputs["y"]


@pytest.mark.parametrize(
    ("model", "start", "carry"),
    [
        (recurrent, (1, 3), lambda state: state),
        (recurrent, (3,), lambda state: state.reshape(3)),
        (caching, (1, 1, 3), lambda state: state),
        (caching, (1, 1, 3), lambda state: state[:, -4:]),
        (caching, (1, 1, 3), lambda state: state[:, 1:]),
        (stacked, (1, 3), lambda state: state[:, 1]),
    ],
    ids=["whole", "reshaped", "growing", "capped", "sliding", "indexed"],
)
def test_another_model_plays_on_its_own_state(tmp_path, model, start, carry):
    recording = Recording(tmp_path, model)
    clips = [frames(9), frames(1, seed=1), frames(6, seed=2), frames(9)]
    for clip in clips:
        list(play(recording.run, clip, start, carry))
    stream = recording.stream()
    assert stream.feedback == {"h": "next"}
    assert [sequence.frames for sequence in stream.sequences] == [9, 6]

    def other(feed):
        return model(feed, gain=0.5)

    for sequence, clip in zip(stream.sequences, clips[::2], strict=False):
        found = [outputs["y"] for _, outputs in sequence.play(other)]
        np.testing.assert_array_equal(found, list(play(other, clip, start, carry)))


def test_streams_that_take_turns_stay_apart(tmp_path):
    recording = Recording(tmp_path, recurrent)
    clips = [frames(7, seed) for seed in range(5)]
    list(zip(*(play(recording.run, clip, (1, 3)) for clip in clips), strict=True))
    played = [[feed["x"] for feed, _ in s.play(recurrent)] for s in recording.stream().sequences]
    np.testing.assert_array_equal(played, clips)


def test_a_state_that_is_reset_alone_is_reset_in_playing(tmp_path):
    def pair(feed):
        return {"next_a": feed["a"] + feed["x"], "next_b": feed["b"] - feed["x"]}

    recording = Recording(tmp_path, pair)
    zero = np.zeros((1, 3), np.float32)
    outputs = {"next_a": zero, "next_b": zero}
    for number, x in enumerate(frames(6)):
        b = zero if number == 3 else outputs["next_b"]
        outputs = recording.run({"x": x, "a": outputs["next_a"], "b": b})
    (sequence,) = recording.stream().sequences
    assert ["".join(arrays) for arrays in sequence.inputs()] == ["xab", "x", "x", "xb", "x", "x"]
    _, last = list(sequence.play(lambda feed: pair({**feed, "x": zero + 1})))[-1]
    assert (last["next_a"] == 6).all() and (last["next_b"] == -3).all()


def test_chance_and_unchanging_inputs_are_no_state(tmp_path):
    speaker = frames(1, seed=9)[0]

    def stateless(feed):
        mixed = np.concatenate([feed["x"].ravel() * 2, np.float32([0.667, 0, 0, 1, 0])])
        return {"mixed": mixed, "speaker_too": feed["speaker"], "zeros": feed["x"] * 0}

    recording = Recording(tmp_path, stateless)
    for number, x in enumerate(frames(20)):
        scale = np.float32([0.667 if number % 2 else 0.5])
        mask = np.float32([number % 2, 0])
        recording.run({"x": x, "speaker": speaker, "scale": scale, "mask": mask})
    assert recording.stream() is None


def test_state_that_starts_late_is_found(tmp_path):
    recording = Recording(tmp_path, recurrent)
    for x in frames(200):
        list(play(recording.run, [x], (1, 3)))
    list(play(recording.run, frames(900), (1, 3)))
    assert [sequence.frames for sequence in recording.stream().sequences] == [1100 - 1024]


def test_an_endless_stream_is_cut_and_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr(sequences, "_MOST_FRAMES", 10)
    recording = Recording(tmp_path, recurrent, most_files=4)
    wanted = np.ravel(list(play(recording.run, frames(300), (1, 3)))).reshape(30, 10).tolist()
    assert len(list(recording.folder.glob(".sequences/*"))) == 4  # while the program still runs
    pieces = [
        [outputs["y"].item() for _, outputs in sequence.play(recurrent)]
        for sequence in recording.stream().sequences
    ]
    places = [wanted.index(piece) for piece in pieces]
    assert len(places) == 4 and places == sorted(places) and places[-1] > 10


def test_sequences_stay_within_their_bytes(tmp_path):
    recording = Recording(tmp_path, recurrent, most_bytes=4000)
    list(play(recording.run, frames(300), (1, 3)))
    assert 2500 < sum(each.path.stat().st_size for each in recording.stream().sequences) <= 4000


@pytest.mark.parametrize("lost", [1, 12, 13, 40])
def test_a_frame_cut_by_a_kill_is_dropped(tmp_path, lost):
    recording = Recording(tmp_path, recurrent)
    list(play(recording.run, frames(5), (1, 3)))
    (file,) = recording.folder.glob(".sequences/*")
    file.write_bytes(file.read_bytes()[:-lost])
    (sequence,) = recording.stream().sequences
    assert sequence.frames == len(list(sequence.play(recurrent))) == 4


def test_damage_and_another_models_outputs_are_named(tmp_path):
    recording = Recording(tmp_path, recurrent)
    list(play(recording.run, frames(3), (1, 3)))
    (sequence,) = recording.stream().sequences
    with pytest.raises(InputError, match="no such output"):
        list(sequence.play(lambda feed: {"y": feed["x"]}))
    whole = sequence.path.read_bytes()
    for length in range(0, len(whole), 7):
        sequence.path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"0000\.frames: cannot be read"):
            list(sequence.play(recurrent))
