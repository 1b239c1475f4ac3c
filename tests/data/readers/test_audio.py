import struct
import sys

import numpy as np
import pytest
import soundfile

from quantcli.errors import InputError
from tests.data.builders import opened, read, written

WAVE, MEL = "float[n,t] input_values", "float[n,b,t] input_features"
WHISPER = {"feature_extractor_type": "WhisperFeatureExtractor", "chunk_length": 1}
_TIME = np.arange(8000) / 16000
CHIRP = 0.1 + 0.5 * np.sin(2 * np.pi * (200 + 7000 * _TIME) * _TIME)


def tone(rate, seconds=0.5):
    return np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


def chirp_through(tmp_path, settings, model):
    soundfile.write(tmp_path / "a.wav", CHIRP, 16000, "FLOAT")
    config = written(tmp_path / "p.json", settings)
    return read(tmp_path / "a.wav", model, preprocessor=str(config))[0]


@pytest.mark.parametrize(
    ("suffix", "rate"), [("wav", 8000), ("flac", 48000), ("ogg", 22050), ("mp3", 44100)]
)
def test_any_format_rate_and_channels_give_the_same_wave(tmp_path, suffix, rate):
    soundfile.write(tmp_path / f"a.{suffix}", np.outer(tone(rate), [0.8, 0.2]), rate)
    wave = read(tmp_path, WAVE, sample_rate=16000)[0]["input_values"][0]
    assert len(wave) == 8000
    np.testing.assert_allclose(wave[500:-500], 0.5 * tone(16000)[500:-500], atol=0.03)


@pytest.mark.parametrize(  # from transformers 5.27
    ("bands", "values", "mean"),
    [
        (80, [1.2834, 1.1246, 1.353, 1.3148, 0.2283, -0.6407], -0.50767),
        (128, [1.2077, 0.7399, -0.1779, -0.5716, 0.1961, -0.5716], -0.45885),
    ],
)
def test_log_mel_is_whispers(tmp_path, bands, values, mean):
    model = f"{MEL}, int32[n,t] attention_mask"
    batch = chirp_through(tmp_path, WHISPER | {"feature_size": bands}, model)
    (features,) = batch["input_features"]
    assert features.shape == (bands, 100)
    picked = features[[0, 5, 30, 60, -1, 40], [0, 1, 7, 25, 49, 99]]
    np.testing.assert_allclose([*picked, features.mean()], [*values, mean], atol=2e-4)
    assert batch["attention_mask"].tolist() == [[1] * 50 + [0] * 50]


@pytest.mark.parametrize("nested", [False, True])
def test_a_waveform_is_normalized_as_in_transformers(tmp_path, nested):
    settings = {"feature_extractor_type": "Wav2Vec2FeatureExtractor"}
    batch = chirp_through(tmp_path, {"feature_extractor": settings} if nested else settings, WAVE)
    found = batch["input_values"][0, [0, 10, 4000]]
    np.testing.assert_allclose(found, [-0.002217, 1.014829, -0.002217], atol=1e-5)


def test_a_fixed_length_cuts_and_pads_and_a_guess_is_warned_of(tmp_path):
    for name, length in (("long", 500), ("short", 100)):
        soundfile.write(tmp_path / f"{name}.wav", np.full(length, 0.5), 16000)
    stream = opened(tmp_path, "float[n,1,200] x")
    assert [batch["x"].sum() for batch in stream] == [100, 50]
    assert "is a guess" in stream.warnings[0] and "1 clip(s) were cut" in stream.warnings[1]


def test_a_long_clip_is_refused_from_its_header(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", np.zeros(100), 16000)
    content = bytearray(path.read_bytes())
    content[22:26] = struct.pack(">I", 16000 * 7200)  # the header's count of samples
    with pytest.raises(InputError, match=r"a\.flac: is 7,200 seconds long, over the limit of 120"):
        opened(written(path, bytes(content)), WAVE)


@pytest.mark.parametrize(
    ("keep", "cause"), [(0, "is damaged"), (20, "is damaged"), (999, "is cut short")]
)
def test_a_corrupt_clip_is_named_or_skipped(tmp_path, keep, cause):
    soundfile.write(tmp_path / "good.wav", CHIRP, 16000)
    written(tmp_path / "bad.wav", (tmp_path / "good.wav").read_bytes()[:keep])
    with pytest.raises(InputError, match=rf"bad\.wav: {cause}"):
        read(tmp_path, WAVE)
    assert len(read(tmp_path, WAVE, skip_bad=True)) == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"feature_extractor_type": "ASTFeatureExtractor"}, "quantcli record"),
        ({"feature_extractor_type": "Wav2Vec2FeatureExtractor"}, "takes features"),
        (WHISPER | {"hop_length": 0}, "hop_length"),
    ],
)
def test_settings_that_cannot_be_applied(tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        chirp_through(tmp_path, settings, MEL)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "quantcli.data.sounds.clips", raising=False)
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(InputError, match=r"quantcli\[audio\]"):
        read(written(tmp_path / "a.wav", b""), WAVE)


def test_a_file_that_names_no_class(tmp_path):
    wave = chirp_through(tmp_path, {"feature_size": 1}, WAVE)["input_values"]
    assert wave.std() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("axes", "stored", "expected"),
    [
        ("n,2,t", [0.5, 0.25], [[0.5] * 20, [0.25] * 20]),
        ("n,t,2", [0.5, 0.25], [[0.5, 0.25]] * 20),
        ("n,2,t", [0.5], [[0.5] * 20] * 2),
        ("n,channels,t", [0.5, 0, 0.25], [[0.5] * 20, [0] * 20, [0.25] * 20]),
    ],
)
def test_channels(tmp_path, axes, stored, expected):
    soundfile.write(tmp_path / "a.wav", np.tile(stored, (20, 1)), 16000)
    assert read(tmp_path, f"float[{axes}] x")[0]["x"].tolist() == [expected]


def test_the_length_and_the_rate_follow_from_the_clip(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(100), 16000)
    (batch,) = read(tmp_path, "float[n,400] x, int64[n] x_lens, float[n] wav_lens, int64 sr")
    assert [batch[name].tolist() for name in ("x_lens", "wav_lens", "sr")] == [[100], [0.25], 16000]


def test_a_flac_of_unknown_length(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", CHIRP, 16000)
    content = bytearray(path.read_bytes())
    content[22:26] = bytes(4)
    (batch,) = read(written(path, bytes(content)), WAVE)
    np.testing.assert_allclose(batch["input_values"][0], CHIRP, atol=1e-4)


def test_a_cut_off_ogg(tmp_path):
    soundfile.write(path := tmp_path / "a.ogg", np.tile(CHIRP, 12), 16000)
    with pytest.raises(InputError, match=r"a\.ogg: is cut short"):
        read(written(path, path.read_bytes()[:-100]), WAVE)
