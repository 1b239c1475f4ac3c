"""Read a feature extractor's settings, and apply them as Hugging Face's transformers does."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from quantcli.arrays import Array
from quantcli.data.companions.processors import FeatureExtractor
from quantcli.data.conform import describe_ports
from quantcli.data.reading import Reading
from quantcli.errors import InputError
from quantcli.graph.signature import Port

USUAL_RATE = 16_000
_WHISPER, _WAV2VEC2 = "WhisperFeatureExtractor", "Wav2Vec2FeatureExtractor"
_TOP_HERTZ, _DYNAMIC_DECADES = 8000, 8  # Whisper's, whatever the rate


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

    def __str__(self) -> str:
        steps = [f"mono at {self.rate:,} Hz", *["normalized"] * self.normalize]
        steps += [f"padded to {self.length / self.rate:g} seconds"] if self.length else []
        return ", ".join(steps + ([f"{self.mel.bands} log-mel bands"] if self.mel else []))

    def __call__(self, wave: Array) -> tuple[Array, Array]:
        """The model's input, and a mask along its last axis that is true before the padding."""
        if self.normalize:
            wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7)
        mask = np.arange(self.length or len(wave)) < len(wave)
        wave = np.pad(wave, (0, len(mask) - len(wave)), constant_values=self.padding)
        if self.mel is None:
            return wave, mask
        features = self.mel(wave, self.rate)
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
    shape = port.shape or (None, None)
    if extractor.mel is None:
        if len(shape) == 3 and shape[1] != 1:
            raise InputError(
                f"The model takes features, not a waveform: {describe_ports([port])}. Give "
                "Whisper's preprocessor_config.json with --preprocessor, or keep the model's real "
                "inputs with `quantcli record`."
            )
        extractor = replace(extractor, length=shape[-1] if isinstance(shape[-1], int) else None)
    reading.notes.append(f"Audio: {extractor}{f', from {path}' if path else ''}.")
    return extractor


def _from_file(reading: Reading) -> tuple[Path, Extractor] | None:
    if reading.companions.feature_extractor is None:
        return None
    path, settings = reading.companions.feature_extractor
    return path, _extractor(path, settings)


def _extractor(path: Path, settings: FeatureExtractor) -> Extractor:
    kind, rate = settings.feature_extractor_type, settings.sampling_rate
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


@functools.cache
def _mel_filters(bands: int, bins: int, rate: int) -> Array:
    """Triangles of equal area on Slaney's scale: linear to 1 kHz, at 15 mels, then logarithmic."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(_TOP_HERTZ / 1000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(step * (mels - 15)))[:, None]
    low, peak, high, hertz = edges[:-2], edges[1:-1], edges[2:], np.linspace(0, rate // 2, bins)
    triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak))
    return np.maximum(triangles, 0) * 2 / (high - low)
