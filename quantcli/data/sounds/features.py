"""Read a feature extractor's settings, and apply them as Hugging Face's transformers does."""

import functools
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from quantcli.arrays import Array
from quantcli.data.companions.processors import FeatureExtractor
from quantcli.data.conform import describe_ports
from quantcli.data.reading import Reading
from quantcli.errors import InputError
from quantcli.graph.signature import Port

USUAL_RATE = 16_000
_WHISPER = "WhisperFeatureExtractor"
_WAV2VEC2 = "Wav2Vec2FeatureExtractor"
_TOP_HERTZ = 8000  # Whisper's, whatever the rate
_DYNAMIC_DECADES = 8
_MOST_CHANNELS = 16  # a longer axis holds features, such as mel bands
_FEATURES_NAME = re.compile("feat|mel|spec|fbank|mfcc", re.IGNORECASE)


@dataclass(frozen=True)
class LogMel:
    """Whisper's spectrogram (Radford et al., 2022), as [bands, frames]."""

    bands: int
    window: int
    hop: int

    def __call__(self, wave: Array, rate: int) -> Array:
        padded = np.pad(wave, self.window // 2, mode="reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, self.window)[:: self.hop][:-1]
        power = np.square(np.abs(np.fft.rfft(frames * np.hanning(self.window + 1)[:-1])))
        mel = _mel_filters(self.bands, power.shape[1], rate) @ power.T
        decades = np.log10(np.maximum(mel, 1e-10))
        return ((np.maximum(decades, decades.max() - _DYNAMIC_DECADES) + 4) / 4).astype(np.float32)


@dataclass(frozen=True)
class Extractor:
    rate: int
    length: int | None = None  # in samples; clips are cut or padded to it
    normalize: bool = False  # to zero mean and unit variance
    padding: float = 0
    mel: LogMel | None = None
    channels: int | None = 1  # None: as many as each clip has
    channels_last: bool = False

    def __str__(self) -> str:
        channels = {1: "mono", 2: "stereo", None: "each clip's channels"}
        steps = [f"{channels.get(self.channels, f'{self.channels} channels')} at {self.rate:,} Hz"]
        if self.normalize:
            steps.append("normalized")
        if self.length:
            steps.append(f"padded to {self.length / self.rate:g} seconds")
        if self.mel:
            steps.append(f"{self.mel.bands} log-mel bands")
        return ", ".join(steps)

    def __call__(self, wave: Array) -> tuple[Array, Array]:
        """From [channels, samples]: the input, and a mask over time, true before the padding."""
        if self.normalize:
            wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7)
        samples = wave.shape[1]
        mask = np.arange(self.length or samples) < samples
        wave = np.pad(wave, [(0, 0), (0, len(mask) - samples)], constant_values=self.padding)
        if self.mel is None:
            return wave.T if self.channels_last else wave, mask
        features = self.mel(wave[0], self.rate)
        return features, mask[:: self.mel.hop][: features.shape[1]]


def choose_extractor(port: Port, reading: Reading) -> Extractor:
    asked = reading.config.sample_rate
    path, extractor = _from_file(reading) or (None, Extractor(asked or USUAL_RATE))
    extractor = replace(extractor, rate=asked or extractor.rate)
    if path is None and not asked:
        reading.warnings.append(
            f"Nothing says what audio the model takes, so {USUAL_RATE:,} Hz with no normalization "
            "is a guess. Give --preprocessor or --sample-rate."
        )
    if extractor.mel is None:
        axes = waveform_axes(port)
        if axes is None:
            raise InputError(
                f"The model takes features, not a waveform: {describe_ports([port])}. Keep its "
                "real inputs with `quantcli record`. For Whisper, give its "
                "preprocessor_config.json with --preprocessor."
            )
        extractor = replace(
            extractor, length=axes.length, channels=axes.channels, channels_last=axes.channels_last
        )
    source = f", from {path}" if path else ""
    reading.notes.append(f"Audio: {extractor}{source}.")
    return extractor


class WaveformAxes(NamedTuple):
    length: int | None
    channels: int | None = 1
    channels_last: bool = False


def waveform_axes(port: Port) -> WaveformAxes | None:
    """None for an input of features."""
    shape = port.shape or (None,)
    sizes = [size if isinstance(size, int) else None for size in shape]
    if len(shape) < 3 or sizes[1] == 1:
        return WaveformAxes(length=sizes[-1])
    if _FEATURES_NAME.search(port.name):
        return None
    for channel_axis, time_axis in ((1, 2), (2, 1)):
        channels = sizes[channel_axis]
        are_few = channels <= _MOST_CHANNELS if channels else "chan" in str(shape[channel_axis])
        if are_few:
            return WaveformAxes(sizes[time_axis], channels, channels_last=channel_axis == 2)
    return None


def _from_file(reading: Reading) -> tuple[Path, Extractor] | None:
    if reading.companions.feature_extractor is None:
        return None
    path, settings = reading.companions.feature_extractor
    return path, _extractor(path, settings, reading.companions.hints.model.model_type)


def _extractor(path: Path, settings: FeatureExtractor, model_type: str | None) -> Extractor:
    kind = settings.feature_extractor_type or _implied_class(settings, model_type)
    rate = settings.sampling_rate
    if kind is None:
        raise InputError(
            f"{path}: does not say which feature extractor it is for, and nor does a config.json. "
            "Add its feature_extractor_type, or give another with --preprocessor."
        )
    if kind == _WAV2VEC2:
        return Extractor(rate, None, settings.do_normalize is not False, settings.padding_value)
    if kind == _WHISPER:
        mel = LogMel(settings.feature_size, settings.n_fft, settings.hop_length)
        length = settings.chunk_length * rate
        return Extractor(rate, length, bool(settings.do_normalize), settings.padding_value, mel)
    raise InputError(
        f"{path}: describes a {kind}, and only {_WAV2VEC2} and {_WHISPER} are built in. Keep the "
        "model's real inputs with `quantcli record`, or make them in a --loader."
    )


def _implied_class(settings: FeatureExtractor, model_type: str | None) -> str | None:
    """Early files name no class. One value a step is a waveform, whichever model reads it."""
    if settings.feature_size == 1:
        return _WAV2VEC2
    if model_type == "whisper":
        return _WHISPER
    return model_type and f"{model_type} extractor"


@functools.cache
def _mel_filters(bands: int, bins: int, rate: int) -> Array:
    """Triangles of equal area on Slaney's scale: linear to 1 kHz, at 15 mels, then logarithmic."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(_TOP_HERTZ / 1000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(step * (mels - 15)))[:, None]
    low = edges[:-2]
    peak = edges[1:-1]
    high = edges[2:]
    hertz = np.linspace(0, rate // 2, bins)
    triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak))
    return np.maximum(triangles, 0) * 2 / (high - low)
